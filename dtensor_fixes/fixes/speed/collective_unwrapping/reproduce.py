from unittest import mock

import torch
import torch.distributed._functional_collectives as funcol

from dtensor_fixes.reproducers.harness import isolated, make_mesh


@isolated(fake=2)
def reproduce() -> None:
    total = funcol.all_reduce(torch.ones(4), "sum", make_mesh(2))
    assert isinstance(total, funcol.AsyncCollectiveTensor)
    with mock.patch.object(funcol, "tree_map_only", wraps=funcol.tree_map_only) as mapping:
        total * 2
    assert mapping.call_count == 0, f"a product of two arguments walked {mapping.call_count} pytrees"
