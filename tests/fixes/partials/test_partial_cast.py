import torch
from torch.distributed.tensor import DTensor, Partial

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh
from tests.fixes.collectives import with_collectives
from tests.fixes.pending import (
    REDUCE,
    check,
    check_with_gradient,
    laid_out,
    on_both_meshes,
    pending,
    pending_norm,
    run_on_mesh,
)


@on_both_meshes
def test_a_cast_applies_to_the_total(shape):
    def on_mesh(mesh):
        for inference in (False, True):
            with torch.inference_mode(inference):
                operands = {name: pending(mesh, name, (16,)) for name in ("sum", "avg", "max", "product")}
                operands.update(norm=pending_norm(mesh), integers=pending(mesh, "sum", (16,), torch.int64))
                for name, x in operands.items():
                    # float64 first: where the cache key lacks the dtype, its plan must not serve the others.
                    for dtype in (torch.float64, torch.int64, torch.bool):
                        check(f"{name} to {dtype}, {inference=}", lambda x, dtype=dtype: x.to(dtype), x)
        check_with_gradient("rounding", lambda x: x.double() * x.long(), pending(mesh, "sum"))

    run_on_mesh(shape, on_mesh)


@isolated(gloo=2)
def test_other_spellings():
    mesh = make_mesh(2)
    x, integers = pending(mesh, "sum", (16,)), pending(mesh, "sum", (16,), torch.int64)
    for inference in (False, True):
        with torch.inference_mode(inference):
            check("type", lambda x: x.type(torch.int32), x)
            check("type_as", torch.Tensor.type_as, x, laid_out(mesh, integers[1]))
            check("to with a device", lambda x: x.to("cpu", torch.int32), x)
    for dtype in (None, torch.float64, torch.int64):
        check(f"sum as {dtype}", lambda x, dtype=dtype: x.sum(dtype=dtype), x)
    check("a norm as a complex number", lambda x: x.to(torch.complex64), pending_norm(mesh))
    check("a norm times a complex number", lambda x: x * (-1 + 2j), pending_norm(mesh))
    check("copy_", lambda x, y: y.clone().copy_(x), x, integers)
    check("view", lambda x: x.view(torch.int32), x)
    check("bytes that wrap around", torch.Tensor.long, pending(mesh, "sum", (16,), torch.uint8))


@isolated(fake=2)
def test_casts_that_commute_need_no_collective():
    mesh = make_mesh(2)
    for reduction, source, target in [
        ("sum", torch.float32, torch.bfloat16),
        ("avg", torch.float32, torch.float64),
        ("sum", torch.int64, torch.float32),
        ("max", torch.float32, torch.int64),
    ]:
        x, _ = pending(mesh, reduction, dtype=source)
        result, collectives = with_collectives(x.to, target)
        assert result.placements == x.placements and not collectives
        assert_same(result.to_local(), x.to_local().to(target))


@isolated(gloo=2)
def test_terms_that_do_not_fit():
    mesh = make_mesh(2)
    for reduction, terms, dtypes in (
        ("sum", torch.tensor([2**30, 2**30], dtype=torch.int32), (torch.int64, torch.float64)),
        ("max", torch.tensor([-130, 5]), (torch.int8,)),
        ("min", torch.tensor([torch.inf, 5.0]), (torch.int64,)),
    ):
        total = DTensor.from_local(terms[mesh.get_rank()], mesh, [Partial(reduction)])
        for dtype in dtypes:
            assert_same(total.to(dtype), REDUCE[reduction](terms, 0).to(terms.dtype).to(dtype), f"{reduction}, {dtype}")
