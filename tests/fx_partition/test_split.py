import copy
import operator
import sys

import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_expected_inline
from torch.fx import Graph, GraphModule, symbolic_trace

from dtensor_fixes.reproducers.harness import isolated
from examples import piecewise_backend
from fx_partition import describe, split_graph
from tests.fx_partition.support import (
    CUTS,
    check_split,
    cut,
    dynamo_graph,
    exported_graph,
    fill,
    inputs_of,
    kinds,
    make_fx_graph,
    pair,
    rows,
    tensors_into,
    with_backend,
)

aten = torch.ops.aten
every_capture = pytest.mark.parametrize("capture", [dynamo_graph, make_fx_graph, exported_graph])


@every_capture
def test_consecutive_splitting_ops_share_a_piece_with_their_getitems(capture):
    def function(x):
        a, b = pair(x + 1)
        count = a.size(0)
        return cut(a) * b + count

    assert kinds(check_split(function, capture)) == "cSc"


def test_options_for_older_vllm_and_for_inductor():
    graph = make_fx_graph(lambda x: cut(cut(x)) + 1)
    stitched, pieces = split_graph(graph, CUTS, merge_consecutive=False, tuple_return=True, lazy=False)
    assert [(piece.submod_name, piece.graph_id) for piece in pieces] == [(f"submod_{i}", i) for i in (1, 3, 4)]
    assert [piece.graph for piece in pieces] == list(stitched.children())
    assert isinstance(pieces[0].graph(rows(3)), tuple)
    assert not isinstance(stitched, torch.fx._lazy_graph_module._LazyGraphModule)
    torch.testing.assert_close(copy.deepcopy(stitched)(rows(3)), graph(rows(3)))


@every_capture
def test_indexing_waits_for_the_op_that_fills_the_tensor(capture):
    def function(x):
        index, out = x.argmax(0), torch.zeros_like(x)
        fill(x, out)
        return out[index] + out[0]

    check_split(function, capture)


def test_a_tuple_that_is_used_whole_crosses_as_its_elements():
    graph = Graph()
    x = graph.placeholder("x")
    top, halves = graph.call_function(torch.max, (x, 0)), graph.call_function(pair, (x,))
    first = graph.call_function(operator.getitem, (halves, slice(1)))
    graph.output((graph.call_function(torch.cat, (halves,)), graph.call_function(torch.cat, (first,)), top))
    module = GraphModule({}, graph)
    x.meta["val"] = rows(3)
    top.meta["val"], halves.meta["val"] = rows(3).max(0), pair(rows(3))

    stitched, pieces = split_graph(module, CUTS)
    assert [type(value) for value in inputs_of(pieces[-1])] == [torch.Tensor] * 2
    torch.testing.assert_close(stitched(rows(3)), module(rows(3)))
    assert isinstance(stitched(rows(3))[2], torch.return_types.max)


@every_capture
def test_a_piece_that_only_allocates_joins_the_one_before(capture):
    def function(x):
        x = x + 1
        first = torch.empty_like(x)
        fill(x, first)
        second, third = x.new_empty(x.size(0), 4), torch.empty_like(x)
        fill(first, second)
        fill(second, third)
        return third * 2

    assert kinds(check_split(function, capture)) == "cSSc"


def test_an_allocation_stays_behind_the_op_that_decides_its_shape():
    def after(op):
        def function(x):
            x = op(x + 1)
            out = torch.empty_like(x)
            fill(x, out)
            return out

        return function

    def transposed(x):
        aten.t_(x)
        return x

    assert kinds(check_split(after(cut))) == "cScS"
    assert kinds(check_split(after(transposed), ops=[*CUTS, "aten::t_"])) == "cScS"


@pytest.mark.parametrize("compiler", [None, "aot_eager"])
@isolated()  # After a backward pass in this process, no later fork could run one.
def test_autocast_and_grad_mode_hold_across_a_cut(compiler):
    weight = torch.ones(4, 4, requires_grad=True)

    def function(x):
        # Some releases cache the cast that no_grad made, which then loses the gradient of `low` in eager.
        with torch.autocast("cpu", dtype=torch.bfloat16, cache_enabled=False):
            with torch.no_grad():
                frozen = aten.relu(x @ weight) @ weight
            low = aten.relu(frozen) @ weight
        return frozen, low, aten.relu(x) @ weight

    def summary(results):
        return [(result.dtype, result.requires_grad) for result in results]

    pieces = check_split(function, ops=["aten::relu"], compiler=compiler)
    assert kinds(pieces) == "cScScSc"
    backend = piecewise_backend.piecewise(["aten::relu"], compiler or "eager")
    assert summary(with_backend(function, backend)(rows(5))) == summary(function(rows(5)))
    assert torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")


def test_inference_mode_and_a_lasting_change_of_grad_mode():
    def function(x):
        with torch.inference_mode():
            inner = cut(x + 1) + 1
        outer = cut(x) + 1
        torch.set_grad_enabled(False)
        return inner, outer

    with torch.enable_grad():
        graph = dynamo_graph(function)
    with torch.enable_grad():
        inner, outer = split_graph(graph, CUTS)[0](5, rows(5))
        assert (inner.is_inference(), outer.is_inference(), torch.is_grad_enabled()) == (True, False, False)


def test_an_exported_module_keeps_its_parameters_branches_and_signature():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(4, 4)

        def forward(self, x, *, scale):
            y = self.linear(cut(x))
            return {"y": torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,)) * scale}

    model, x, scale = Model(), torch.randn(5, 4), torch.tensor(2.0)
    exported = torch.export.export(model, (x,), {"scale": scale}).module()
    stitched, pieces = split_graph(exported, CUTS)
    assert kinds(pieces) == "Sc"
    assert stitched.linear.weight is exported.linear.weight
    torch.testing.assert_close(stitched(x, scale=scale), exported(x, scale=scale))


