"""Layers that are alike must give pieces that are alike, as far as that keeps the values."""

import operator

import pytest
import torch
import torch.nn.functional as F
from torch._functorch._aot_autograd.autograd_cache import normalize_placeholder_names

from fx_partition.nodes import recorded_value
from tests.fx_partition.support import CUTS, check_split, cut, dynamo_graph, fill, kinds, make_fx_graph, pair

LAYERS = 4
eager_and_compiled = pytest.mark.parametrize("compiler", [None, "aot_eager"])


def distinct_middle_pieces(pieces):
    """The number of different codes between the first and last cut, as AOTAutograd's cache reads them."""
    codes = []
    for piece in pieces[1:-1]:
        if not piece.is_splitting_graph:
            with torch._functorch.config.patch(autograd_cache_normalize_inputs=True):  # noqa: SIM117
                with normalize_placeholder_names(piece.graph):
                    codes.append(piece.graph.code)
    assert len(codes) > 1
    return len(set(codes))


def pieces_that_index(pieces):
    return [
        piece.graph_id
        for piece in pieces
        for node in piece.graph.graph.find_nodes(op="call_function", target=operator.getitem)
        if isinstance(recorded_value(node.args[0]), torch.Tensor)
    ]


@pytest.mark.parametrize("capture", [dynamo_graph, make_fx_graph])
def test_layers_with_size_reads_and_with_inputs_named_like_their_nodes(capture):
    def function(x):
        x = torch.cat([x, x])
        for _ in range(LAYERS + 2):
            x = (x + 1).sin() + 2
            shape = x.shape
            first, second = pair(x)
            x = torch.reshape(first + second, shape) + x
        return x

    assert distinct_middle_pieces(check_split(function, capture)) == 1


def test_layers_with_an_autocast_region():
    def function(x):
        table = x + 1
        for layer in range(LAYERS):
            with torch.autocast("cpu", enabled=False):
                x = cut(x + 1) * table[:, layer, None]
        return x

    assert distinct_middle_pieces(check_split(function)) == 1


@torch.compiler.allow_in_graph
def opaque_product(first, second):
    return first * second


def accumulate(x, row):
    x += row
    return x


@pytest.mark.parametrize(
    "use",
    [
        lambda x, table, layer: x * table[:, layer, :],
        lambda x, table, layer: x * table[: x.size(0), layer],
        lambda x, table, layer: x * table[:, layer:][:, 0].contiguous(),
        lambda x, table, layer: x * table[:, [layer, 0]].sum(1),
        lambda x, table, layer: accumulate(x, table[:, layer]),
        lambda x, table, layer: opaque_product(x, table[:, layer]),
        lambda x, table, layer: table[:, layer].add_(x) * 2,
    ],
    ids=["view", "symbolic", "chained", "copy", "added_in_place", "unknown_function", "written_through"],
)
@eager_and_compiled
def test_layers_that_differ_only_in_an_index(use, compiler):
    def function(x):
        table = x[:, None] + torch.arange(LAYERS + 1)[:, None]
        for layer in range(LAYERS):
            x = use(cut(x), table, layer)
        return x

    pieces = check_split(function, compiler=compiler)
    assert set(pieces_that_index(pieces)) == {0}
    assert distinct_middle_pieces(pieces) == 1


@eager_and_compiled
def test_a_view_moves_above_the_splitting_op_that_fills_it_and_a_copy_does_not(compiler):
    def function(x):
        out = torch.zeros_like(x)
        fill(x, out)
        return out[:, 1] + out[:, [2]].sum(1)

    assert pieces_that_index(check_split(function, compiler=compiler)) == [0, 2]


def test_a_view_moves_where_staying_would_bring_its_tensor_to_a_piece_that_writes_another_view():
    def function(x):
        table = x * 2
        for layer in range(LAYERS):
            column = table[:, layer, None]
            x = x + column.add_(cut(x).sum(1, keepdim=True))
        return cut(x) + table

    assert set(pieces_that_index(check_split(function))) == {0}


def assign_row(y):
    y[0] = 7


WRITES = {
    "method": lambda y: y.add_(1),
    "operator": lambda y: accumulate(y, 1),
    "setitem": assign_row,
    "view": lambda y: y.view(-1).zero_(),
    "out": lambda y: torch.neg(y, out=y),
    "flag": lambda y: F.relu(y, True),
    "keyword_flag": lambda y: F.relu(y, inplace=True),
    "foreach": lambda y: torch._foreach_add_([y], 1),
    "op": lambda y: torch.ops.aten.mul_.Tensor(y, 3),
    "op_without_overload": lambda y: torch.ops.aten.neg(y, out=y),
    "max_norm": lambda y: F.embedding(torch.arange(2), y, max_norm=0.1),
    "running_mean": lambda y: F.batch_norm(torch.ones(3, 4), y.select(0, 0), torch.ones(4), training=True),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("index", [0, [0, 1]], ids=["view", "copy"])
def test_indexing_stays_behind_a_write_by_a_compiled_piece(write, index):
    def function(x):
        y = x * 2
        z = cut(x)
        WRITES[write](y)
        return y[index] + z.sum()

    assert pieces_that_index(check_split(function)) == [2]


def test_a_copy_stays_behind_a_write_to_its_index():
    def function(x):
        y, index = x * 2, x.argmax(0)
        z = cut(x)
        index.zero_()
        return y[index] + z.sum()

    assert pieces_that_index(check_split(function)) == [2]


def test_a_copy_stays_behind_a_splitting_op_that_does_not_declare_its_write():
    def function(x):
        y = x * 2
        opaque_product(x, y)
        return y[[0, 1]]

    assert pieces_that_index(check_split(function, ops=[opaque_product])) == [2]


@pytest.mark.parametrize("ops", [CUTS, [*CUTS, "aten::t_"]], ids=["compiled", "splitting"])
def test_a_view_stays_behind_an_in_place_reshape(ops):
    def function(x):
        y = x * 2
        z = cut(x)
        torch.ops.aten.t_(y)
        return y[1] + z.sum()

    assert pieces_that_index(check_split(function, ops=ops)) == [2]


@pytest.mark.parametrize(
    "index",
    [lambda x, z: slice(x.size(0) // 2), lambda x, z: z.argmax(0), lambda x, z: x > 0],
    ids=["later_size", "later_tensor", "mask"],
)
@eager_and_compiled
def test_indexing_stays_behind_what_computes_its_index(index, compiler):
    def function(x):
        y = x * 2
        z = cut(x)
        return y[index(x, z)].sum()

    assert pieces_that_index(check_split(function, compiler=compiler)) == [2]


def test_indexing_stays_in_its_grad_mode():
    def function(x):
        y = x * 2
        z = cut(x)
        with torch.no_grad():
            return y[0] + z

    assert pieces_that_index(check_split(function)) == [2]


def test_only_an_integer_index_joins_a_splitting_piece():
    pieces = check_split(lambda x: cut(cut(x)[0])[:2])
    assert kinds(pieces) == "Sc" and pieces_that_index(pieces) == [1, 2]
