from dtensor_fixes.patching.record import Decorate, Fix, Releases

_MODULE = "torch.distributed.tensor._ops._math_ops"

FIX = Fix(
    id="logsumexp-keepdim",
    symptom="logsumexp(keepdim=True) says that its result is sharded along the wrong dimension",
    silent=True,
    cause="Its strategy looks for keepdim among the keyword arguments, and the dispatcher passes it by position.",
    change="The strategy reads keepdim from its position.",
    affected=Releases("2.10"),
    patches=(
        Decorate(f"{_MODULE}:logsumexp_strategy", "reading_keepdim_from_schema", Releases("2.10", "2.13"), "tables"),
        Decorate(f"{_MODULE}:logsumexp_single_dim_strategy", "reading_keepdim", Releases("2.14"), "tables"),
    ),
)
