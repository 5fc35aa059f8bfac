from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Stage, Step

FIX = Fix(
    id="partial-in-place",
    symptom="fill_ on a pending sum counts once for each rank",
    silent=True,
    cause="fill_ writes its value into every rank's term.",
    change="The value is split into terms, with no collective.",
    workaround="The strategy of fill_ still keeps a Partial. The call is rerouted, or its plan rejected.",
    affected=Releases("2.9"),
    patches=(
        Step(Stage.REROUTE, "fill_with_terms", aten("fill_.Scalar")),
        Step(Stage.REVIEW, "fills_terms", aten("fill_.Tensor"), concerns="Partial"),
    ),
    requires=("in-place-redistribution",),
    pinned_by=("test/distributed/tensor/test_tensor_ops.py::test_fill_inplace_partial_sum",),
)
