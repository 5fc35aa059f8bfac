from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Amend

FIX = Fix(
    id="logsumexp-keepdim",
    symptom="logsumexp(keepdim=True) says that its result is sharded along the wrong dimension",
    cause="Its strategy looks for keepdim among the keyword arguments, and the dispatcher passes it by position.",
    change="With keepdim, the result has the placements in which the op gets its input.",
    affected=Releases("2.10"),
    patches=(Amend("with_dims_kept", aten("logsumexp.default")),),
)
