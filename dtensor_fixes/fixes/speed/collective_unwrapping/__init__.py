from dtensor_fixes.patching.anchors import assignment_to, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_DISPATCH = "torch.distributed._functional_collectives:AsyncCollectiveTensor.__torch_dispatch__"

FIX = Fix(
    id="collective-unwrapping",
    symptom="Each op on the result of an asynchronous collective spends most of its host time in pytrees",
    cause="The arguments and the keywords are flattened and built again, though few ops have a container among them.",
    change=(
        "If the arguments are only tensors, numbers and None, a plain loop unwraps them. Keywords are unwrapped only "
        "if there are any."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(_DISPATCH, "unwrap_flat_args", replace=assignment_to("unwrapped_args")),
        Edit(_DISPATCH, "skip_absent_kwargs", replace=value_of(assignment_to("unwrapped_kwargs"))),
    ),
)
