from dtensor_fixes.patching.record import Decorate, Fix, Releases, attributes
from dtensor_fixes.sharding.kinds import DISPATCHER, NATIVE_DISPATCH, PYTHON_DISPATCH, Planner, guard_of_new_collectives

_OP_INFO = attributes("torch.distributed.tensor._op_schema:OpInfo", "flat_args_schema local_args output_sharding")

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
    patches=(
        Planner("plan_in_place", concerns="in-place"),
        Decorate(f"{DISPATCHER}.redistribute_local_args", "running_and_writing_back", PYTHON_DISPATCH, reads=_OP_INFO),
        Decorate(
            f"{DISPATCHER}._dispatch_get_local_results_slow_path", "writing_back", NATIVE_DISPATCH, reads=_OP_INFO
        ),
        guard_of_new_collectives(),
    ),
    requires=("negative-norm-partial",),
)
