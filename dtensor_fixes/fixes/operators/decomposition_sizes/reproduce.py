import torch
from torch._decomp import register_decomposition
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    if torch.__version__ < "2.11":
        raise NotApplicable("no op is planned through its decomposition")

    if not hasattr(torch.ops.reproducer, "share"):  # The ranks may be threads of one process.

        @torch.library.custom_op("reproducer::share", mutates_args=())
        def share(x: torch.Tensor) -> torch.Tensor:
            return x / x.numel()

        share.register_fake(torch.empty_like)
        register_decomposition(torch.ops.reproducer.share.default)(lambda x: x / x.numel())

    whole = torch.randn(4, 3)
    rows = distribute_tensor(whole, make_mesh(2), [Shard(0)])
    assert_same(torch.ops.reproducer.share(rows).full_tensor(), torch.ops.reproducer.share(whole))
