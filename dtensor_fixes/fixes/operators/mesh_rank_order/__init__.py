from dtensor_fixes.patching.anchors import START, assignment_to
from dtensor_fixes.patching.record import Edit, Fix, Releases

_MESH = "torch.distributed.device_mesh:DeviceMesh"
_ONE_GROUP = f"{_MESH}._init_one_process_group"
_COLLECTIVES = "torch.distributed.tensor._collective_utils"
_DESCRIBED = assignment_to("group_desc")

FIX = Fix(
    id="mesh-rank-order",
    symptom='A mesh whose ranks are not in ascending order, such as DeviceMesh("cpu", [1, 0]), swaps shards',
    silent=True,
    cause=(
        "A rank cuts its shard by its coordinate on the mesh, but collectives go by its rank in the process group, "
        "whose members are sorted."
    ),
    change="Such a mesh gets process groups in its own order. Data is spread from the same process as before.",
    affected=Releases("2.9"),
    patches=(
        Edit(f"{_MESH}._init_process_groups", "init_groups_in_order", Releases("2.9", "2.9"), before=START),
        Edit(_ONE_GROUP, "init_marked_group_in_order", Releases("2.10", "2.11"), after=_DESCRIBED),
        Edit(_ONE_GROUP, "init_group_in_order", Releases("2.12", "2.14"), after=_DESCRIBED),
        Edit(_ONE_GROUP, "init_group_in_order_by_default", Releases("2.15"), after=_DESCRIBED),
        Edit(
            "torch.distributed.distributed_c10d:_new_group_with_tag",
            "keep_marked_order",
            Releases("2.9", "2.11"),
            replace=assignment_to("ranks", using="sorted"),
        ),
        Edit("torch.distributed.utils:_sync_params_and_buffers", "keep_source_of_module", before=START),
        *(
            Edit(f"{_COLLECTIVES}:{function}", "keep_source", after=assignment_to("dim_group"), may_follow=True)
            for function in ("mesh_scatter", "mesh_broadcast")
        ),
    ),
)
