from dtensor_fixes.patching.record import Decorate, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import REVIEW_ONLY, Rule

_STRATEGY = "torch.distributed.tensor._ops._embedding_ops:embedding_dense_backward_strategy"
# How that strategy is written.
_FULL_MESH, _SINGLE_DIM = Releases("2.9", "2.12"), Releases("2.13")

FIX = Fix(
    id="embedding-frequencies",
    symptom="The gradient of an embedding with scale_grad_by_freq is too large when the tokens are sharded",
    cause="Each rank divides by how often a token occurs in its own shard, and the results are summed.",
    change="With scale_grad_by_freq, the tokens are not sharded.",
    silent=True,
    workaround=REVIEW_ONLY,
    workaround_on=_FULL_MESH,
    affected=Releases("2.9"),
    patches=(
        Rule("counts_own_tokens", aten("embedding_dense_backward.default"), releases=_FULL_MESH),
        Decorate(_STRATEGY, "counting_all_tokens", _SINGLE_DIM, "tables"),
    ),
    requires=("shape-cache-key",),
)
