from unittest import mock

import torch
import torch.distributed._functional_collectives as funcol

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    mesh, x = make_mesh(2), torch.arange(4.0)
    total = funcol.all_reduce(x, "sum", mesh)
    assert isinstance(total, funcol.AsyncCollectiveTensor)
    with mock.patch.object(funcol, "tree_map_only", wraps=funcol.tree_map_only) as mapping:
        total * 2
    assert mapping.call_count == 0, f"a product of two arguments walked {mapping.call_count} pytrees"

    # Flat arguments, a list and a keyword: each waits, and gives the plain result.
    for use in (lambda t: t * 2, lambda t: torch.cat([t, x]), lambda t: torch.add(x, t, alpha=2)):
        want = use(funcol.all_reduce(x, "sum", mesh).wait())
        total = funcol.all_reduce(x, "sum", mesh)
        assert_same(use(total), want)
        assert total.completed

    # A view does not wait.
    total = funcol.all_reduce(x, "sum", mesh)
    assert isinstance(total[:2], funcol.AsyncCollectiveTensor)
    assert not total.completed
    total.wait()
