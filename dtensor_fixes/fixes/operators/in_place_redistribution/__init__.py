from dtensor_fixes.patching.record import Fix, Releases
from dtensor_fixes.sharding.kinds import Stage, Step

FIX = Fix(
    id="in-place-redistribution",
    symptom="An in-place op that must redistribute its tensor, such as addmv_ or exp_ of a Partial, is lost or refused",
    errors=("in-place operations that require placement changes", "does not have a sharding strategy"),
    silent=True,
    cause=(
        "The op runs on a redistributed copy, which is then dropped. From 2.10 most such plans are refused instead, "
        "and an in-place op with no strategy of its own does not get that of its out-of-place variant."
    ),
    change=(
        "The op runs in placements that suit it, and the result is written back in the tensor's own, so that its "
        "views stay valid."
    ),
    workaround=(
        "The strategies of in-place ops still refuse, or move the written tensor. Another schema is planned in their "
        "place."
    ),
    affected=Releases("2.9"),
    patches=(Step(Stage.REPLAN, "plan_in_place", concerns="in-place"), Step(Stage.WRITE_BACK, "writing_back")),
    requires=("negative-norm-partial",),
    pinned_by=("test/distributed/tensor/test_pointwise_ops.py::test_inplace_op_partial_to_replicate",),
)
