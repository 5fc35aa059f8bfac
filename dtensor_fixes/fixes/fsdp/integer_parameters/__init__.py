from dtensor_fixes.fixes.fsdp.targets import PARAM
from dtensor_fixes.patching.anchors import assignment_to, call_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="integer-parameters",
    symptom="fully_shard refuses an integer parameter, such as a quantized weight",
    errors=("can require gradients",),
    cause=(
        "The sharded parameter first requires a gradient, and is frozen afterwards. Mixed precision would also cast "
        "it to param_dtype."
    ),
    change="It is frozen from the start, and only floating-point parameters are cast.",
    affected=Releases("2.9", "2.11"),
    patches=(
        Edit(f"{PARAM}._init_sharded_param", "sharded_parameter", replace=call_of("Parameter")),
        Edit(f"{PARAM}.to_sharded_post_forward", "post_forward_parameter", replace=call_of("Parameter")),
        Edit(f"{PARAM}.init_dtype_attrs", "cast_only_floats", before=assignment_to("self.param_dtype")),
    ),
)
