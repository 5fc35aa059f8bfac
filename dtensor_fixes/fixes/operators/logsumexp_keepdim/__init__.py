from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Entry, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import CACHE_KEYS

_MODULE = "torch.distributed.tensor._ops._math_ops"

FIX = Fix(
    id="logsumexp-keepdim",
    symptom="logsumexp(keepdim=True) says that its result is sharded along the wrong dimension",
    silent=True,
    cause="Its strategy looks for keepdim among the keyword arguments, and the dispatcher passes it by position.",
    change=(
        "The strategy reads keepdim from its position. The cache key drops the keyword, since static_argnum covers "
        "that position."
    ),
    affected=Releases("2.10"),
    patches=(
        Edit(
            f"{_MODULE}:logsumexp_strategy",
            "keep_dim_by_position_in_schema",
            Releases("2.10", "2.13"),
            replace=assignment_to("keep_dim"),
        ),
        Edit(
            f"{_MODULE}:logsumexp_single_dim_strategy",
            "keep_dim_by_position",
            Releases("2.14"),
            replace=assignment_to("keep_dim"),
        ),
        Entry(CACHE_KEYS, "without_keywords", aten("logsumexp.default")),
    ),
)
