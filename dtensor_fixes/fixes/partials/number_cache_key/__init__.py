from dtensor_fixes.patching.record import Fix, aten
from dtensor_fixes.sharding.kinds import DISPATCHER, NATIVE_DISPATCH, Stage, Step

FIX = Fix(
    id="number-cache-key",
    symptom="x.sum() + 1 counts the 1 once for each rank after an x.sum() + scalar_tensor, or that raises after it",
    errors=("object has no attribute 'mesh'",),
    cause=(
        "The C++ cache of plans keys a Python number like a replicated float64 or int64 tensor with no dimensions, so "
        "both calls get the plan of the first. That of the tensor splits it into terms, which nothing does to a "
        "number, and that of the number has no placements for the tensor."
    ),
    change="Either plan is made to suit both: the number counts on one rank, or the tensor stays as it is.",
    silent=True,
    workaround="The C++ cache still gives both calls one key. The second call makes do with the plan of the first.",
    affected=NATIVE_DISPATCH,
    patches=(
        Step(
            Stage.REVIEW,
            "splits_scalar_unlike_number",
            aten("add.Tensor add_.Tensor sub.Tensor sub_.Tensor copy_.default"),
            concerns="Partial",
        ),
        Step(Stage.PREPARE, "fitting_plan_to_scalars"),
    ),
    landmarks=(f"{DISPATCHER}._propagate_op_sharding_dispatch_slow_path",),
    requires=("in-place-redistribution", "integer-partial", "partial-arithmetic"),
)
