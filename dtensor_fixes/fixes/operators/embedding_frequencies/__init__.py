from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Rule

FIX = Fix(
    id="embedding-frequencies",
    symptom="The gradient of an embedding with scale_grad_by_freq is too large when the tokens are sharded",
    cause="Each rank divides by how often a token occurs in its own shard, and the results are summed.",
    change="With scale_grad_by_freq, the tokens and the incoming gradient are gathered first.",
    silent=True,
    workaround="The strategy still offers the unsound placements; a review of the finished plan rejects them.",
    affected=Releases("2.9"),
    patches=(Rule("counts_own_tokens", aten("embedding_dense_backward.default")),),
    requires=("shape-cache-key",),
)
