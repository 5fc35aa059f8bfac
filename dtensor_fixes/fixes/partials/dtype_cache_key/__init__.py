from dtensor_fixes.patching.record import Entry, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import CACHE_KEYS

FIX = Fix(
    id="dtype-cache-key",
    symptom="sum, mean, prod and cumsum reuse the plan of an earlier call that had another dtype=",
    errors=("could not infer output dtype", "Sharding propagation failed"),
    silent=True,
    cause=(
        "The key of the sharding cache holds only the keyword arguments that an op has registered, and the reductions "
        "do not register dtype. A later call gets the first call's dtype in its spec, and the ops that follow are "
        "planned for that dtype: mean() of a float sum is refused as that of an integer."
    ),
    change="The reductions, scans and norms that take dtype= register it as part of the key.",
    affected=Releases("2.9"),
    patches=(
        Entry(CACHE_KEYS, "with_dtype_keyword"),
        Entry(CACHE_KEYS, "with_all_arguments", aten("to.dtype")),
    ),
)
