import torch
from torch.distributed.tensor import DTensor, Partial

from dtensor_fixes.reproducers.harness import assert_same, isolated, make_mesh


@isolated(gloo=2)
def reproduce() -> None:
    mesh, terms = make_mesh(2), torch.tensor([[0.75, 2.5, 3.0], [0.75, 1.5, -3.0]])
    for inference in (False, True):
        with torch.inference_mode(inference):
            pending = DTensor.from_local(terms[mesh.get_rank()].clone(), mesh, [Partial()])
            assert_same(pending.long().full_tensor(), terms.sum(0).long(), f"cast with inference_mode={inference}")