def test_a_graph_without_recorded_values_is_split_as_far_as_that_is_safe():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
    graph = symbolic_trace(lambda x: cut(x + 1).view(x.size(0), 2, 2))
    stitched, pieces = split_graph(graph, CUTS)
    assert kinds(pieces) == "cSc"
    torch.testing.assert_close(stitched(rows(3)), graph(rows(3)))
    torch.testing.assert_close(split_graph(symbolic_trace(model), [])[0](rows(3)), model(rows(3)))


def shape_without_a_record(x):
    shape = x.size()
    return cut(x).view(shape)


@pytest.mark.parametrize(("function", "culprit"), [(shape_without_a_record, "size"), (lambda x: pair(x)[0], "pair")])
def test_an_unknown_value_that_may_not_cross_is_named(function, culprit):
    graph = symbolic_trace(function)
    with pytest.raises(ValueError, match=f"uses '{culprit}' across a cut"):
        split_graph(graph, CUTS)
    torch.testing.assert_close(graph(rows(3)), function(rows(3)))


def test_a_value_that_is_neither_tensor_nor_scalar_is_named():
    graph = symbolic_trace(lambda x: (x.dtype.to_real(), cut(x))[::-1])
    graph.graph.find_nodes(op="call_method")[0].meta["val"] = torch.float32
    with pytest.raises(ValueError, match="'to_real' across a cut, but that is a dtype"):
        split_graph(graph, CUTS)


def test_only_graph_modules_are_split():
    with pytest.raises(TypeError, match="got Linear"):
        split_graph(torch.nn.Linear(1, 1), CUTS)


@pytest.mark.parametrize("capture", [dynamo_graph, make_fx_graph])
def test_spellings_of_an_op(capture):
    graph = capture(lambda x: aten.add(x.cos(), x).cos())
    for op in ["aten::add", "aten.add", "aten::add.Tensor", "torch.ops.aten.add.Tensor", aten.add, aten.add.Tensor]:
        assert kinds(split_graph(graph, [op])[1]) == "cSc", op
    for op in ["aten::add.Scalar", aten.add.out, "aten::add_", "unregistered::op"]:
        assert kinds(split_graph(graph, [op])[1]) == "c", op


def test_a_function_can_be_a_splitting_op():
    assert kinds(check_split(lambda x: F.gelu(x + 1) + 1, ops=[F.gelu])) == "cSc"


@pytest.mark.parametrize("name", ["", "add", "aten::", "::add", "aten:add", "aten::add.a.b", "a::b::c", "torch.add"])
def test_a_malformed_name_is_named(name):
    with pytest.raises(ValueError, match=f"malformed splitting op name '{name}'"):
        split_graph(symbolic_trace(lambda x: x + 1), [name])


@pytest.mark.parametrize("ops", ["aten::add", aten.add, aten.add.Tensor, None, [3]])
def test_splitting_ops_must_be_a_list_of_ops(ops):
    with pytest.raises(TypeError, match="must be a"):
        split_graph(symbolic_trace(lambda x: x + 1), ops)


def test_a_graph_deeper_than_the_recursion_limit():
    graph = Graph()
    node = graph.placeholder("x")
    for index in range(2 * sys.getrecursionlimit()):
        node = graph.call_function(aten.neg if index % 100 == 0 else aten.abs_, (node,))
    graph.output(graph.call_method("t_", (node,)))
    stitched, _ = split_graph(GraphModule({}, graph), ["aten::neg"])
    torch.testing.assert_close(stitched(rows(2)), rows(2).abs().t())


def test_attributes_named_like_pieces_keep_their_values():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("submod_1", torch.randn(4))
            self.register_buffer("own_submod_1", torch.randn(4))
            self.submod_0 = torch.nn.Linear(4, 4)

        def forward(self, i):
            return cut(i * self.submod_1) @ self.submod_0.weight + self.own_submod_1

    model = Model()
    stitched, pieces = split_graph(torch.export.export(model, (rows(5),)).module(), CUTS)
    assert [getattr(stitched, piece.submod_name) for piece in pieces] == [piece.graph for piece in pieces]
    torch.testing.assert_close(stitched(rows(5)), model(rows(5)))


def test_describe(capsys):
    def function(i):
        x = torch.cat([i, i])
        return cut(x).view(x.size(0), 2, 2)

    graph = make_fx_graph(function)
    pieces = split_graph(graph, CUTS)[1]
    table = describe(pieces)
    assert capsys.readouterr().out == table + "\n"
    assert tensors_into(pieces[-1]) == 1
    assert_expected_inline(
        table,
        """\
piece     kind       calls  inputs                     outputs
submod_0  compiled   2      i_1: float32[s75, 4]       cat: float32[2*s75, 4]
                                                       cat_size_0: SymInt(2*s75)
submod_1  splitting  1      i_1_size_0: SymInt(s75)    cut: float32[2*s75, 4]
                            cat: float32[2*s75, 4]
submod_2  compiled   1      i_1_size_0: SymInt(s75)    view: float32[2*s75, 2, 2]
                            cut: float32[2*s75, 4]
                            cat_size_0: SymInt(2*s75)""",
    )


def test_the_example_backend(capsys):
    piecewise_backend.main("aot_eager")
    assert capsys.readouterr().out.count("splitting") == 1, "one graph serves both token counts"
