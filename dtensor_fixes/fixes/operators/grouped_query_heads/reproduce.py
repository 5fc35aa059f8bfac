import torch
import torch.nn.functional as F
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


def flash_attention_on_cpu(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> tuple[object, ...]:
    out = F.scaled_dot_product_attention(query, key, value, enable_gqa=True)
    state, unused = torch.zeros(2, dtype=torch.uint64), torch.zeros((), dtype=torch.uint64)
    return out, torch.zeros(query.shape[:3]), None, None, query.size(2), key.size(2), state, unused, torch.empty(0)


@isolated(gloo=2, own_processes="it registers a kernel", cpu_only="it gives CUDA's op a CPU kernel")
def reproduce() -> None:
    mesh, whole = make_mesh(2), [torch.randn(1, heads, 8, 16) for heads in (12, 3, 3)]
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_scaled_dot_product_flash_attention", flash_attention_on_cpu, "CPU")
        by_head = [distribute_tensor(tensor, mesh, [Shard(1)]) for tensor in whole]
        got = torch.ops.aten._scaled_dot_product_flash_attention(*by_head)[0]
    assert_same(
        got.full_tensor(), F.scaled_dot_product_attention(*whole, enable_gqa=True), "attention with 12 and 3 heads"
    )
