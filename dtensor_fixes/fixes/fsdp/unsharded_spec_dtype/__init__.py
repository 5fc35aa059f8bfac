from dtensor_fixes.fixes.fsdp.targets import PARAM
from dtensor_fixes.patching.anchors import argument_of, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="unsharded-spec-dtype",
    symptom="Under FSDP with TP and mixed precision, an op that checks the dtype of a weight fails",
    errors=("expected dtype", "Sharding propagation failed for"),
    cause="The unsharded parameter holds param_dtype, but its spec, by which ops plan, names the original dtype.",
    change="The spec names the dtype that the parameter holds.",
    affected=Releases("2.9", "2.12"),
    patches=(
        Edit(
            f"{PARAM}.init_unsharded_param", "spec_of_gathered", replace=argument_of(call_of("_from_local_no_grad"), 1)
        ),
    ),
)
