from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.cuda_ops import ATTENTION, COMPOSITE_ATTENTION
from dtensor_fixes.sharding.kinds import REVIEW_ONLY, Stage, Step

# Torch plans these through their decompositions, which repeat the heads of whole tensors.
_DERIVED = aten("_scaled_dot_product_attention_math _scaled_dot_product_flash_attention_for_cpu")

FIX = Fix(
    id="grouped-query-heads",
    symptom="Grouped-query attention is wrong when the ranks do not divide the heads of keys and values",
    errors=("Number of heads in key/value must divide number of heads in query",),
    silent=True,
    cause=(
        "The strategies cut the heads of queries, keys and values each by their own number. Of 12 and 3 heads, two "
        "ranks get 6 and 2, and 6 and 1, and each kernel pairs what it has."
    ),
    change="Heads stay sharded only if every rank has the keys and values of its own queries.",
    workaround=REVIEW_ONLY,
    affected=Releases("2.9"),
    patches=(Step(Stage.REVIEW, "separates_queries_from_keys", ATTENTION + COMPOSITE_ATTENTION + _DERIVED),),
    requires=("kernel-layouts",),
)
