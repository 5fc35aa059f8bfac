import torch
from torch.distributed.tensor import Shard, distribute_tensor

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    whole = torch.randn(4, 6)
    scores = distribute_tensor(whole, make_mesh(2), [Shard(0)])
    for k in (2, 3):
        assert_same(
            scores.topk(k).values.mean(0).full_tensor(), whole.topk(k).values.mean(0), f"the mean of the top {k}"
        )
        assert scores.topk(k).values.shape == (4, k), f"silently wrong: the shape of the top {k}"

    # The second call of each pair differs in one argument.
    for program, values in [
        (lambda x, bins: x.histc(bins, -3, 3), (3, 4)),
        (lambda x, dtype: x.view(dtype), (torch.int32, torch.uint8)),
        (lambda x, narrow: torch.bucketize(x, x[0].sort().values, out_int32=narrow), (False, True)),
        (lambda x, mode: x.long().div(2, rounding_mode=mode), (None, "floor")),
    ]:
        for value in values:
            got, want = program(scores, value), program(whole, value)
            assert got.shape == want.shape, f"silently wrong: the shape with {value}"
            assert got._spec.tensor_meta.dtype == want.dtype, f"silently wrong: the dtype in the spec with {value}"
            assert_same(got.full_tensor(), want, f"the result with {value}")
