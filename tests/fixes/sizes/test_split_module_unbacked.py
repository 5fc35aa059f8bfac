import itertools

import pytest
import torch
from torch.fx.passes import split_module as splitters

import dtensor_fixes
from tests.fx_partition.support import dynamo_graph, rows
from tests.releases import needs_torch


def masked(x):
    return x[x > 0].cos().sum()


def several_outputs(x):
    values, counts = torch.unique(x.round(), return_counts=True)
    return (values * counts).sum()


def two_sizes(x):
    return torch.cat([x[x > 0], x.nonzero().flatten().float()]).sin()


def positions(graph, width=1):
    calls = [node for node in graph.graph.nodes if node.op.startswith("call_")]
    return {node: index // width for index, node in enumerate(calls)}


@pytest.mark.parametrize("function", [masked, several_outputs, two_sizes])
def test_any_cut_after_a_data_dependent_size(function):
    graph = dynamo_graph(function)
    before = str(graph.graph)
    for width, keep_order in itertools.product((1, 2, 3), (True, False)):
        partition_of = positions(graph, width)
        split = splitters.split_module(graph, None, partition_of.__getitem__, keep_original_order=keep_order)
        torch.testing.assert_close(split(7, rows(7)), (function(rows(7)),))
        assert {name for name, _ in split.named_children()} == {f"submod_{i}" for i in partition_of.values()}
    assert str(graph.graph) == before


@needs_torch("2.13", "split_module_simple does not exist")
def test_split_module_simple():
    graph = dynamo_graph(masked)
    split = splitters.split_module_simple(graph, positions(graph))
    torch.testing.assert_close(split(7, rows(7)), (masked(rows(7)),))


def test_a_callback_that_counts_its_calls():
    graph, counter = dynamo_graph(masked), itertools.count()
    splitters.split_module(m=graph, root_m=None, split_callback=lambda node: next(counter))
    assert next(counter) == len(positions(graph))


def test_a_split_that_stock_torch_gets_right_is_unchanged():
    graph = dynamo_graph(masked)

    def code():
        split = splitters.split_module(graph, None, lambda node: int(node.target == "sum"), keep_original_order=True)
        return split.print_readable(print_output=False)

    with dtensor_fixes.disabled("split-module-unbacked"):
        stock = code()
    assert code() == stock


def test_a_real_cycle_is_still_reported():
    graph = dynamo_graph(masked)
    before = str(graph.graph)
    with pytest.raises(RuntimeError, match="cycle exists between partitions"):
        splitters.split_module(graph, None, lambda node: positions(graph)[node] % 2)
    assert str(graph.graph) == before
