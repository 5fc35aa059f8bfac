from dtensor_fixes.patching.record import Fix, Releases, Wrap

FIX = Fix(
    id="broadcast-strides",
    symptom="With broadcast_from_rank0, the other ranks load a transposed or channels-last tensor scrambled",
    silent=True,
    cause="A broadcast sends memory as it lies, and the other ranks receive it into a contiguous tensor.",
    change="Rank 0 sends the tensor contiguous, and each rank lays it out like the plain tensor that it replaces.",
    affected=Releases("2.9"),
    patches=(Wrap("torch.distributed._state_dict_utils:_broadcast_tensors", by="sending_contiguous"),),
)
