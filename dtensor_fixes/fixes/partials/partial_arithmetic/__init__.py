from dtensor_fixes.patching.anchors import raise_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import REVIEW_ONLY, Stage, Step

_ADDITIONS = aten("add add_ sub sub_ _foreach_add _foreach_add_ _foreach_sub _foreach_sub_")
_EXTREMA = aten("maximum minimum _foreach_maximum _foreach_maximum_ _foreach_minimum _foreach_minimum_")

FIX = Fix(
    id="partial-arithmetic",
    symptom="Pointwise ops on a pending reduction, such as x.sum() + 1 or x.norm() + y.norm(), give a wrong value",
    errors=("Redistribution from one partial type",),
    silent=True,
    cause=(
        "Strategies run some ops on each rank's term although they do not distribute over the reduction: adding a "
        "number to a sum, adding norms, dividing by a sum, a threshold that is not monotonic. Others relabel the "
        "terms of one reduction as those of another, or ask for a shard as a Partial."
    ),
    change="Such a plan is made again with the input reduced first. Plans that were sound stay as they are.",
    workaround=REVIEW_ONLY,
    affected=Releases("2.9"),
    patches=(
        Step(Stage.REVIEW, "relabels_terms", concerns="Partial"),
        Step(Stage.REVIEW, "turns_shard_into_terms", concerns="Partial"),
        Step(Stage.REVIEW, "hides_reduction", aten("index index_select"), concerns="Partial"),
        Step(Stage.REVIEW, "adds_to_every_term", _ADDITIONS, concerns="Partial"),
        Step(Stage.REVIEW, "copies_into_every_term", aten("copy copy_ _foreach_copy_"), concerns="Partial"),
        Step(Stage.REVIEW, "divides_by_term", aten("div div_ _foreach_div _foreach_div_"), concerns="Partial"),
        Step(Stage.REROUTE, "divide_number_by_total", aten("div.Tensor")),
        Step(Stage.REVIEW, "does_not_commute", _EXTREMA + aten("new_ones new_full"), concerns="Partial"),
        Step(Stage.REVIEW, "thresholds_out_of_order", aten("threshold threshold_"), concerns="Partial"),
        Edit(
            "torch.distributed.tensor.placement_types:Partial._partition_value",
            "split_into_copies",
            Releases("2.9", "2.9"),
            before=raise_of(using="reduce_op"),
        ),
    ),
    # The rules can replicate the tensor that an op writes to.
    requires=("in-place-redistribution",),
)
