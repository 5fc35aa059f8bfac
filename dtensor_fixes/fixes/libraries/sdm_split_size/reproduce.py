from unittest import mock

import torch

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


@isolated()
def reproduce() -> None:
    from sdm._memory import split_size

    def double(x: torch.Tensor) -> torch.Tensor:
        size = split_size(x.size(0), 4, torch.device("cuda"))
        return torch.cat([chunk * 2 for chunk in x.split(size)])

    x = torch.randn(5, 3)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=16)
    # The memory limit is all that split_size asks of the GPU.
    with mock.patch("sdm._memory.chunk_memory_limit", lambda device: 1024), torch.no_grad():
        assert_same(compiled(double)(x), x * 2)
