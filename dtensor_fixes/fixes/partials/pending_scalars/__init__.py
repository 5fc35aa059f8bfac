from dtensor_fixes.patching.anchors import assignment_to, branch_on, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, aten
from dtensor_fixes.sharding.kinds import PROPAGATE, Stage, Step

FIX = Fix(
    id="pending-scalars",
    symptom="item(), float(), int() and bool() of a pending reduction, such as p.norm(), give this rank's term",
    silent=True,
    cause="Propagation skips the op that reads a scalar, so it runs on the local tensor whatever its placements are.",
    change=(
        "A Partial is reduced before it is read. The first time that a line does so, the ranks meet, so that a lone "
        "rank starts no collective. clip_grad_norm_ returns the reduced norm that it clips by, which any rank can read."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#166638",),
    patches=(
        Edit(PROPAGATE, "reduce_before_reading", before=return_of(inside=branch_on("_local_scalar_dense"))),
        Step(Stage.PREPARE, "meeting_before_reading", aten("_local_scalar_dense")),
        Edit("torch.nn.utils.clip_grad:clip_grad_norm_", "reduce_total_norm", after=assignment_to("total_norm")),
    ),
)
