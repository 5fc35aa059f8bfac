"""Generated programs, cut at random, against the same programs unsplit."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fx_partition import support
from tests.fx_partition.support import CUTS, check_split, dynamo_graph, make_fx_graph

# a and b are tensors of rank two or more, s is a shape and n a number. Each line is valid whatever they hold.
FUNCTIONAL = [
    "t = aten.cos({a})",
    "t = aten.add({a}, {b}.sum())",
    "t = torch.cat([{a}, {a}])",
    "t = {a}.transpose(0, -1)",
    "t = {a}[..., :2]",
    "t = {a}[torch.zeros(2, dtype=torch.long)]",
    "t = {a}[None, 0]",
    "t = {a}[:, [0, 0]]",
    "t = {a}[: {n}]",
    "t = aten.max.dim({a}, 0, True)[0]",
    "t = cut({a})",
    "t = cut(cut({a})).reshape_as({a})",
    "t = pair({a})[1]",
    "t = torch.zeros_like({a}); fill({a}, t)",
    "t = torch.empty_like({a}); fill({a}, t)",
    "t = cut({a}[{a} > 0]).sum() + {b}",
    "s = {a}.shape",
    "s = {a}.size()[::-1]",
    "n = {a}.size(-1)",
    "n = {a}.shape[0] * 2",
    "n = {a}.numel()",
    "n = {a}.stride(0)",
    "t = torch.ones({s})",
    "t = torch.full(size={s}, fill_value=2.0) + {a}.mean()",
    "t = {a} + {n}",
]
IN_PLACE = ["{a}.add_(1)", "{a}[0] = 3", "t = {a}.clone(); s = t.shape; cut(t); t.transpose_(0, -1)"]
IN_PLACE += ["t = cut({a}); n = t.size(0); t.unsqueeze_(0)"]
OTHER_OPS = ["aten::cos", "aten::add", "aten::max", "aten::cat", "aten::add_", "aten::unsqueeze_", "aten::ones"]


@st.composite
def programs(draw, statements):
    names = {"t": ["x", "t0"], "s": ["s0"], "n": ["n0"]}
    lines = ["t0 = x * 2", "s0 = t0.shape", "n0 = x.size(0)"]
    for statement in draw(st.lists(st.sampled_from(statements), min_size=4, max_size=9)):
        pools = {"a": names["t"], "b": names["t"], "s": names["s"], "n": names["n"]}
        operands = {key: draw(st.sampled_from(pool[::-1])) for key, pool in pools.items() if f"{{{key}}}" in statement}
        lines.append(statement.format(**operands))
        for kind, pool in names.items():
            if f"{kind} = " in statement:
                pool.append(f"{kind}{len(pool)}")
                lines.append(f"{pool[-1]} = {kind}")
    results = draw(st.lists(st.sampled_from(names["t"] + names["n"]), min_size=1, unique=True))
    return "\n    ".join(["def program(x):", *lines, f"return {names['t'][-1]}.sum(), {', '.join(results)}"])


def define(source):
    scope = {**vars(support), "aten": torch.ops.aten}
    exec(source, scope)
    return scope["program"]


cuts = st.lists(st.sampled_from(OTHER_OPS), unique=True).map(lambda ops: [*CUTS, *ops])


@pytest.mark.parametrize("capture", [dynamo_graph, make_fx_graph])
@settings(max_examples=20)
@given(source=programs(FUNCTIONAL + IN_PLACE * 2), ops=cuts)
def test_the_stitched_module_computes_what_the_graph_did(capture, source, ops):
    check_split(define(source), capture, ops)


@pytest.mark.parametrize("capture", [dynamo_graph, make_fx_graph])
@settings(max_examples=4)
@given(source=programs(FUNCTIONAL + IN_PLACE * 2), ops=cuts)
def test_each_piece_compiles_alone(capture, source, ops):
    check_split(define(source), capture, ops, compiler="aot_eager")
