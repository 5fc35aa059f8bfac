import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_expected_inline

from fx_partition import hoist_sym_sizes, split_graph
from tests.fx_partition.support import (
    CUTS,
    check_split,
    cut,
    dynamo_graph,
    exported_graph,
    inputs_of,
    kinds,
    make_fx_graph,
    rows,
    shaped,
    tensors_into,
    with_backend,
)

every_capture = pytest.mark.parametrize("capture", [dynamo_graph, make_fx_graph, exported_graph])


def test_a_whole_shape_is_one_value_wherever_it_stands():
    def function(i):
        x = torch.cat([i, i])
        shape = x.shape
        y = cut(x)
        return (
            y.view(shape),
            torch.reshape(y, shape),
            torch.full(shape, 2.0),
            F.layer_norm(y, shape),
            torch.empty(size=shape).copy_(y),
            shaped(y, shape),
            y.new_ones(shape[:1]),
            y.new(shape).copy_(y),
        )

    assert tensors_into(check_split(function)[-1]) == 1


def test_a_returned_shape_is_still_a_size():
    def function(i):
        x = torch.cat([i, i])
        return torch.ones(x.shape) + cut(x)

    graph = dynamo_graph(function)
    (size,) = graph.graph.find_nodes(op="call_method", target="size")
    graph.graph.output_node().args = ({"nested": [size]},)
    (shape,) = split_graph(graph, CUTS)[0](3, rows(3))["nested"]
    assert type(shape) is torch.Size and shape == (6, 4)


@every_capture
def test_no_tensor_crosses_for_its_layout_alone(capture):
    def function(i):
        x = torch.cat([i, i]).t()
        y = cut(x)
        return y.view_as(x) + y[:1].expand_as(x) + x.size(1) + x.numel() + x.stride(1) + len(x) + x.size(dim=-1)

    assert tensors_into(check_split(function, capture, compiler="aot_eager")[-1]) == 1


@pytest.mark.parametrize("reshape", [lambda x: x.t_(), lambda x: x.contiguous().unsqueeze_(0), torch.ops.aten.t_])
def test_a_size_is_the_size_at_the_point_of_the_read(reshape):
    def function(i):
        x = torch.cat([i, i])
        before = x.shape
        y = cut(x)
        reshape(x)
        z = cut(y)
        return z.view(before), torch.ones(x.shape)

    pieces = check_split(function, compiler="aot_eager")
    assert inputs_of(pieces[1])[1].shape[1] == 4, "a piece's inputs have the shapes with which it is called"
    assert tensors_into(pieces[-1]) == 1


def test_a_size_is_not_hoisted_above_a_function_that_may_reshape():
    def transpose(x):
        x.t_()

    graph = torch.fx.symbolic_trace(lambda x: cut(x) + x.size(0))
    (read,) = graph.graph.find_nodes(op="call_method", target="size")
    with graph.graph.inserting_before(read):
        graph.graph.call_function(transpose, read.args[:1])
    torch.testing.assert_close(split_graph(graph, CUTS)[0](rows(3)), cut(rows(3)) + 4)


@every_capture
def test_the_first_symint_is_the_base_symbol(capture):
    def function(i):
        x = torch.cat([i, i])
        return torch.ones(x.shape) + cut(x)

    first = next(value for value in inputs_of(check_split(function, capture)[-1]) if isinstance(value, torch.SymInt))
    assert first.node.hint == 5


@every_capture
def test_sizes_alone_make_no_piece(capture):
    def function(x):
        twice = x.size(0) * 2
        y = cut(x).reshape(twice, -1) + 1
        return cut(y), y.size(0) * 3

    assert kinds(check_split(function, capture)) == "ScS"


@pytest.mark.parametrize("capture", [dynamo_graph, make_fx_graph])
def test_unbacked_sizes_cross_a_cut(capture):
    def function(x):
        kept = x[x > 0]
        doubled = torch.cat([kept, kept])
        return cut(doubled) + torch.ones(doubled.shape), (x > 0).sum().item() + cut(x)

    check_split(function, capture, compiler="aot_eager")


def test_a_tensor_of_unbacked_size_is_reshaped_after_a_cut():
    def function(x):
        found = (x > 0).nonzero().float()
        y = cut(found)
        found.t_()
        return y + found.t()

    symbol, found = inputs_of(check_split(function)[1])
    assert found.size(1) == 2 and str(found.size(0)) == "u0" and symbol.node.hint == 5


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_runtime_check_on_a_size_can_still_fail(dynamic):
    def function(x):
        kept = x[x[:, 0] > 0]
        y = cut(x)
        torch._check(kept.size(0) == x.size(0))
        return y + 1

    model = with_backend(function, lambda graph, _: split_graph(graph, CUTS)[0])
    x = torch.ones(5, 4)
    if dynamic:
        torch._dynamo.mark_dynamic(x, 0)
    model(x)
    with pytest.raises(RuntimeError, match="Runtime assertion failed"):
        model(x.neg_())


def test_input_sizes_that_were_equal_by_chance_stay_apart():
    trace = torch.fx.experimental.proxy_tensor.make_fx(lambda x, y: cut(x).new_ones(y.size(0)), tracing_mode="symbolic")
    graph = trace(torch.ones(3), torch.ones(3))
    inputs = torch.ones(3), torch.ones(6)
    assert split_graph(graph, CUTS)[0](*inputs).shape == graph(*inputs).shape


def test_hoist_sym_sizes():
    def function(i):
        x = torch.cat([i, i])
        y = cut(x).view(x.shape)
        x.t_()
        return cut(y).reshape(x.shape), torch.ones(i.shape)

    graph = dynamo_graph(function)
    assert hoist_sym_sizes(graph) is graph
    graph.graph.lint()
    torch.testing.assert_close(graph(3, rows(3)), function(rows(3)))
    calls = [node for node in graph.graph.nodes if node.op.startswith("call_")]
    assert_expected_inline(
        " ".join(getattr(node.target, "__name__", node.target) for node in calls),
        """cat sym_size.int cut Size view t_ sym_size.int cut Size reshape Size ones""",
    )
