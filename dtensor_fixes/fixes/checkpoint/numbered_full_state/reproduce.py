"""A sharded job resumes from the optimizer state dict that one device has saved."""

import importlib.util

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_optimizer_state_dict
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2, own_processes="torch cannot broadcast a state dict over the threaded group")
def reproduce() -> None:
    if importlib.util.find_spec("numpy") is None:
        raise NotApplicable("torch's broadcast of objects needs numpy, which is not installed")
    weight = torch.nn.Parameter(torch.randn(4, 4))
    trained = torch.optim.Adam([weight])
    weight.grad = torch.randn(4, 4)
    trained.step()

    for is_sharded in (False, True):
        model = torch.nn.Linear(4, 4, bias=False)
        if is_sharded:
            model.weight = torch.nn.Parameter(distribute_tensor(weight.detach(), make_mesh(2), [Shard(0)]))
        resumed = torch.optim.Adam(model.parameters())
        saved = trained.state_dict() if dist.get_rank() == 0 else {}
        options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
        set_optimizer_state_dict(model, resumed, saved, options=options)
        assert "exp_avg" in resumed.state[model.weight], "silently wrong: this rank has no moments"
        moment = resumed.state[model.weight]["exp_avg"]
        assert_same(moment.full_tensor() if is_sharded else moment, trained.state[weight]["exp_avg"], "first moment")
