import torch
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._ops._math_ops import _NormPartial

import dtensor_fixes
from dtensor_fixes.reproducers.harness import compiled, isolated, make_mesh


@isolated(gloo=2, cpu_only="only on a CPU are the terms read")
def test_it_is_listed_as_a_precaution_where_the_terms_cannot_be_read():
    def precautions():
        effects = [effect for effect in dtensor_fixes.effects() if effect.id == "negative-norm-partial"]
        return [effect.detail.startswith("precaution: ") for effect in effects]

    mesh = make_mesh(2)
    positive, negative = (DTensor.from_local(torch.tensor([x]), mesh, [_NormPartial(norm_type=2)]) for x in (1.0, -1.0))
    positive.full_tensor()
    assert precautions() == []
    negative.full_tensor()
    assert precautions() == [False]
    compiled(lambda x: x.full_tensor())(positive)
    assert all(precautions()[1:]) and len(precautions()) > 1
