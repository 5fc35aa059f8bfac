import itertools

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.strided_oracle import left_to_right, numbered


@isolated(gloo=4)
def test_shards_stand_where_the_mesh_says():
    device, whole = make_mesh(4).device_type, numbered(7, 5)
    for ranks in ([2, 0, 3, 1], [[3, 0], [1, 2]], [[0, 2], [1, 3]]):
        mesh = DeviceMesh(device, ranks)
        assert [mesh.get_local_rank(dim) for dim in range(mesh.ndim)] == list(mesh.get_coordinate())
        layouts = list(itertools.product([Shard(0), Shard(1), Replicate()], repeat=mesh.ndim))
        for placements, source in itertools.product(layouts, (None, 0)):
            x = distribute_tensor(whole.clone(), mesh, placements, src_data_rank=source)
            assert_same(x.to_local(), left_to_right(whole, mesh, placements), f"{ranks} {placements}")
            assert_same(x.redistribute(placements=layouts[1]), whole, f"{ranks} {placements}")
        terms = DTensor.from_local(whole, mesh, [Partial()] * mesh.ndim)
        assert_same(terms.redistribute(placements=layouts[0]), whole * 4, f"{ranks}, scattered")


@isolated(gloo=3)
def test_the_source_and_fsdp_on_part_of_the_ranks():
    device = make_mesh(3).device_type
    assert make_mesh(3).get_group() is dist.group.WORLD
    mesh, whole = DeviceMesh(device, [2, 0]), numbered(5, 2)
    if mesh.get_coordinate() is None:
        return
    for placement in (Shard(0), Replicate()):
        loaded_on_rank_0 = whole.clone() if dist.get_rank() == 0 else torch.zeros(5, 2)
        assert_same(distribute_tensor(loaded_on_rank_0, mesh, [placement]), whole)
    layer = torch.nn.Linear(2, 5, bias=False)
    layer.weight.data.copy_(loaded_on_rank_0 if dist.get_rank() == 0 else -whole)
    torch.nn.parallel.DistributedDataParallel(layer, device_mesh=mesh)
    assert_same(layer.weight.data, whole, "what DDP has spread")
    assert_same(fully_shard(layer, mesh=mesh).weight, whole)
    assert_same(layer(torch.eye(2)), whole.t())
