from dtensor_fixes.patching.record import Fix, Releases, Wrap

FIX = Fix(
    id="clip-across-meshes",
    symptom="clip_grad_norm_ refuses parameters on different meshes, and plain parameters beside DTensors",
    errors=("Sharding propagation failed", "same mesh", "got mixed torch.Tensor and DTensor"),
    cause="It stacks the norms of all gradients and scales them all by one DTensor, and no op spans two meshes.",
    change=(
        "The norm is taken for each mesh and for the plain gradients, and these are combined as plain tensors. Plain "
        "gradients that differ from rank to rank are refused. For DTensors on one mesh nothing changes."
    ),
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#180346",),
    patches=(
        Wrap("torch.nn.utils.clip_grad:_get_total_norm", by="taking_norm_per_mesh"),
        Wrap("torch.nn.utils.clip_grad:_clip_grads_with_norm_", by="clipping_per_mesh"),
    ),
)
