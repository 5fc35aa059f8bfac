from dtensor_fixes.patching.anchors import assignment_to, branch_on, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_CHECKPOINT = "torch.distributed.checkpoint"

FIX = Fix(
    id="unused-parameter-state",
    symptom="A checkpoint does not load if a trainable parameter had got no gradient before it was saved",
    errors=("Missing optimizer state for parameter", "Missing key in checkpoint state_dict", "KeyError"),
    cause=(
        "An optimizer that has stepped has no state for a parameter that no batch has reached, such as a skipped "
        "branch or an idle expert. The new optimizer that resumes is given state for every parameter, and asks for it."
    ),
    change=(
        "With torch's own optimizers, the state dict has the initial state of such a parameter, unless another rank "
        "may have its real state. The optimizer does not keep it, and a checkpoint that is loaded into that state "
        "dict need not have it."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#192202",),
    patches=(
        Edit(
            f"{_CHECKPOINT}.state_dict:_get_optim_state_dict",
            "add_initial_state",
            after=assignment_to("param_pid_mapping"),
        ),
        Edit(
            f"{_CHECKPOINT}.default_planner:create_default_local_load_plan",
            "unless_initial_state",
            replace=value_of(branch_on("strict")),
        ),
    ),
)
