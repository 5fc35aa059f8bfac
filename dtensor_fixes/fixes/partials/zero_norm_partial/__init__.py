from dtensor_fixes.patching.anchors import raise_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="zero-norm-partial",
    symptom="get_total_norm of order 0 raises if only some of the gradients are sharded",
    errors=("Unsupported norm type",),
    cause="Stacking the norms turns the replicated ones into terms of a pending norm, which order 0 refuses.",
    change="A norm of order 0 is a count, whose terms are added. The first rank keeps it, and the others take 0.",
    affected=Releases("2.9", "2.10"),
    patches=(
        Edit(
            "torch.distributed.tensor._ops._math_ops:_NormPartial._partition_value",
            "split_count",
            replace=raise_of(using="NotImplementedError norm_type"),
        ),
    ),
)
