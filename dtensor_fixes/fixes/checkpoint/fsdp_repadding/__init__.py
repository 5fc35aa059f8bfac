from dtensor_fixes.patching.anchors import assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

FIX = Fix(
    id="fsdp-repadding",
    symptom="A state dict that was taken before FSDP's first forward pass stops following a shard that needs padding",
    silent=True,
    cause="That pass pads the shard anew, into other storage, although it is still a view of its padded buffer.",
    change="A shard that is still in the storage that FSDP gathers from stays there.",
    affected=Releases("2.9", "2.9"),
    patches=(
        Edit(
            "torch.distributed.fsdp._fully_shard._fsdp_param:FSDPParam.reset_sharded_param",
            "keep_padded_shard",
            before=assignment_to("padded_sharded_size"),
        ),
    ),
)
