import torch
from torch.distributed.tensor import DTensor, Replicate, Shard

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.pending import check, check_with_gradient, laid_out, pending


@isolated(gloo=2)
def test_vector_times_matrix_has_one_dimension():
    mesh = make_mesh(2)
    for wrap in (compiled, lambda program: program):
        for vector_on, matrix_on in [(Replicate(), Replicate()), (Shard(0), Shard(0)), (Replicate(), Shard(1))]:
            matrix, whole = laid_out(mesh, torch.randn(6, 4), matrix_on)

            def program(vector, matrix=matrix, whole=whole):
                product = vector @ (matrix if isinstance(vector, DTensor) else whole)
                return product * product.ndim

            check_with_gradient(f"{vector_on} @ {matrix_on}", program, laid_out(mesh, torch.randn(6), vector_on), wrap)


@isolated(gloo=2)
def test_squeeze_keeps_shape_spec_and_values_together():
    mesh = make_mesh(2)
    for placement in (Replicate(), Shard(0), Shard(2)):
        for dim in (0, 1):  # Along a sharded dimension of 2, each rank's own size is 1.
            x, whole = laid_out(mesh, torch.randn(2, 1, 6), placement)
            check(f"squeeze of {placement}, {dim}", lambda x, dim=dim: x.squeeze(dim), (x, whole))
            check(f"squeeze of {placement}", torch.squeeze, (x, whole))
            assert check(f"{placement}, {dim}", lambda x, dim=dim: x.squeeze_(dim), (x, whole)) is x
            assert (x.shape, x.stride()) == (x._spec.shape, x._spec.stride) == (whole.shape, whole.stride())


@isolated(gloo=2)
def test_transposing_in_place():
    mesh = make_mesh(2)
    for shape in ((4, 4), (4, 6)):
        for x, whole in (laid_out(mesh, torch.randn(shape)), pending(mesh, "sum", shape)):
            assert (x.t_().shape, x.stride()) == (whole.t_().shape, whole.stride())
            assert_same(x.reshape(-1), whole.reshape(-1))
