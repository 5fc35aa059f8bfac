import functools
import inspect
import threading

import torch
from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor

import dtensor_fixes
from dtensor_fixes.patching.effects import note_effect
from dtensor_fixes.reproducers.harness import compiled, isolated, make_mesh

CASTS = ["aten._to_copy.default", "aten.to.dtype"]


def here(offset):
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + offset}"


@isolated(fake=2)
def test_a_changed_plan_is_listed_once_with_its_line_and_collective():
    before, pending = dtensor_fixes.effects(), DTensor.from_local(torch.ones(3), make_mesh(2), [Partial()])
    for inference in (False, True, False, True):  # Which of the two stock gets wrong depends on the release.
        with torch.inference_mode(inference):
            pending.long()
    effect, *others = set(dtensor_fixes.effects()) - set(before)
    assert (effect.id, effect.location) == ("partial-cast", here(-2))
    assert sorted(each.op for each in [effect, *others]) in (CASTS, CASTS[:1], CASTS[1:])
    assert "[P(sum)] -> [R], after an all-reduce over mesh dimension 0" in effect.detail


@isolated(fake=2)
def test_fixes_that_were_passed_through_are_not_listed():
    before, x = dtensor_fixes.effects(), distribute_tensor(torch.randn(4, 6), make_mesh(2), [Shard(0)])
    (x.requires_grad_() * 2).view(24).sum().full_tensor().backward()
    x.detach().sum(1, dtype=torch.float64).add_(1)
    compiled(lambda a, b: (a.copy_(b), a @ b.t()), dynamic=True)(torch.ones(4, 3), torch.ones(4, 3))
    assert dtensor_fixes.effects() == before


@isolated(fake=2)
def test_an_effect_in_the_backward_pass_has_the_forward_line():
    x = distribute_tensor(torch.randn(4), make_mesh(2), [Shard(0)]).requires_grad_()
    y = x.sin()
    y.grad_fn.register_prehook(lambda grads: note_effect("a-fix", "an op", ""))
    y.sum().backward()
    assert [effect.location for effect in dtensor_fixes.effects() if effect.id == "a-fix"] == [here(-3)]


@isolated()
def test_an_effect_on_autograds_own_thread_has_the_line_that_called_backward():
    threads = []

    class Nested(torch.autograd.Function):
        """Beyond 60 nested backward passes, autograd moves to a thread of its own, as it always does for a GPU."""

        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            threads.append(threading.get_ident())
            if len(set(threads)) == 1:
                with torch.enable_grad():
                    y = Nested.apply(torch.ones((), requires_grad=True))
                # No frame of this file is on the stack when the hook runs on the other thread.
                y.grad_fn.register_prehook(functools.partial(note_effect, "a-fix", len(threads)))
                y.backward()
            return grad

    Nested.apply(torch.ones((), requires_grad=True)).backward()
    assert len(set(threads)) == 2
    assert {effect.location for effect in dtensor_fixes.effects() if effect.id == "a-fix"} == {here(-5)}


@isolated()
def test_a_busy_fix_neither_fills_memory_nor_hides_others():
    for number in range(5000):
        note_effect("busy", number, "")
    note_effect("quiet", "an op", "")
    ids = [effect.id for effect in dtensor_fixes.effects()]
    assert ids.count("busy") == 200 and "quiet" in ids
