from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="pending-total-norm",
    symptom="The norm that clip_grad_norm_ returns reads as that of one rank's shards",
    silent=True,
    cause="It is a Partial. Clipping reduces a copy, and the caller is left with this rank's term.",
    change="The norm is reduced before the gradients are clipped, and not while they are. No collective is added.",
    affected=Releases("2.9", "2.9"),
    patches=(Edit("torch.nn.utils.clip_grad:clip_grad_norm_", "reduce_total_norm", after=assignment_to("total_norm")),),
    landmarks=("torch.distributed.tensor._ops._math_ops:vector_norm_strategy",),
)
