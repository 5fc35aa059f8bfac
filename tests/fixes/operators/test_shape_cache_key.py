"""shape-cache-key and embedding-frequencies: a call never takes the plan of one with other sizes or modes."""

import torch
import torch.nn.functional as F
from torch.distributed.tensor import Shard

from dtensor_fixes.reproducers.harness import isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, check_with_gradient, laid_out

# Each program is called with both values in turn.
PROGRAMS = {
    "topk": (lambda x, k: x.topk(k).values, (2, 3)),
    "histc": (lambda x, bins: x.histc(bins, 0, 1), (3, 4)),
    "view": (lambda x, dtype: x.view(dtype), (torch.int32, torch.uint8)),
    "bucketize": (lambda x, narrow: torch.bucketize(x, x[0].sort().values, out_int32=narrow), (False, True)),
    "div": (lambda x, mode: (x * 9).long().div(2, rounding_mode=mode), (None, "floor")),
    "cross": (lambda x, dim: torch.linalg.cross(x[:, :3], x[:, 3:], dim=dim), (1, 0)),
}


@isolated(gloo=2)
def test_the_second_call_has_its_own_shape_and_dtype():
    x, whole = laid_out(make_mesh(2), torch.rand(3, 6), Shard(0))
    for name, (program, values) in PROGRAMS.items():
        for value in values:
            got = check(f"{name} with {value}", lambda x, program=program, value=value: program(x, value), (x, whole))
            want = program(whole, value)
            assert (got.shape, got._spec.tensor_meta.dtype) == (want.shape, want.dtype), f"{name} with {value}"


@isolated(gloo=4)
def test_gradients_of_tables_that_look_up_the_same_tokens():
    mesh = make_mesh(2, 2)
    tokens, whole = laid_out(mesh, torch.randint(3, (4, 5)), Shard(0), Shard(1))
    for rows, by_frequency in [(4, False), (6, False), (6, True)]:

        def lookup(table, by_frequency=by_frequency):
            return F.embedding(whole if type(table) is torch.Tensor else tokens, table, scale_grad_by_freq=by_frequency)

        check_with_gradient(f"{rows} rows, {by_frequency=}", lookup, laid_out(mesh, torch.randn(rows, 2)))
    rows = F.embedding(tokens, laid_out(mesh, torch.randn(6, 2))[0].requires_grad_())
    assert with_collectives(rows.backward, torch.ones_like(rows))[1] == {}
