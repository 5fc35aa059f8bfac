from dtensor_fixes.patching.record import Decorate, Fix, Releases
from dtensor_fixes.sharding.kinds import Stage, Step

_UNCHECKED = Releases("2.9", "2.10")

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
        Decorate("torch.distributed.tensor._api:_dtensor_init_helper", by="checking_factories"),
        Decorate("torch.distributed.tensor._api:DTensor.redistribute", by="checking_target"),
        Decorate("torch.distributed.tensor._api:distribute_tensor", by="checking_placements", releases=_UNCHECKED),
        # Dynamo knows from_local by identity, so the check goes into what it calls.
        Decorate(
            "torch.distributed.tensor._api:_FromTorchTensor.forward", by="checking_placements", releases=_UNCHECKED
        ),
        Decorate(
            "torch.distributed.tensor._redistribute:redistribute_local_tensor",
            by="check_source_and_target",
            releases=_UNCHECKED,
        ),
        Decorate(
            "torch.distributed.tensor._utils:assert_no_mixed_partial_types",
            by="telling_norms_from_sums",
            releases=Releases("2.11"),
        ),
        Decorate(
            "torch.distributed.tensor._ops.utils:expand_to_full_mesh_op_strategy",
            by="offer_no_mixes",
            releases=Releases("2.9", "2.11"),
        ),
        Step(Stage.REVIEW, "takes_part_in_mix", concerns="Partial"),
    ),
    requires=("partial-in-place",),
)
