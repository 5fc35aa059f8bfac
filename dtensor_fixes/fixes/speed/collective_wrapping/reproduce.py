import torch
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import isolated, make_mesh


@isolated(fake=2, own_processes="a process has one profiler")
def reproduce() -> None:
    sharded = distribute_tensor(torch.ones(4, 3), make_mesh(2), [Shard(0)])
    with torch.autograd.profiler.profile() as profile:
        sharded.redistribute(placements=[Replicate()])
    ops = [event.name for event in profile.function_events]
    assert any("all_gather" in op for op in ops), f"the profiler saw no collective among {ops}"
    assert not any("_wrap_tensor_autograd" in op for op in ops), "a result with no gradient went through autograd's op"
