import torch
from torch.fx.passes.split_module import split_module

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated


@isolated()
def reproduce() -> None:
    def cut_after_every_node(graph: torch.fx.GraphModule, example_inputs: list[torch.Tensor]) -> torch.fx.GraphModule:
        position = {node: index for index, node in enumerate(graph.graph.nodes)}
        return split_module(graph, None, position.__getitem__, keep_original_order=True)

    def function(x: torch.Tensor) -> torch.Tensor:
        return x[x > 0].cos().sum()

    x = torch.randn(9)
    assert_same(compiled(function, backend=cut_after_every_node)(x), function(x))
