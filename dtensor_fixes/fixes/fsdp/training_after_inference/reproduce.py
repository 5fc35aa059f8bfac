"""A validation pass in inference mode comes before the first training step."""

import torch
from torch.distributed.fsdp import fully_shard

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, x = make_mesh(2), torch.ones(3, 4, requires_grad=True)
    for reshard_after_forward, also_no_grad in [(True, False), (False, False), (True, True), (False, True)]:
        model = torch.nn.Linear(4, 4)
        want = model(x).detach()
        fully_shard(model, mesh=mesh, reshard_after_forward=reshard_after_forward)
        with torch.inference_mode():
            assert_same(model(torch.ones(3, 4)), want, "output in inference mode")
        if also_no_grad:
            with torch.no_grad():
                assert_same(model(x), want, "output without gradients")
        output = model(x)
        output.sum().backward()
        assert_same(output, want, "output in training")
        assert_same(model.weight.grad.full_tensor(), torch.full((4, 4), 3.0), "gradient")
