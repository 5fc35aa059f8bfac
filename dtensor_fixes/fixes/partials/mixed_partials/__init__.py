from dtensor_fixes.patching.anchors import START, argument_of, assignment_to, branch_on, call_of, raise_of
from dtensor_fixes.patching.record import Edit, Fix, Releases
from dtensor_fixes.sharding.kinds import EXPAND, Stage, Step

_API = "torch.distributed.tensor._api"
_CHECK = "torch.distributed.tensor._utils:assert_no_mixed_partial_types"
_UNCHECKED, _CHECKED = Releases("2.9", "2.10"), Releases("2.11")

FIX = Fix(
    id="mixed-partials",
    symptom="Placements such as [Partial('sum'), Partial('max')] are accepted, and have no defined value",
    silent=True,
    cause=(
        "Reductions other than sum and avg do not commute, and redistribution reduces mesh dimensions in whichever "
        "order suits it. Up to 2.10 nothing checks for a mix. The later check misses the factories and takes a norm "
        "partial for a sum, and some op strategies still make mixes."
    ),
    change=(
        "redistribute, distribute_tensor, from_local and the factories raise a ValueError for a mix. Strategy "
        "expansion offers none, and an op that would make one reduces its input first."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#172609", "pytorch/pytorch#173614"),
    patches=(
        Edit(f"{_API}:_dtensor_init_helper", "check_placements", after=assignment_to("placements")),
        Edit(f"{_API}:DTensor.redistribute", "check_placements", after=assignment_to("placements", using="list")),
        Edit(f"{_API}:distribute_tensor", "check_placements", _UNCHECKED, after=branch_on("len placements ndim")),
        # Dynamo knows from_local by identity, so the check goes into what it calls.
        Edit(f"{_API}:_FromTorchTensor.forward", "check_placements", _UNCHECKED, before=START),
        Edit(
            "torch.distributed.tensor._redistribute:redistribute_local_tensor",
            "check_source_and_target",
            _UNCHECKED,
            before=START,
        ),
        Edit(_CHECK, "tell_norms_from_sums", _CHECKED, replace=argument_of(call_of("add", using="reduce_op"), 0)),
        Edit(_CHECK, "explain_the_mix", _CHECKED, replace=raise_of()),
        Edit(EXPAND, "skip_mixes", Releases("2.9", "2.11"), before=assignment_to("redistribute_cost")),
        Step(Stage.REVIEW, "takes_part_in_mix", concerns="Partial"),
    ),
    # The rule can replicate the tensor that an op writes to.
    requires=("in-place-redistribution",),
)
