from dtensor_fixes.patching.anchors import START
from dtensor_fixes.patching.record import Edit, Fix, Releases, Wrap, attributes

_FSDP_PARAM = "torch.distributed.fsdp._fully_shard._fsdp_param:FSDPParam"
_DTENSOR = "torch.distributed.tensor._api:DTensor"
# What takes the refusal along to a process that writes asynchronously.
_REQUEST = "torch.distributed.checkpoint._async_process_executor:_AsyncCheckpointRequest"

FIX = Fix(
    id="fsdp-over-interleaved",
    symptom="A fused weight that fully_shard cuts along its interleaved dimension loads the wrong rows",
    silent=True,
    cause=(
        "fully_shard chunks the rows that TP left on the rank. If TP interleaved them, no placements describe the "
        "result, and those that fully_shard writes stand for other rows."
    ),
    change=(
        "fully_shard warns, and saving or loading a distributed checkpoint of that layout is refused with the way "
        "out, which is to let FSDP shard another dimension."
    ),
    workaround="No placements describe this layout, so it is only detected and refused.",
    affected=Releases("2.10"),
    patches=(
        Wrap(
            f"{_FSDP_PARAM}._init_sharded_param",
            by="noting_misdescribed_layouts",
            reads=attributes(_FSDP_PARAM, "fsdp_placement mesh_info sharded_param"),
        ),
        Edit(
            f"{_DTENSOR}.__create_write_items__",
            "refuse_misdescribed_layout",
            before=START,
            reads=attributes(_REQUEST, "staged_state_dict"),
        ),
        Edit(f"{_DTENSOR}.__create_chunk_list__", "refuse_misdescribed_layout", before=START),
    ),
    # Were these to describe the layout, its checkpoints would be refused for nothing.
    witnesses=(f"{_FSDP_PARAM}._init_sharding_spec_tp", f"{_FSDP_PARAM}._init_sharding_spec_spmd"),
)
