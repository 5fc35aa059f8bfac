from dtensor_fixes.patching.record import Fix, Releases, aten
from dtensor_fixes.sharding.kinds import Stage, Step

FIX = Fix(
    id="partial-dropout",
    symptom="Dropout on a GPU refuses a pending reduction, such as the result of a row-parallel layer",
    errors=("with Partial is not supported yet", "Sharding propagation failed"),
    cause="CUDA's dropout is one op, and shares its strategy with the random ops that work in place.",
    change="The input is reduced first, as later releases do.",
    workaround="The strategy still refuses a Partial. Another schema is planned in its place.",
    affected=Releases("2.9", "2.12"),
    patches=(Step(Stage.REPLAN, "plan_for_total", aten("native_dropout.default")),),
    landmarks=("torch.distributed.tensor._ops._random_ops:random_op_strategy",),
)
