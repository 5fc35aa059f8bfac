from dtensor_fixes.fixes.fsdp.targets import COLLECTIVES
from dtensor_fixes.patching.anchors import branch_on, statement_calling, value_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="mixed-gradient-dtypes",
    symptom="Gradient accumulation under mixed precision fails if a parameter is first used in the last microbatch",
    errors=("FSDP reduce-scatter expects uniform gradient dtype",),
    cause="Accumulated gradients are in reduce_dtype and a new one is in param_dtype. The copy-in takes one dtype.",
    change="With a reduce_dtype, each gradient is copied into the reduce-scatter's buffer from the dtype that it has.",
    affected=Releases("2.9", "2.14"),
    reports=("pytorch/pytorch#196996", "pytorch/pytorch#160279"),
    patches=(
        Edit(f"{COLLECTIVES}:foreach_reduce", "lacks_a_common_dtype", replace=value_of(branch_on("grad_dtypes"))),
        Edit(
            f"{COLLECTIVES}:foreach_reduce_scatter_copy_in",
            "copy_in_any_dtypes",
            replace=statement_calling("chunk_cat"),
        ),
    ),
)
