import torch
from torch._decomp import register_decomposition
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if torch.__version__ < "2.11":
        raise NotApplicable("no op is planned through its decomposition")

    mesh = make_mesh(2)
    name = f"share_{mesh.get_rank()}"  # The ranks may be threads of one process.

    @torch.library.custom_op(f"reproducer::{name}", mutates_args=())
    def share(x: torch.Tensor) -> torch.Tensor:
        return x / x.numel()

    share.register_fake(torch.empty_like)
    register_decomposition(getattr(torch.ops.reproducer, name).default)(lambda x: x / x.numel())
    whole = torch.randn(4, 3)
    assert_same(share(distribute_tensor(whole, mesh, [Shard(0)])), share(whole))
