import importlib.util
from typing import Any

import torch
import torch.nn.functional as F
from torch.distributed.tensor import Shard, distribute_tensor
from torch.distributed.tensor.experimental import context_parallel

from dtensor_fixes.reproducers.harness import NotApplicable, assert_same, isolated, make_mesh


def flash_attention_on_cpu(query: torch.Tensor, key: torch.Tensor, *others: Any) -> tuple[object, ...]:
    out, logsumexp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(query, key, *others)
    state, unused = torch.zeros(2, dtype=torch.uint64), torch.zeros((), dtype=torch.uint64)
    return out, logsumexp.contiguous(), None, None, query.size(2), key.size(2), state, unused, torch.empty(0)


@isolated(gloo=2, own_processes="it registers a kernel", cpu_only="it gives CUDA's op a CPU kernel")
def reproduce() -> None:
    if importlib.util.find_spec("numpy") is None:
        raise NotApplicable("torch's context parallelism imports numpy, which is not installed")
    mesh, whole = make_mesh(2), torch.randn(1, 1, 8, 16)
    tokens, attend = distribute_tensor(whole, mesh, [Shard(2)]), torch.ops.aten._scaled_dot_product_flash_attention
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_scaled_dot_product_flash_attention", flash_attention_on_cpu, "CPU")
        with context_parallel(mesh, buffers=[whole.clone()], buffer_seq_dims=[2]):
            attend(tokens, tokens, tokens, 0.0, True)
        got = attend(tokens, tokens, tokens, 0.0, True)[0]
    assert_same(
        got.full_tensor(), F.scaled_dot_product_attention(whole, whole, whole, is_causal=True), "attention afterwards"
    )
