import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_optimizer_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
)
from torch.distributed.fsdp import fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh

BROADCAST = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@isolated(gloo=2)
def test_a_sharded_weight_takes_any_layout(device):
    whole = torch.randn(4, 8)
    for weight in (whole[:, :4].t().contiguous().t(), whole[:, :4], whole[:1, :4].expand(4, 4)):
        model = fully_shard(nn.Linear(4, 4, bias=False, device=device), mesh=make_mesh(2))
        set_model_state_dict(model, {"weight": weight} if dist.get_rank() == 0 else {}, options=BROADCAST)
        assert_same(model(torch.eye(4)), weight.t())


@isolated(gloo=2)
def test_a_fused_optimizer_resumes_in_channels_last():
    def step(model, optimizer):
        model(images).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    images, unbroken = torch.randn(2, 3, 5, 5), nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(unbroken.parameters(), lr=0.1, fused=True)
    step(unbroken, optimizer)
    resumed, state = copy.deepcopy(unbroken), copy.deepcopy(get_optimizer_state_dict(unbroken, optimizer))
    fresh = torch.optim.Adam(resumed.parameters(), lr=0.1, fused=True)
    set_optimizer_state_dict(resumed, fresh, state if dist.get_rank() == 0 else {}, options=BROADCAST)
    step(unbroken, optimizer)
    step(resumed, fresh)
    assert_same(resumed.weight, unbroken.weight)


@isolated(gloo=2)
def test_a_model_on_the_meta_device_takes_contiguous_tensors():
    saved = nn.Conv2d(4, 4, 3).state_dict()
    model = nn.Conv2d(4, 4, 3, device="meta").to(memory_format=torch.channels_last)
    set_model_state_dict(model, dict(saved) if dist.get_rank() == 0 else {}, options=BROADCAST)
    assert model.weight.is_contiguous()
    assert_same(model.weight, saved["weight"])
