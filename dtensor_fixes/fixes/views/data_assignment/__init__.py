from dtensor_fixes.patching.record import Entry, Fix, Releases, Wrap, attributes
from dtensor_fixes.sharding.kinds import ATTRIBUTES

_FSDP = "torch.distributed.fsdp._fully_shard"
_PARAM = f"{_FSDP}._fsdp_param:FSDPParam"
_READS = (
    *attributes(_PARAM, "sharded_param _sharded_param_data _unsharded_param all_gather_outputs fsdp_placement"),
    *attributes(_PARAM, "padded_sharded_param_size _sharding_spec mesh_info"),
    *attributes(f"{_FSDP}._fsdp_param_group:FSDPParamGroup", "fsdp_params _training_state reshard"),
)

FIX = Fix(
    id="data-assignment",
    symptom="param.data = new does nothing to a DTensor",
    silent=True,
    cause="The setter copies the wrapper's metadata. The local tensor and the spec are Python attributes, and stay.",
    change=(
        "Both are taken over too. FSDP gathers from its parameter's new storage, and an assignment to the unsharded "
        "parameter reaches the sharded one."
    ),
    affected=Releases("2.9"),
    patches=(
        Entry(ATTRIBUTES, "data_property"),
        *(
            Wrap(f"{_PARAM}.{method}", "indexing_parameters", may_follow=True)
            for method in ("_init_sharded_param", "reset_sharded_param", "init_unsharded_param")
        ),
        Wrap(
            f"{_FSDP}._fsdp_collectives:_get_param_all_gather_inputs", "padding_shards", reads=_READS, may_follow=True
        ),
    ),
)
