from dtensor_fixes.patching.record import Decorate, Fix, Releases
from dtensor_fixes.sharding.kinds import DISPATCHER, NATIVE_DISPATCH, PYTHON_DISPATCH

_CLASSES = {
    "torch.distributed.tensor._ops._embedding_ops:_MaskPartial": Releases("2.9", "2.9"),
    "torch.distributed.tensor.placement_types:MaskPartial": Releases("2.10", "2.10"),
    "torch.distributed.tensor.placement_types:_MaskPartial": Releases("2.11"),
}

FIX = Fix(
    id="lookup-mask",
    symptom="The result of a row-sharded embedding cannot be used twice, nor can two lookups be pending at once",
    errors=("AssertionError", "MaskBuffer has been materialized with conflicting data"),
    cause=(
        "The rows that a rank does not own are zeroed only when the result is reduced. The mask for that is kept in "
        "the cached plan, which all lookups of one shape share, and the first reduction releases it."
    ),
    change="The mask is applied right after the lookup. Reducing the result then needs none.",
    affected=Releases("2.9"),
    patches=(
        Decorate(f"{DISPATCHER}.dispatch", "masking_results", PYTHON_DISPATCH),
        Decorate(f"{DISPATCHER}._dispatch_get_local_results_slow_path", "masking_local_results", NATIVE_DISPATCH),
        *(
            Decorate(f"{name}.{method}", by, releases)
            for name, releases in _CLASSES.items()
            for method, by in (
                ("_reduce_value", "reducing_without_mask"),
                ("_reduce_shard_value", "scattering_without_mask"),
            )
        ),
    ),
)
