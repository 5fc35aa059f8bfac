import torch
import torch.nn.functional as F
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


def cudnn_attention_on_cpu(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, bias: torch.Tensor, compute_log_sumexp: bool
) -> tuple[object, ...]:
    out = F.scaled_dot_product_attention(query, key, value, bias.expand(*query.shape[:3], key.size(2)))
    logsumexp, seed = torch.zeros(*query.shape[:3], 1), torch.tensor(0)
    return out, logsumexp, None, None, query.size(2), key.size(2), seed, seed.clone(), None


@isolated(gloo=2, own_processes="it registers a kernel", cpu_only="it gives CUDA's op a CPU kernel")
def reproduce() -> None:
    mesh, whole, mask = make_mesh(2), torch.randn(1, 4, 8, 16), torch.randn(8, 8)
    heads = distribute_tensor(whole, mesh, [Shard(1)])
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_scaled_dot_product_cudnn_attention", cudnn_attention_on_cpu, "CPU")
        attend = torch.ops.aten._scaled_dot_product_cudnn_attention
        got = attend(heads, heads, heads, distribute_tensor(mask, mesh), True)[0]
    assert_same(got.full_tensor(), F.scaled_dot_product_attention(whole, whole, whole, mask), "attention with a mask")
    assert got.placements == heads.placements, "gathered the heads"
