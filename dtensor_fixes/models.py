"""Finds the models that a process holds, and names their parameters as the same models on one device would.

An optimizer does not know its model, and a hook on every module would be traced into compiled code. So the models are
looked for among the objects that the garbage collector knows.
"""

import gc
import re
import sys
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from dtensor_fixes.patching.heap import objects_of

# Under these names the module that is wrapped is kept by `torch.compile`, by activation checkpointing, by FSDP1, and
# by the tracer that cuts a model into pipeline stages.
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_export_root", "split_gm")
# Python 3.12 counts a few hundred immortal objects as frozen.
_FROZEN_BY_PYTHON = 1000


class NamedParameter(NamedTuple):
    # The one that an optimizer gets.
    parameter: nn.Parameter
    # The one that the module holds just now, which under FSDP2 may be the gathered copy.
    registered: nn.Parameter
    # A tied weight has several.
    names: list[str]
    # The index of the pipeline stage that runs it, if any.
    stage: int | None


class Models:
    """The outermost modules. They are held weakly, and parameters not at all, which `swap_tensors` would refuse."""

    def __init__(self) -> None:
        self._roots: list[weakref.ref[nn.Module]] = []
        self._stages: weakref.WeakKeyDictionary[nn.Module, int] = weakref.WeakKeyDictionary()

    def holding(self, parameters: Iterable[torch.Tensor]) -> list[tuple[nn.Module, list[NamedParameter]]]:
        """The models that hold any of `parameters`, in the order of these, each with all of its own."""
        positions = {id(parameter): position for position, parameter in enumerate(parameters)}
        found, is_complete = self._known_to_hold(positions)
        if not is_complete:
            self._search()
            found, is_complete = self._known_to_hold(positions)
        if not is_complete and gc.get_freeze_count() > _FROZEN_BY_PYTHON:
            gc.unfreeze()  # Some trainers call `gc.freeze()` once the model is built, which hides it.
            try:
                self._search()
            finally:
                gc.freeze()
            found, _ = self._known_to_hold(positions)
        return found

    def all(self) -> list[nn.Module]:
        self._search()
        return list(self._living_roots())

    def parameters_of(self, model: nn.Module) -> list[NamedParameter]:
        sharded = {}
        for group in fsdp_groups(model):
            for fsdp_param in group.fsdp_params:
                for attribute in ("_unsharded_param", "_sharded_post_forward_param"):
                    sharded[id(getattr(fsdp_param, attribute, None))] = fsdp_param.sharded_param
        found: dict[int, NamedParameter] = {}
        for name, registered, stage in self._walk(model, "", None, ()):
            parameter = sharded.get(id(registered), registered)
            found.setdefault(id(parameter), NamedParameter(parameter, registered, [], stage)).names.append(name)
        return list(found.values())

    def _known_to_hold(self, positions: dict[int, int]) -> tuple[list[tuple[nn.Module, list[NamedParameter]]], bool]:
        remaining, by_first_position = dict(positions), {}
        for model in self._living_roots():
            if not remaining:
                break
            named = self.parameters_of(model)
            held = [remaining.pop(id(entry.parameter)) for entry in named if id(entry.parameter) in remaining]
            if held:
                by_first_position[min(held)] = model, named
        return [by_first_position[position] for position in sorted(by_first_position)], not remaining

    def _living_roots(self) -> Iterator[nn.Module]:
        for reference in self._roots:
            if (model := reference()) is not None:
                yield model

    def _search(self) -> None:
        types = _with_subclasses(nn.Module)
        if pipelining := sys.modules.get("torch.distributed.pipelining.stage"):
            types |= _with_subclasses(pipelining._PipelineStageBase)
        modules = []
        for found in objects_of(types):
            if "_modules" in vars(found):  # Or its constructor has failed, or is still running.
                modules.append(found)
            elif "stage_index" in vars(found):
                self._stages[found.submod] = found.stage_index
        children = {id(child) for module in modules for child in module._modules.values()}
        roots = [module for module in modules if id(module) not in children]
        # A slice of a Sequential numbers its layers anew, so the whole model has the better names.
        roots.sort(
            key=lambda model: (-len({id(found) for _, found, _ in self._walk(model, "", None, ())}), _is_traced(model))
        )
        self._roots = list(map(weakref.ref, roots))

    def _walk(
        self, module: nn.Module, prefix: str, stage: int | None, ancestors: tuple[nn.Module, ...]
    ) -> Iterator[tuple[str, nn.Parameter, int | None]]:
        if self._stages:
            stage = self._stages.get(module, stage)
        for name, parameter in module._parameters.items():
            if parameter is not None:
                yield prefix + name, parameter, stage
        ancestors = (*ancestors, module)
        for name, child in module._modules.items():
            if child is not None and child not in ancestors:
                yield from self._walk(child, prefix if _wraps(module, name) else f"{prefix}{name}.", stage, ancestors)


def fsdp_groups(model: nn.Module) -> list[Any]:
    """FSDP2's groups of parameters."""
    groups: list[Any] = []
    for module in model.modules():
        if hasattr(type(module), "_get_fsdp_state"):
            state = module._get_fsdp_state()
            # Older releases have at most one group for a module.
            groups += state._fsdp_param_groups if hasattr(state, "_fsdp_param_groups") else [state._fsdp_param_group]
    return [group for group in groups if group is not None]


def _with_subclasses(base: type) -> set[type]:
    return {base}.union(*map(_with_subclasses, type.__subclasses__(base)))


def _wraps(module: nn.Module, child_name: str) -> bool:
    if child_name == "module":  # as in DDP, and in the wrappers that other libraries have modelled on it
        return len(module._modules) == 1 and not module._parameters
    is_stage = _is_traced(module) and re.fullmatch(r"submod_(pp_)?\d+", child_name) is not None
    return is_stage or child_name in _WRAPPED


def _is_traced(module: nn.Module) -> bool:
    """As the model is that `pipelining.pipeline` cuts into stages."""
    return isinstance(module, torch.fx.GraphModule)
