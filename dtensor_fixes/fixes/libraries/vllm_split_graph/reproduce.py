import os

import torch

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


@isolated()
def reproduce() -> None:
    os.environ.update(VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", VLLM_HOST_IP="127.0.0.1")
    from vllm.compilation import backends

    @torch.library.custom_op("reproducer::attention", mutates_args=("out",))
    def attention(x: torch.Tensor, out: torch.Tensor) -> None:
        out.copy_(x.sin())

    def model(x: torch.Tensor) -> torch.Tensor:
        rows, out = x.argmax(0), torch.zeros_like(x)
        torch.ops.reproducer.attention(x, out)
        return out[rows]

    def piecewise(graph: torch.fx.GraphModule, example_inputs: list[torch.Tensor]) -> torch.fx.GraphModule:
        return backends.split_graph(graph, ["reproducer::attention"])[0]

    x = torch.randn(6, 4)
    assert_same(compiled(model, backend=piecewise)(x), model(x), "rows of the attention output")
