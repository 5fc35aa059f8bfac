import pytest
import torch
import torch.distributed.tensor as dt
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._op_schema import OpSchema, OpSpec, OpStrategy
from torch.distributed.tensor._ops import utils
from torch.distributed.tensor._ops._math_ops import _NormPartial

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.fixes.pending import check, on_both_meshes, pending, run_on_mesh


def with_placements(tensor, placements):
    """`tensor` relabelled, past every check."""
    spec = DTensorSpec(tensor.device_mesh, tuple(placements), tensor._spec.tensor_meta)
    return DTensor(tensor.to_local(), spec, requires_grad=False)


@isolated(fake=8)
def test_every_entry_point_refuses_a_mix():
    mesh = make_mesh(2, 2, 2)
    whole = DTensor.from_local(torch.ones(2), mesh)
    entry_points = [
        lambda mix: DTensor.from_local(torch.ones(2), mesh, mix),
        lambda mix: distribute_tensor(torch.ones(2), mesh, mix),
        lambda mix: distribute_tensor(torch.ones(2), device_mesh=mesh, placements=mix),
        lambda mix: whole.redistribute(mesh, mix),
        lambda mix: whole.redistribute(placements=mix),
        lambda mix: with_placements(whole, mix).full_tensor(),
        lambda mix: dt.full((2,), 3.0, device_mesh=mesh, placements=mix),
        *(
            lambda mix, factory=factory: factory(2, device_mesh=mesh, placements=mix)
            for factory in (dt.ones, dt.zeros, dt.empty, dt.rand, dt.randn)
        ),
    ]
    mixes = [
        [Partial("sum"), Partial("max"), Replicate()],
        [Partial("min"), Shard(0), Partial("max")],
        [Partial("sum"), Partial("avg"), Partial("product")],
        [_NormPartial(norm_type=2), Partial("sum"), Replicate()],
        [_NormPartial(norm_type=2), _NormPartial(norm_type=3), Replicate()],
    ]
    for mix in mixes:
        for entry_point in entry_points:
            with pytest.raises(ValueError, match=r"Mixed Partial reduce types.*depend on the order") as raised:
                entry_point(mix)
            assert str(tuple(mix)) in str(raised.value)


@isolated(fake=4)
def test_from_local_is_checked_when_compiled():
    mesh = make_mesh(2, 2)

    def doubled(placements):
        return compiled(lambda local: DTensor.from_local(local, mesh, placements) * 2)(torch.ones(2))

    assert_same(doubled([Partial(), Partial()]).to_local(), torch.full((2,), 2.0))
    with pytest.raises(Exception, match="Mixed Partial reduce types"):
        doubled([Partial("sum"), Partial("max")])


@isolated(fake=4)
def test_expansion_offers_no_mix():
    mesh = make_mesh(2, 2)
    argument = OpStrategy([OpSpec(DTensor.from_local(torch.ones(2), mesh)._spec)])
    schema = OpSchema(torch.ops.aten.clone.default, (argument,), {})
    options = [[Partial(reduction)] * 2 for reduction in ("sum", "avg", "max")]
    offered = utils.expand_to_full_mesh_op_strategy(mesh, schema, options).strategies
    reductions = {tuple(placement.reduce_op for placement in option.output_spec.placements) for option in offered}
    assert reductions == {("sum", "sum"), ("sum", "avg"), ("avg", "sum"), ("avg", "avg"), ("max", "max")}


@on_both_meshes
def test_values_beside_a_mix(shape):
    def on_mesh(mesh):
        terms = torch.randn(*shape, 3)
        local = terms[tuple(mesh.get_coordinate())]
        assert_same(DTensor.from_local(local, mesh, [Partial("sum"), Partial("avg")]), terms.sum(0).mean(0))
        total, largest = pending(mesh, "sum"), pending(mesh, "max", mesh_dim=1)
        check("stack", lambda x, y: torch.stack([x, y]), total, largest)

    run_on_mesh(shape, on_mesh)
