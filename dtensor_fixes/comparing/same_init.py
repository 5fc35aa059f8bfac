"""Overwrites a model's parameters before its first forward pass, with values that do not depend on the sharding."""

import contextlib
import math
import sys
import warnings
import weakref
import zlib

import torch
from torch import nn

from dtensor_fixes.comparing.hooks import calling_before, eager_only, unobserved
from dtensor_fixes.comparing.indices import flat_indices, uniform
from dtensor_fixes.models import Models, fsdp_groups
from dtensor_fixes.patching.import_hook import ImportHook
from dtensor_fixes.patching.log import warn_once_per_job

_EVAL_FRAME = "torch._dynamo.eval_frame"
_TILE = 2**18


class SameInit:
    """A module is filled once, when it or another part of its model is first called."""

    def __init__(self, models: Models) -> None:
        self._models = models
        self._seen: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._has_filled = self._is_watching_dynamo = False
        self._hooks = contextlib.ExitStack()
        self._import_hook = ImportHook({_EVAL_FRAME}, self._watch_dynamo)

    def start(self) -> None:
        # Torch warns that such a hook runs twice for a compiled module, which does this one no harm.
        warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global hooks")
        self._hooks.enter_context(nn.modules.module.register_module_forward_pre_hook(eager_only(self._before_forward)))
        self._import_hook.install()
        self._hooks.callback(sys.meta_path.remove, self._import_hook)
        self._watch_dynamo()

    def stop(self) -> None:
        self._hooks.close()

    def has_seen(self, model: nn.Module) -> bool:
        return any(module in self._seen for module in model.modules())

    def _watch_dynamo(self) -> None:
        if not self._is_watching_dynamo and self._import_hook.has_run(_EVAL_FRAME):
            self._is_watching_dynamo = True
            eval_frame = sys.modules[_EVAL_FRAME]
            self._hooks.enter_context(calling_before(eval_frame, "_callback_from_stance", self._before_compiled))

    def _before_forward(self, module: nn.Module, args: object) -> None:
        if module in self._seen or torch.compiler.is_compiling():
            return
        parameters = list(module.parameters())
        if not parameters:
            self._seen.add(module)
        elif _have_values(parameters):
            for model, _ in self._models.holding(parameters):
                self._fill(model)
            self._seen.add(module)

    def _before_compiled(self, callback: object) -> None:
        """No hook runs inside a compiled function, and nothing tells which models it will call, so all are filled."""
        if callback is None or torch.compiler.is_compiling():
            return
        if not self._has_filled:
            for model in self._models.all():
                if _have_values(list(model.parameters())):
                    self._fill(model)
        if self._has_filled:
            self.stop()  # Dynamo would guard on the hook, and compile again once it has gone.

    def _fill(self, model: nn.Module) -> None:
        # Not at the top: importing DTensor takes a second, which a process that runs no model is spared.
        from dtensor_fixes.comparing.shards import CannotRecord

        for group in fsdp_groups(model):
            group.wait_for_unshard()  # An all-gather under way would deliver the old values.
        # Such a module may be in the middle of a forward pass, as when it is given a new child there.
        done = {
            id(parameter) for module in model.modules() if module in self._seen for parameter in module.parameters()
        }
        for named in self._models.parameters_of(model):
            if id(named.registered) in done:
                continue
            try:
                with unobserved():
                    fill(named.parameter, named.names[0])
                    if named.registered is not named.parameter:
                        fill(named.registered, named.names[0])
            except CannotRecord as reason:
                warn_once_per_job(f"--same-init leaves {named.names[0]} as it is: {reason}")
        self._seen.update(model.modules())
        self._has_filled = True


def fill(parameter: torch.Tensor, name: str) -> None:
    """Integers, such as the codes of a quantized weight, are left alone."""
    from dtensor_fixes.comparing.shards import CannotRecord, is_outside_mesh, shard_of, tiles

    if is_outside_mesh(parameter) or not (parameter.is_floating_point() or parameter.is_complex()):
        return
    shard = shard_of(parameter)
    if shard.is_partial or shard.local.is_sparse:
        raise CannotRecord("it is sparse, or a reduction is pending on it")
    seed = zlib.crc32(f"{name} {shard.shape}".encode())
    centre, spread = _distribution(name, tuple(parameter.shape))
    for tile in tiles(shard.boxes, _TILE):
        indices = flat_indices(shard.shape, tile.offsets, tile.shape, shard.local.device)
        shard.part(tile).copy_(uniform(indices, seed).mul_(spread).add_(centre))


def _distribution(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    """The centre and the half-width. Nothing starts at zero, where it would keep the gradient from other layers."""
    if len(shape) > 1:
        return 0.0, 1 / math.sqrt(max(math.prod(shape[1:]), 1))  # as in nn.Linear
    if "bias" in name.rpartition(".")[2]:
        return 0.0, 0.1
    return 1.0, 0.1  # Most other vectors are the gain of a norm.


def _have_values(parameters: list[nn.Parameter]) -> bool:
    """A pass on the meta device only finds shapes, and the real one is still to come."""
    return any(not parameter.is_meta for parameter in parameters)
