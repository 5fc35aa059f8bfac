from dtensor_fixes.patching.anchors import TOP_LEVEL, assignment_to, branch_on, loop_over
from dtensor_fixes.patching.record import Edit, Fix, Releases

_SPLIT = "torch.distributed.checkpoint.state_dict:_split_optim_state_dict"

FIX = Fix(
    id="empty-parameter-groups",
    symptom="An optimizer with an empty parameter group cannot resume",
    errors=(
        "KeyError",
        "param groups that have zero parameters",
        "multiple optimizers are not supported",
        "IndexError",
    ),
    cause=(
        "Saved groups are matched to the optimizer's by their parameters. An empty one is taken for the last saved "
        "group, whichever that is, and is left with no settings. Two are refused, and a flattened state dict is "
        "asked for the first parameter of each."
    ),
    change=(
        "The optimizer's empty groups take the settings of the saved empty groups, in order, also if the state dict "
        "holds several optimizers. One that has no saved counterpart keeps its settings, as all do with a flattened "
        "state dict, which has nothing on empty groups."
    ),
    affected=Releases("2.9"),
    reports=("ByteDance-Seed/VeOmni#878",),
    patches=(
        Edit(_SPLIT, replace=branch_on("len param_group _PARAMS", without="loaded_param_group")),
        Edit(_SPLIT, "match_empty_groups", before=loop_over("optim_state_dict _PG", inside=TOP_LEVEL)),
        Edit(
            "torch.distributed.checkpoint.state_dict:_unflatten_optim_state_dict",
            "keep_empty_group",
            before=assignment_to("first_param_fqn"),
        ),
    ),
)
