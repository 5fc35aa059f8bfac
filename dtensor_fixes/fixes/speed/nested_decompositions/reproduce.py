import importlib.util

import torch
from torch._decomp import register_decomposition
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(fake=2, own_processes="it defines operators, which all threads would share")
def reproduce() -> None:
    if importlib.util.find_spec("torch.distributed.tensor._decompositions") is None:
        raise NotApplicable("this release plans no op through its decomposition")
    library, trials = torch.library.Library("nested", "DEF"), []
    for name in ("outer", "inner"):
        library.define(f"{name}(Tensor a, Tensor b) -> Tensor")
        library.impl(name, torch.mul, "CompositeExplicitAutograd")

    @register_decomposition(torch.ops.nested.outer.default)
    def outer(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.ops.nested.inner(a, b)

    @register_decomposition(torch.ops.nested.inner.default)
    def inner(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        trials.append(hasattr(a, "_spec"))
        return a * b

    mesh = make_mesh(2)
    x = distribute_tensor(torch.ones(4, 4), mesh, [Shard(0)])
    assert torch.ops.nested.outer(x, x).placements == (Shard(0),)
    # Each of the two inputs can be replicated, or sharded in two ways.
    assert sum(trials) <= 2 * 9, f"9 combinations of placements took {sum(trials)} trials"

    # No plan is lost: each placement is kept, with the right values.
    whole = torch.arange(16.0).view(4, 4)
    for placement in (Shard(0), Shard(1), Replicate()):
        x = distribute_tensor(whole, mesh, [placement], src_data_rank=None)
        product = torch.ops.nested.outer(x, x)
        assert product.placements == (placement,)
        assert_same(product.to_local(), x.to_local().square())
