from dtensor_fixes.patching.record import Entry, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import CACHE_KEYS

FIX = Fix(
    id="dtype-cache-key",
    symptom="sum, mean, prod and cumsum reuse the plan of an earlier call that had another dtype=",
    errors=("could not infer output dtype", "Sharding propagation failed"),
    silent=True,
    cause=(
        "The key of the sharding cache holds only the keyword arguments that an op has registered, and the reductions "
        "do not register dtype. The cached plan has the first call's dtype, by which later ops are checked and casts "
        "of a pending reduction are judged."
    ),
    change="dtype is part of the key of every op that takes one.",
    affected=Releases("2.9"),
    patches=(
        Entry(CACHE_KEYS, "with_dtype_keyword"),
        Entry(CACHE_KEYS, "with_all_arguments", aten("to.dtype")),
    ),
)
