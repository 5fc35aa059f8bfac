from dtensor_fixes.patching.anchors import TOP_LEVEL, branch_on, raise_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, attributes
from dtensor_fixes.sharding.kinds import DISPATCHER, NATIVE_DISPATCH, PYTHON_DISPATCH

_LOCAL_OP = branch_on("participating", inside=TOP_LEVEL)
_BUFFER = attributes("torch.distributed.tensor._ops._mask_buffer:MaskBuffer", "data apply_mask release_mask")

_CLASS = "torch.distributed.tensor.placement_types:_MaskPartial"
_ASSERTION = raise_of(using="mask_buffer data")
# The class, and its check that there is a mask.
_CHECKS = (
    (Releases("2.9", "2.9"), "torch.distributed.tensor._ops._embedding_ops:_MaskPartial", _ASSERTION),
    (Releases("2.10", "2.10"), "torch.distributed.tensor.placement_types:MaskPartial", _ASSERTION),
    (Releases("2.11", "2.11"), _CLASS, _ASSERTION),
    (Releases("2.12"), _CLASS, branch_on("mask_buffer data")),
)

FIX = Fix(
    id="lookup-mask",
    symptom="The result of a row-sharded embedding cannot be used twice, nor can two lookups be pending at once",
    errors=("AssertionError", "MaskBuffer has been materialized with conflicting data"),
    cause=(
        "The rows that a rank does not own are zeroed only when the result is reduced. The mask for that is kept in "
        "the cached plan, which all lookups of one shape share, and the first reduction releases it."
    ),
    change=(
        "The dispatcher applies and releases the mask right after embedding or gather. A masked partial that has no "
        "mask left is reduced like any other partial."
    ),
    affected=Releases("2.9"),
    patches=(
        Edit(f"{DISPATCHER}.dispatch", "mask_at_once", PYTHON_DISPATCH, after=_LOCAL_OP),
        Edit(
            f"{DISPATCHER}._dispatch_get_local_results_slow_path",
            "mask_at_once",
            NATIVE_DISPATCH,
            after=_LOCAL_OP,
            reads=_BUFFER,
        ),
        *(
            Edit(f"{owner}.{method}", by, releases, replace=check)
            for method, by in [("_reduce_value", "reduce_plainly"), ("_reduce_shard_value", "scatter_plainly")]
            for releases, owner, check in _CHECKS
        ),
    ),
)
