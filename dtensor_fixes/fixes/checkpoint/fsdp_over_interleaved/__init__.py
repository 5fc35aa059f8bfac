from dtensor_fixes.patching.anchors import START, assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases, Wrap, attributes

_FSDP_PARAM = "torch.distributed.fsdp._fully_shard._fsdp_param:FSDPParam"
_API = "torch.distributed.tensor._api"
_DTENSOR = f"{_API}:DTensor"
# What takes the refusal along to a process that writes asynchronously.
_REQUEST = "torch.distributed.checkpoint._async_process_executor:_AsyncCheckpointRequest"

FIX = Fix(
    id="fsdp-over-interleaved",
    symptom="A fused weight that fully_shard cuts along its interleaved dimension gathers and loads the wrong rows",
    silent=True,
    cause=(
        "fully_shard chunks the rows that TP left on the rank. If TP interleaved them, no placements describe the "
        "result, and those that fully_shard writes stand for other rows."
    ),
    change=(
        "The layout is noted. A tensor that has it is gathered and cut in two steps, FSDP's and TP's, so full state "
        "dicts are right. A distributed checkpoint is refused with the way out, which is to let FSDP shard another "
        "dimension."
    ),
    workaround="No placements describe this layout, so it is remembered by its length and its cuts.",
    affected=Releases("2.9"),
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
        Edit(
            "torch.distributed.tensor._redistribute:redistribute_local_tensor",
            "redistribute_in_two_steps",
            before=assignment_to("device_mesh"),
        ),
        Edit(
            f"{_API}:distribute_tensor", "distribute_in_two_steps", before=assignment_to("local_tensor", using="detach")
        ),
        Edit(
            "torch.distributed._state_dict_utils:_distribute_tensors",
            "cut_broadcast_tensor",
            after=assignment_to("full_tensor"),
        ),
    ),
    # Were these to describe the layout, its checkpoints would be refused for nothing.
    witnesses=(f"{_FSDP_PARAM}._init_sharding_spec_tp", f"{_FSDP_PARAM}._init_sharding_spec_spmd"),
)
