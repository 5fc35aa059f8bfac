"""Times fx_partition.split_graph beside torch's splitters and, where it is installed, stock vLLM's.

    python scripts/bench_split_graph.py [NODES...]

The graph is what Dynamo captures for one decoder layer with a dynamic token count, repeated to the size asked for.
"""

import argparse
import gc
import importlib.util
import os
import time
from collections.abc import Callable
from typing import Any

os.environ["DTENSOR_FIXES_DISABLE"] = "all"

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule, _use_lazy_graph_module
from torch.fx.passes import split_module as torch_splitters

from dtensor_fixes.cli.common import QUIET_VLLM
from fx_partition import split_graph

SPLITTING_OPS = ["bench::attention"]


@torch.library.custom_op("bench::attention", mutates_args=("out",))
def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(q + k + v)


def norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    y = x.float()
    return (y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def rotate(x: torch.Tensor) -> torch.Tensor:
    shape = x.shape
    first, second = x.view(x.size(0), -1, 8).chunk(2, -1)
    return torch.cat([first * 0.6 - second * 0.8, second * 0.6 + first * 0.8], -1).reshape(shape)


def layer(x: torch.Tensor, weights: list[torch.Tensor]) -> torch.Tensor:
    q, k, v = (norm(x, weights[0]) @ weights[1]).split(16, -1)
    out = torch.empty_like(x)
    torch.ops.bench.attention(rotate(q), rotate(k), v, out)
    x = x + out @ weights[2]
    gate, up = (norm(x, weights[3]) @ weights[4]).chunk(2, -1)
    return x + (torch.nn.functional.silu(gate) * up) @ weights[5]


def capture_layer() -> Graph:
    graphs = []

    def keep(graph_module: GraphModule, example_inputs: list[Any]) -> GraphModule:
        graphs.append(graph_module.graph)
        return graph_module

    x = torch.randn(5, 16)
    torch._dynamo.mark_dynamic(x, 0)
    weights = [torch.randn(shape) for shape in [(16,), (16, 48), (16, 16), (16,), (16, 64), (32, 16)]]
    torch.compile(layer, backend=keep, fullgraph=True)(x, weights)
    return graphs[0]


def stack_layers(one: Graph, num_nodes: int) -> GraphModule:
    graph = Graph()
    tokens, x, *weights = one.find_nodes(op="placeholder")

    def placeholder(node: Node) -> Node:
        copy = graph.node_copy(node)
        copy.target = copy.name
        if node in weights:
            copy.meta["example_value"] = node.meta["example_value"].clone()
        return copy

    symbol, hidden = placeholder(tokens), placeholder(x)
    layers = [{weight: placeholder(weight) for weight in weights} for _ in range(num_nodes // len(one.nodes) or 1)]
    for layer_weights in layers:
        (hidden,) = graph.graph_copy(one, {tokens: symbol, x: hidden, **layer_weights})
    graph.output((hidden,))
    return _LazyGraphModule({}, graph)


def partition_numbers(module: GraphModule) -> dict[Node, int]:
    numbers, count = {}, 0
    for node in module.graph.nodes:
        if node.op not in ("placeholder", "output"):
            is_cut = node.target is torch.ops.bench.attention
            numbers[node] = 2 * count + is_cut
            count += is_cut
    return numbers


def split_module(module: GraphModule) -> GraphModule:
    with _use_lazy_graph_module(True):
        return torch_splitters.split_module(module, None, partition_numbers(module).get, keep_original_order=True)


def contenders(alone: bool) -> dict[str, Callable[[GraphModule], object]]:
    found: dict[str, Callable[[GraphModule], object]] = {
        "fx_partition": lambda module: split_graph(module, SPLITTING_OPS, tuple_return=True),
        "graph copy": lambda module: Graph().graph_copy(module.graph, {}),
    }
    if alone:
        return found
    found["split_module"] = split_module
    if simple := getattr(torch_splitters, "split_module_simple", None):
        found["split_module_simple"] = lambda module: simple(module, partition_numbers(module))
    if importlib.util.find_spec("vllm"):
        os.environ.update(QUIET_VLLM)
        from vllm.compilation import backends

        found["vLLM"] = lambda module: backends.split_graph(module, SPLITTING_OPS)
    return found


def cpu_seconds(split: Callable[[GraphModule], object], module: GraphModule) -> float:
    gc.collect()
    start = time.process_time()
    split(module)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sizes", nargs="*", type=int, default=[2_000, 8_300], metavar="NODES")
    parser.add_argument("--repeats", type=int, default=5, help="the best of this many runs is reported")
    parser.add_argument("--alone", action="store_true", help="leave out the splitters that take minutes on huge graphs")
    options = parser.parse_args()
    one, splitters = capture_layer(), contenders(options.alone)
    gc.freeze()  # keeps torch's own millions of objects out of the collections that the splitters trigger
    print(f"torch {torch.__version__}; CPU time, best of {options.repeats}")
    print(f"{'nodes':>7}  {'splitter':<20}{'ms':>9}{'us/node':>9}{'ratio':>7}")
    for size in options.sizes:
        runs: dict[str, list[float]] = {name: [] for name in splitters}
        for _ in range(options.repeats):
            for name, split in splitters.items():
                module = stack_layers(one, size)  # anew each time, as some splitters change their input
                runs[name].append(cpu_seconds(split, module))
        count = len(module.graph.nodes)
        for name, times in runs.items():
            best, ratio = min(times), min(times) / min(runs["fx_partition"])
            print(f"{count:>7}  {name:<20}{best * 1e3:>9.1f}{best / count * 1e6:>9.1f}{ratio:>7.2f}", flush=True)


if __name__ == "__main__":
    main()
