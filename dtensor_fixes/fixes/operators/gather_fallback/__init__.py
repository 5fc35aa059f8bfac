from dtensor_fixes.patching.record import Fix, Releases
from dtensor_fixes.sharding.kinds import Stage, Step

FIX = Fix(
    id="gather-fallback",
    symptom="An op with no strategy, one whose shape depends on the data, or a reshape of a sharded dimension raises",
    errors=("does not have a sharding strategy", "Sharding propagation failed", "aten.nonzero.default"),
    cause="Torch has no way to run an op that it cannot plan, although any op is right on replicated inputs.",
    change=(
        "Where torch would raise, an aten op that is not random runs on replicated inputs, once its arguments "
        "have been checked and all ranks have come. A warning names the op, the bytes gathered and your line."
    ),
    workaround="The ops still have no strategy. They run on gathered inputs.",
    affected=Releases("2.9"),
    patches=(Step(Stage.REPLAN, "plan_with_fewer_shards", concerns="view"), Step(Stage.FALL_BACK, "run_replicated")),
    requires=("gathered-view-writes", "in-place-redistribution"),
    pinned_by=(
        "test/distributed/tensor/test_view_ops.py::test_illegal_views",
        "test/distributed/tensor/test_tensor_ops.py::test_unbind",
        "test/distributed/tensor/test_dtensor_ops.py::dtensor_fails",
        "test/distributed/tensor/test_dtensor_ops.py::dtensor_fails_no_strategy",
    ),
)
