from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import RESHAPING_OPS, Stage, Step

# Reshapes make and unmake strided shards on purpose, and a factory reads nothing of its input. These reductions give a
# Partial, which is right whichever rows a rank holds.
_MIND_STRIDED_SHARDS = RESHAPING_OPS + aten(
    "new_empty new_empty_strided new_full new_ones new_zeros t.default "
    "sum amax amin max.default min.default linalg_vector_norm _foreach_norm _foreach_max "
    "clone detach _to_copy empty_like full_like ones_like zeros_like copy_ fill_ zero_ normal_ uniform_"
)

FIX = Fix(
    id="strided-strategies",
    symptom="softmax, cumsum, cat, select and others give wrong values along a strided-sharded dimension",
    silent=True,
    cause=(
        "Since 2.10 a _StridedShard is not a Shard, and many strategies look only for Shard. They run the op on each "
        "rank's rows as if the dimension were whole, or leave the shard on a dimension that has moved."
    ),
    change=(
        "A plan may keep a strided shard only where the same op keeps a plain one, and its results are sharded along "
        "the same dimensions. Otherwise the input is gathered over that mesh dimension first."
    ),
    affected=Releases("2.10", "2.11"),
    patches=(
        Step(Stage.AMEND, "with_transposed_dims", aten("t.default"), concerns="_StridedShard"),
        Step(Stage.AMEND, "with_results_relabelled", except_ops=_MIND_STRIDED_SHARDS, concerns="_StridedShard"),
        Step(Stage.REVIEW, "ignores_strided_shard", except_ops=_MIND_STRIDED_SHARDS, concerns="_StridedShard"),
    ),
    requires=("gathered-view-writes", "in-place-redistribution"),
)
