from dtensor_fixes.patching.record import Entry, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import FULL_MESH_STRATEGIES, REVIEW_ONLY, STRATEGY_FILTERS, Stage, Step

_BACKWARD = aten("embedding_dense_backward.default")

FIX = Fix(
    id="embedding-frequencies",
    symptom="The gradient of an embedding with scale_grad_by_freq is too large when the tokens are sharded",
    cause="Each rank divides by how often a token occurs in its own shard, and the results are summed.",
    change=(
        "With scale_grad_by_freq, a strategy filter rejects the plans that split the indices. It is a filter so that "
        "indices that are sharded over a mesh dimension of one rank can stay as they are."
    ),
    silent=True,
    workaround=REVIEW_ONLY,
    workaround_on=FULL_MESH_STRATEGIES,
    affected=Releases("2.9"),
    patches=(
        Step(Stage.REVIEW, "counts_own_tokens", _BACKWARD, releases=FULL_MESH_STRATEGIES),
        Entry(STRATEGY_FILTERS, "_counts_all_tokens", _BACKWARD),
    ),
    # There, scale_grad_by_freq is not in the key of the cached plan.
    requires=("shape-cache-key",),
    requires_on=Releases("2.9", "2.10"),
)
