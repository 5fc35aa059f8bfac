from dtensor_fixes.patching.anchors import START, assignment_to, loop_over, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases, Wrap, attributes

_CHECKPOINT = "torch.distributed.checkpoint"
_DTENSOR = "torch.distributed.tensor._api:DTensor"
_VALIDATE = f"{_CHECKPOINT}.default_planner:_validate_global_plan"
_MATCH = f"{_CHECKPOINT}.planner_helpers:create_read_items_for_chunk_list"
_MANY_CHUNKS = f"{__name__}.many_chunks"

FIX = Fix(
    id="strided-checkpoints",
    symptom=(
        "Interleaved shards (fused QKV or gate/up weights) load the wrong rows from a checkpoint and cannot be saved"
    ),
    errors=("Failed to validate global plan",),
    silent=True,
    cause=(
        "A DTensor describes its local tensor to distributed checkpointing as one box that starts at its first "
        "element. A _StridedShard that no Shard follows holds several separate runs of rows."
    ),
    change=(
        "The local tensor is described as one chunk per contiguous box, which the format already allows. "
        "Chunks are checked and matched without comparing all pairs, and each is read once. A safetensors file has "
        "room for one chunk per name, so writing several into one is refused."
    ),
    affected=Releases("2.10"),
    reports=("huggingface/transformers#48802",),
    patches=(
        Edit(
            f"{_DTENSOR}.__create_write_items__",
            "one_write_item_per_box",
            before=return_of(using="_create_write_items_for_dtensor"),
        ),
        Edit(
            f"{_DTENSOR}.__create_chunk_list__",
            "one_chunk_per_box",
            before=return_of(using="_create_chunk_from_dtensor"),
        ),
        Edit(f"{_DTENSOR}.__get_tensor_shard__", "narrow_to_box", before=return_of(using="to_local")),
        Edit(
            f"{_CHECKPOINT}.filesystem:_FileSystemWriter._write_data",
            "refuse_lost_safetensors_chunks",
            before=START,
            reads=attributes(f"{_CHECKPOINT}.filesystem:_FileSystemWriter", "serialization_format"),
        ),
        Edit(_VALIDATE, f"{_MANY_CHUNKS}:join_touching_chunks", after=assignment_to("chunks")),
        Edit(_VALIDATE, f"{_MANY_CHUNKS}:sweep_across_chunks", after=assignment_to("sweep_dim")),
        Edit(_MATCH, f"{_MANY_CHUNKS}:sweep_across_local_chunks", Releases("2.11"), after=loop_over("num_dims")),
        Wrap(_MATCH, f"{_MANY_CHUNKS}:matching_slab_by_slab", Releases("2.10", "2.10")),
        Wrap(f"{_CHECKPOINT}.filesystem:FileSystemReader.read_data", by=f"{_MANY_CHUNKS}:reading_each_chunk_once"),
    ),
    witnesses=("torch.distributed.tensor.placement_types:_StridedShard._split_tensor",),
    requires=("fsdp-over-interleaved",),
)
