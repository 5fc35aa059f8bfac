"""A torch.compile backend that compiles everything except attention. Run it: python examples/piecewise_backend.py"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch._guards import TracingContext, tracing
from torch.fx import GraphModule

from fx_partition import describe, split_graph


def piecewise(splitting_ops: list[Any], compiler: str = "inductor") -> Callable[..., GraphModule]:
    def backend(graph: GraphModule, example_inputs: list[Any]) -> GraphModule:
        stitched, pieces = split_graph(graph, splitting_ops, tuple_return=True)
        describe(pieces)
        for piece in pieces:
            if not piece.is_splitting_graph:
                inputs = [node.meta["example_value"] for node in piece.graph.graph.find_nodes(op="placeholder")]
                fake_mode = next(value.fake_mode for value in inputs if isinstance(value, torch.Tensor))
                with tracing(TracingContext(fake_mode)):
                    compiled = torch._dynamo.lookup_backend(compiler)(piece.graph, inputs)
                stitched.__dict__[piece.submod_name] = compiled  # setattr would insist on a module
        return stitched

    return backend


def block(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    hidden = x @ weight
    shape = hidden.shape
    heads = hidden.unflatten(1, (2, 4)).transpose(0, 1)
    attended = F.scaled_dot_product_attention(heads, heads, heads)
    return attended.transpose(0, 1).reshape(shape).relu()


def main(compiler: str = "inductor") -> None:
    model = torch.compile(block, backend=piecewise([F.scaled_dot_product_attention], compiler), fullgraph=True)
    weight = torch.randn(8, 8)
    for tokens in (5, 11):
        x = torch.randn(tokens, 8)
        torch._dynamo.mark_dynamic(x, 0)
        torch.testing.assert_close(model(x, weight), block(x, weight))


if __name__ == "__main__":
    main()
