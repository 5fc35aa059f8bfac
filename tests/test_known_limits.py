"""What docs/limits.md lists as still wrong or refused. Each is a strict xfail, so that a repair shows too."""

import pytest
import torch
import torch.nn.functional as F
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.parallel import loss_parallel
from torch.distributed.tensor.placement_types import _StridedShard
from torch.nn.attention import SDPBackend, sdpa_kernel

from dtensor_fixes.reproducers.harness import RankFailure, assert_same, compiled, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import check, check_with_gradient, laid_out
from tests.releases import TORCH


def limit(reason, message="silently wrong", when=True):
    return pytest.mark.xfail(when, reason=reason, raises=pytest.RaisesExc(RankFailure, match=message), strict=True)


def rows(*shape):
    return laid_out(make_mesh(2), torch.randn(shape), Shard(0))


@limit("nothing reports a write to a local tensor that was taken before the view")
@isolated(gloo=2)
def test_a_gathered_view_after_a_write_to_an_earlier_local_tensor():
    x, whole = rows(4, 3)
    local, row = x.to_local(), x[3]
    local.mul_(2)
    assert_same(row + 1, whole[3] * 2 + 1)


@limit("interleaved shards cannot be gathered", "silently wrong|AssertionError|RuntimeError", when=TORCH == (2, 10))
@isolated(gloo=2)
def test_gathering_an_interleaved_shard():
    assert_same(*laid_out(make_mesh(2), torch.randn(12, 2), _StridedShard(0, split_factor=3)))


@limit("the terms are cast before their sum could wrap around")
@isolated(gloo=2)
def test_casting_a_sum_that_overflows_int64():
    terms = torch.full((2,), 2**62)
    total = DTensor.from_local(terms[:1], make_mesh(2), [Partial()])
    assert_same(total.double(), terms.sum(0, keepdim=True).double())


@limit("the draw is part of the graph")
@isolated(gloo=2)
def test_compiled_dropout_of_ranks_that_are_seeded_alike():
    x, _ = laid_out(make_mesh(2), torch.ones(2, 64), Shard(0))
    first, second = compiled(lambda x: F.dropout(x))(x).full_tensor()
    assert not torch.equal(first, second), "silently wrong"


@limit("the slice's backward hides which entries are set", "all_reduce")
@isolated(gloo=2)
def test_a_sliced_loss_needs_no_collective_in_backward():
    scores = laid_out(make_mesh(2), torch.randn(3, 4), Shard(1))[0].requires_grad_()
    with loss_parallel():
        loss = F.nll_loss(scores.log_softmax(1)[:-1], torch.tensor([0, 3]))
        assert with_collectives(loss.backward)[1] == {}


@limit("loss_parallel() has no handler for it", "Error")
@isolated(gloo=2)
def test_label_smoothing_under_loss_parallel():
    scores, labels = laid_out(make_mesh(2), torch.randn(3, 4), Shard(1)), torch.tensor([0, 3, 1])
    with loss_parallel():
        check_with_gradient("the loss", lambda x: F.cross_entropy(x, labels, label_smoothing=0.1), scores)


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(lambda x: x.chunk(2, 1)[1], marks=limit("the formula makes zeros", "got mixed"), id="split"),
        pytest.param(
            lambda x: x.quantile(torch.tensor([0.2, 0.5])), marks=limit("plain ranks", "mixed"), id="quantile"
        ),
        pytest.param(
            lambda x: x.as_strided((2, 2), (1, 2)), marks=limit("it speaks of storage", "as_strided"), id="as_strided"
        ),
    ],
)
@isolated(gloo=2)
def test_ops_that_raise(program):
    check_with_gradient("the op", program, rows(4, 4))


@limit("an unbacked size never broadcasts", "Error")
@isolated()
def test_copying_one_selected_value_into_several():
    assert_same(compiled(lambda x: torch.zeros(3).copy_(x[x > 0]))(torch.tensor([-1.0, 2.0])), torch.full((3,), 2.0))


@limit("C++ functionalization guards on the number of chunks", "Constraint")
@isolated()
def test_writing_to_the_only_chunk_at_the_largest_size():
    x = torch.ones(8)
    torch._dynamo.mark_dynamic(x, 0, min=2, max=16)
    assert_same(compiled(lambda x: x.split(16)[0].mul_(2) + 0)(x), torch.full((8,), 2.0))


@limit("no epilogue can be added to a bundled artifact", "as_strided")
@isolated(fake=2)
def test_returning_a_view_under_the_bundled_cache():
    x, whole = laid_out(make_mesh(2), torch.randn(4, 3), Replicate())
    with torch._functorch.config.patch(bundled_autograd_cache=True):
        assert_same(compiled(lambda x: x.view(-1))(x), whole.view(-1))


@limit("the math backend makes a plain causal mask", "got mixed")
@isolated(fake=2)
def test_causal_attention_by_the_math_backend():
    x = laid_out(make_mesh(2), torch.randn(2, 4, 4), Replicate())
    with sdpa_kernel(SDPBackend.MATH):
        check("attention", lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), x)
