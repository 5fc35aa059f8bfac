"""One call of an op, and what its schema says about it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement

from dtensor_fixes.auditing.result import CannotCheck
from dtensor_fixes.sharding.claimed_layout import label_of
from dtensor_fixes.sharding.labels import label_of_placements

# Numbers that choose what an op computes. The others, such as a learning rate, may change at every step.
_DECISIVE_NUMBERS = ("ord", "p", "exponent")


class Redistribution(NamedTuple):
    placements: tuple[Placement, ...]
    # Those that it may cast to on the way.
    dtypes: tuple[torch.dtype, ...]
    # If it is a backward pass, the placements that the forward pass ended in; `placements` are those it began with.
    backward_of: tuple[Placement, ...] | None = None


class Call(NamedTuple):
    op: torch._ops.OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # A redistribution is no op, but on full tensors it should come to the same as a copy. `op` is then that copy.
    redistribution: Redistribution | None = None

    @property
    def name(self) -> str:
        if self.redistribution is None:
            return str(self.op)
        return "redistribute" if self.redistribution.backward_of is None else "redistribute (backward)"

    def run(self) -> Any:
        return self.op(*self.args, **self.kwargs)

    def arguments(self) -> Iterator[tuple[torch.Argument, Any]]:
        for position, argument in enumerate(self.op._schema.arguments):
            if position < len(self.args):
                yield argument, self.args[position]
            elif argument.name in self.kwargs:
                yield argument, self.kwargs[argument.name]

    def argument(self, name: str) -> Any:
        """None if the op has no such argument."""
        defaults = {argument.name: argument.default_value for argument in self.op._schema.arguments}
        return next((value for each, value in self.arguments() if each.name == name), defaults.get(name))

    def tensors(self) -> list[torch.Tensor]:
        return tensors_in([self.args, list(self.kwargs.values())])

    def written(self) -> list[torch.Tensor]:
        if not self.op._schema.is_mutable:
            return []
        return tensors_in([value for each, value in self.arguments() if each.alias_info and each.alias_info.is_write])

    def map(self, function: Callable[[Any], Any]) -> "Call":
        """With `function` applied to each tensor, number or other leaf, in the order of `tensors`."""
        args = _map(function, self.args)
        return self._replace(args=args, kwargs={name: _map(function, value) for name, value in self.kwargs.items()})

    def mesh(self) -> DeviceMesh:
        """The largest among the arguments. Torch lets replicated tensors come from others."""
        dtensors = [each for each in self.tensors() if isinstance(each, DTensor)]
        cut = [each for each in dtensors if not all(placement.is_replicate() for placement in each.placements)]
        mesh = max((each.device_mesh for each in cut or dtensors), key=DeviceMesh.size)
        if any(each.device_mesh != mesh for each in cut):
            raise CannotCheck("its inputs are sharded over different meshes")
        return mesh

    def signature(self, describe: Callable[[torch.Tensor], Any]) -> tuple[Any, ...]:
        """What two calls must share for the check of one to stand for the other."""
        described = [
            _describe(value, describe, each.name in _DECISIVE_NUMBERS or _takes_only_integers(each))
            for each, value in self.arguments()
        ]
        target = self.redistribution and label_of_placements(self.redistribution.placements)
        return self.name, target, *described

    def elements(self, result: Any) -> list[tuple["Call", Any]]:
        """A foreach or fused op as one call for each element of its lists, with its share of `result`."""
        count = len(self.args[0]) if self.args and isinstance(self.args[0], list | tuple) else 0
        if count < 2 or not self.op._schema.name.startswith(("aten::_foreach_", "aten::_fused_")):
            return [(self, result)]
        scalars = self.argument("scalars")

        def share(value: Any, index: int) -> Any:
            is_per_element = isinstance(value, list | tuple) or (value is scalars and value is not None)
            return value[index : index + 1] if is_per_element else value

        return [
            (
                Call(self.op, tuple(share(a, n) for a in self.args), {k: share(v, n) for k, v in self.kwargs.items()}),
                tuple(share(each, n) for each in result) if isinstance(result, tuple) else share(result, n),
            )
            for n in range(count)
        ]


def leaves_in(tree: Any) -> list[Any]:
    return [leaf for item in tree for leaf in leaves_in(item)] if isinstance(tree, list | tuple) else [tree]


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves_in(tree) if isinstance(leaf, torch.Tensor)]


def describe_quickly(tensor: torch.Tensor) -> Any:
    """A spec caches its hash, but that differs from one process to the next."""
    return hash(tensor._spec) if isinstance(tensor, DTensor) else (tensor.shape, tensor.dtype)


def describe_alike_on_all_ranks(tensor: torch.Tensor) -> Any:
    return label_of(tensor), tuple(tensor.shape), tensor.dtype


def _takes_only_integers(argument: torch.Argument) -> bool:
    return "int" in str(argument.type)


def _describe(value: Any, describe: Callable[[torch.Tensor], Any], keep_numbers: bool) -> Any:
    if isinstance(value, torch.Tensor):
        return describe(value)
    if isinstance(value, list | tuple):
        return tuple(_describe(item, describe, keep_numbers) for item in value)
    if isinstance(value, torch.device):
        return value.type
    if value is None or isinstance(value, bool | str | torch.dtype | torch.memory_format | torch.layout):
        return value
    return value if keep_numbers and isinstance(value, int | float) else type(value)


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(_map(function, item) for item in tree)
    return function(tree)
