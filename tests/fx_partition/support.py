"""Ops to cut at, ways to capture a graph, and the checks that every split must pass."""

import torch
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import make_fx

from fx_partition import split_graph
from fx_partition.nodes import recorded_value

_library = torch.library.Library("partition", "DEF")
for _schema, _kernel, _fake in [
    ("cut(Tensor x) -> Tensor", lambda x: x.sin().contiguous(), lambda x: x.new_empty(x.shape)),
    (
        "pair(Tensor x) -> (Tensor, Tensor)",
        lambda x: (x.sin().contiguous(), x.cos().contiguous()),
        lambda x: (x.new_empty(x.shape), x.new_empty(x.shape)),
    ),
    ("fill(Tensor x, Tensor(a!) out) -> ()", lambda x, out: out.copy_(x.sin()).grad, lambda x, out: None),
    (
        "shaped(Tensor x, SymInt[] size) -> Tensor",
        lambda x, size: x.reshape(size) + 1,
        lambda x, size: x.new_empty(size),
    ),
]:
    _name = _library.define(_schema)
    _library.impl(_name, _kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"partition::{_name}", _fake, lib=_library)

cut, pair, fill, shaped = (getattr(torch.ops.partition, name) for name in ("cut", "pair", "fill", "shaped"))
CUTS = ("partition::cut", "partition::pair", "partition::fill")


def rows(count, columns=4):
    x = torch.randn(count, columns, generator=torch.Generator().manual_seed(count))
    torch._dynamo.maybe_mark_dynamic(x, 0)
    return x


def with_backend(function, backend):
    torch._dynamo.reset()
    capture = torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True)
    return capture(torch.compile(function, backend=backend, fullgraph=True))


def dynamo_graph(function):
    graphs = []
    with_backend(function, lambda graph, _: graphs.append(graph) or graph)(rows(5))
    return graphs[0]


def make_fx_graph(function):
    return make_fx(function, tracing_mode="symbolic")(rows(5))


def exported_graph(function):
    class Wrapper(torch.nn.Module):
        def forward(self, x):
            return function(x)

    return torch.export.export(Wrapper(), (torch.randn(5, 4),), dynamic_shapes=[{0: torch.export.Dim.AUTO}]).module()


def inputs_of(piece):
    return [recorded_value(node) for node in piece.graph.graph.find_nodes(op="placeholder")]


def tensors_into(piece):
    return sum(isinstance(value, torch.Tensor) for value in inputs_of(piece))


def kinds(pieces):
    """One letter per piece: S for a splitting piece, c for a compiled one."""
    return "".join("S" if piece.is_splitting_graph else "c" for piece in pieces)


def check_boundaries(pieces):
    for piece in pieces:
        graph = piece.graph.graph
        graph.lint()
        placeholders = graph.find_nodes(op="placeholder")
        for node in (*placeholders, *graph.output_node().all_input_nodes):
            assert isinstance(recorded_value(node), (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)), node
        for node in placeholders:
            if isinstance(recorded_value(node), torch.Tensor):
                reads = [user for user in node.users if isinstance(recorded_value(user), (torch.SymInt, torch.Size))]
                assert len(reads) < len(node.users) or any(user.target == "item" for user in reads), node
        symints = [value for value in inputs_of(piece) if isinstance(value, torch.SymInt)]
        assert not symints or (symints[0].node.expr.is_Symbol and symints[0].node.hint is not None), symints


def split_and_compile(graph, ops, compiler):
    before = str(graph.graph)
    stitched, pieces = split_graph(graph, ops, tuple_return=compiler is not None)
    assert str(graph.graph) == before
    check_boundaries(pieces)
    values = map(recorded_value, graph.graph.nodes)
    fake_mode = next(value.fake_mode for value in values if isinstance(value, FakeTensor))
    for piece in pieces:
        if compiler is not None and not piece.is_splitting_graph:
            with tracing(TracingContext(fake_mode)):
                compiled = torch._dynamo.lookup_backend(compiler)(piece.graph, inputs_of(piece))
            stitched.__dict__[piece.submod_name] = compiled
    return stitched, pieces


def check_split(function, capture=dynamo_graph, ops=CUTS, compiler=None):
    """Split `function`, compare results and inputs with the unsplit ones at two sizes, and return the pieces."""
    splits = []

    def split(graph, example_inputs=None):
        splits.append(split_and_compile(graph, ops, compiler))
        return splits[-1][0]

    if capture is dynamo_graph:
        unsplit, stitched = function, with_backend(function, split)
    else:
        unsplit = capture(function)
        stitched = split(unsplit)
    for count in (5, 7):
        x, y = rows(count), rows(count)
        torch.testing.assert_close((stitched(x), x), (unsplit(y), y))
    return splits[0][1]
