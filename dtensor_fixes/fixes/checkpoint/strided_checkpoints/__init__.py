from dtensor_fixes.patching.record import Decorate, Fix, Releases, attributes

_CHECKPOINT = "torch.distributed.checkpoint"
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
        "Checking, matching and reading chunks takes time in proportion to their number. A safetensors file has room "
        "for one chunk per name, so writing several into one is refused."
    ),
    affected=Releases("2.10"),
    reports=("huggingface/transformers#48802",),
    patches=(
        Decorate("torch.distributed.tensor._api:DTensor.__create_write_items__", by="one_write_item_per_box"),
        Decorate("torch.distributed.tensor._api:DTensor.__create_chunk_list__", by="one_chunk_per_box"),
        Decorate("torch.distributed.tensor._api:DTensor.__get_tensor_shard__", by="narrowed_to_box"),
        Decorate(
            f"{_CHECKPOINT}.filesystem:_FileSystemWriter._write_data",
            by="refusing_lost_safetensors_chunks",
            reads=attributes(f"{_CHECKPOINT}.filesystem:_FileSystemWriter", "serialization_format"),
        ),
        Decorate(
            f"{_CHECKPOINT}.default_planner:_validate_global_plan", by=f"{_MANY_CHUNKS}:validating_few_chunks_at_once"
        ),
        Decorate(
            f"{_CHECKPOINT}.planner_helpers:create_read_items_for_chunk_list",
            by=f"{_MANY_CHUNKS}:matching_slab_by_slab",
        ),
        Decorate(f"{_CHECKPOINT}.filesystem:FileSystemReader.read_data", by=f"{_MANY_CHUNKS}:reading_each_chunk_once"),
    ),
    witnesses=("torch.distributed.tensor.placement_types:_StridedShard._split_tensor",),
    requires=("fsdp-over-interleaved",),
)
