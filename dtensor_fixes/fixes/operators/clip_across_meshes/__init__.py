from dtensor_fixes.patching.record import Fix, Releases, Wrap

FIX = Fix(
    id="clip-across-meshes",
    symptom="clip_grad_norm_ refuses parameters on different meshes, such as dense and expert weights",
    errors=("Sharding propagation failed", "same mesh"),
    cause="It stacks the norms of all gradients and scales them all by one DTensor, and no op spans two meshes.",
    change="The norm is taken for each mesh, and these are combined as plain tensors. With one mesh nothing changes.",
    affected=Releases("2.9"),
    reports=("pytorch/pytorch#180346",),
    patches=(
        Wrap("torch.nn.utils.clip_grad:_get_total_norm", by="taking_norm_per_mesh"),
        Wrap("torch.nn.utils.clip_grad:_clip_grads_with_norm_", by="clipping_per_mesh"),
    ),
)
