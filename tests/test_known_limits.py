"""What docs/limits.md lists as still wrong or refused. Each is a strict xfail, so that a repair shows too."""

import pytest
import torch
import torch.nn.functional as F
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, ones
from torch.distributed.tensor.experimental import local_map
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


@limit("factories put their value into every term")
@isolated(gloo=2)
def test_a_factory_with_a_partial_placement():
    assert_same(ones(1, device_mesh=make_mesh(2), placements=[Partial()]), torch.ones(1))


@limit("item() reads the local value, and one_hot calls it from C++")
@isolated(gloo=2)
def test_one_hot_counts_the_classes_of_all_shards():
    labels, whole = laid_out(make_mesh(2), torch.tensor([0, 1, 2, 3]), Shard(0))
    assert F.one_hot(labels).shape == F.one_hot(whole).shape, "silently wrong"


@limit("nothing reports a write to a local tensor that was taken before the view")
@isolated(gloo=2)
def test_a_gathered_view_after_a_write_to_an_earlier_local_tensor():
    x, whole = rows(4, 3)
    local, row = x.to_local(), x[3]
    local.mul_(2)
    assert_same(row + 1, whole[3] * 2 + 1)


@limit("`.data` cannot be told from the tensor that it aliases", when=TORCH <= (2, 13))
@isolated(gloo=2)
def test_a_sharded_result_into_the_data_of_a_replicated_tensor():
    replicated = laid_out(make_mesh(2), torch.randn(4), Replicate())
    check("the tensor", lambda x, out: (torch.amax(x, 1, out=out.data), out)[1], rows(4, 4), replicated)


@limit("ranks cannot compare sizes while tracing")
@isolated(fake=2)
def test_local_map_of_uneven_shards_compiled():
    x, whole = rows(7, 3)
    got = compiled(local_map(torch.sin, [Shard(0)], ([Shard(0)],), device_mesh=x.device_mesh))(x)
    assert got.shape == whole.shape, "silently wrong"


@limit("a _StridedShard equals a Shard", when=TORCH == (2, 9))
@isolated(gloo=4)
def test_an_fsdp_tp_tensor_with_one_cut_from_left_to_right():
    mesh = make_mesh(2, 2)
    layouts = [_StridedShard(0, split_factor=2), Shard(0)], [Shard(0), Shard(0)]
    check("the sum", torch.add, *(laid_out(mesh, torch.randn(8, 2), *placements) for placements in layouts))


@limit("interleaved shards cannot be gathered", "silently wrong|AssertionError|RuntimeError", when=TORCH == (2, 10))
@isolated(gloo=2)
def test_gathering_an_interleaved_shard():
    assert_same(*laid_out(make_mesh(2), torch.randn(12, 2), _StridedShard(0, split_factor=3)))


@limit("no placements describe this layout", "silently wrong|Error")
@isolated(gloo=4)
def test_fsdp_along_an_interleaved_dimension():
    mesh, layer = make_mesh(2, 2, names=("dp", "tp")), torch.nn.Linear(2, 24, bias=False)
    weight, whole = laid_out(mesh["tp"], torch.randn(24, 2), _StridedShard(0, split_factor=3))
    layer.weight = torch.nn.Parameter(weight)
    assert_same(fully_shard(layer, mesh=mesh["dp"]).weight, whole)


@limit("the terms are cast before their sum could wrap around")
@isolated(gloo=2)
def test_casting_a_sum_that_overflows():
    terms = torch.full((2,), 2**30, dtype=torch.int32)
    total = DTensor.from_local(terms[:1], make_mesh(2), [Partial()])
    assert_same(total.long(), terms.sum(0, keepdim=True, dtype=torch.int32).long())


@limit("the check for an empty shard would guard on the size", "non-zero size|Error")
@isolated(fake=3, rank=2)
def test_an_extremum_of_an_empty_shard_with_a_symbolic_size():
    x, _ = laid_out(make_mesh(3), torch.randn(4, 2), Shard(0))
    assert compiled(lambda x: x.amax(0), dynamic=True)(x).shape == (2,)


@limit("a write through .data leaves no trace")
@isolated(gloo=2)
def test_a_hook_that_writes_to_data_under_loss_parallel():
    mesh, labels = make_mesh(2), torch.tensor([0, 3, 1])

    def program(scores):
        log_probs = scores.log_softmax(1)
        log_probs.register_hook(lambda gradient: (gradient.data.mul_(2), None)[1])
        return F.nll_loss(log_probs, labels)

    with loss_parallel():
        check_with_gradient("the loss", program, laid_out(mesh, torch.randn(3, 4), Shard(1)))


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
