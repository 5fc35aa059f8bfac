import gc
import weakref

import pytest
import torch
from torch.distributed.tensor import DTensor, Shard

from dtensor_fixes.reproducers.harness import compiled, isolated, make_mesh
from tests.releases import needs_torch

pytestmark = needs_torch("2.10", "slices are kept in tables outside the mesh")


@isolated(fake=8, rank=5)
def test_a_later_slice_is_like_the_first_and_shares_no_state_with_it():
    mesh, twin = (make_mesh(2, 2, 2, names=("pp", "dp", "tp")) for _ in range(2))
    for parent, names in [(mesh, "tp"), (twin, "tp"), (mesh, ("dp", "tp")), (mesh["dp", "tp"], "dp")]:
        first, second = parent[names], parent[names]
        assert first is not second and vars(first).keys() == vars(second).keys()
        for name, value in vars(first).items():
            assert value is vars(second)[name] or value == vars(second)[name], name
        assert second._get_root_mesh() is parent._get_root_mesh()
        groups = first.get_all_groups()
        for submesh in (first, second):
            submesh._dim_group_names.clear()
        assert parent[names].get_all_groups() == groups
    assert twin["tp"].get_group() is twin.get_group("tp")
    assert mesh["dp", "tp"]._flatten("both").size() == 4
    with pytest.raises(KeyError):
        mesh["tp", "pp"]

    reference = weakref.ref(twin)
    del twin
    gc.collect()
    assert reference() is None


@isolated(fake=4)
def test_compiled_code_slices_a_mesh():
    mesh = make_mesh(2, 2, names=("dp", "tp"))

    def double(local):
        return DTensor.from_local(local, mesh["tp"], [Shard(0)]) * 2

    assert double(torch.ones(2))._spec == compiled(double)(torch.ones(2))._spec
