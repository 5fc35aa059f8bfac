from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import REVIEW_ONLY, Stage, Step

FIX = Fix(
    id="reduction-order",
    symptom="One reduction after another, such as x.sum(0).amax() or a sum of norms, gives a wrong value",
    silent=True,
    cause=(
        "Reduction strategies leave an input's reduction pending without asking whether the two commute. From 2.10 "
        "they compare reduce_op, by which a norm partial passes for a sum. On 2.9, mean also averages the means of "
        "uneven shards, and all() combines its shards with 'or'."
    ),
    change=(
        "A reduction stays pending only through an op that commutes with it; otherwise it is carried out first. "
        "Shards whose results cannot be combined are gathered first."
    ),
    workaround=REVIEW_ONLY,
    affected=Releases("2.9", "2.13"),
    patches=(
        Step(
            Stage.REVIEW,
            "reduces_out_of_order",
            aten("sum nansum prod amax max _foreach_max amin min"),
            concerns="Partial",
        ),
        Step(Stage.REVIEW, "averages_out_of_order", aten("mean"), concerns="Partial"),
        Step(Stage.REVIEW, "combines_truths_wrongly", aten("any all"), concerns="Partial"),
        Step(Stage.REVIEW, "takes_norm_of_terms", aten("norm linalg_vector_norm _foreach_norm"), concerns="Partial"),
    ),
    landmarks=("torch.distributed.tensor._ops._math_ops:common_reduction_strategy",),
)
