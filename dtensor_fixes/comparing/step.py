"""One call of an optimizer's `step()`, from the sketches made before it to the chunk in the rank's file."""

import math
from collections.abc import Sequence

import torch

from dtensor_fixes.comparing.folder import BYTES_PER_ENTRY, SKETCH_SIDE, Chunk, Entry, Split, Writer
from dtensor_fixes.comparing.shards import CannotRecord, is_outside_mesh, shard_of
from dtensor_fixes.comparing.sketch import sketch, sketch_with_gradient
from dtensor_fixes.patching.log import current_rank


class Step:
    def __init__(
        self, chunk: Chunk, parameters: Sequence[tuple[torch.Tensor, Entry]], gradient_scale: torch.Tensor | None
    ) -> None:
        """Sketches the parameters and their gradients as they are now."""
        self.number = chunk.step
        self._chunk, self._gradient_scale = chunk, gradient_scale
        self._whole = Split(current_rank(), 1)
        self._splits: dict[Split, int] = {}
        self._parameters: list[torch.Tensor] = []
        self._entries: list[Entry] = []
        self._before: list[torch.Tensor] = []
        for parameter, entry in parameters:
            if not is_outside_mesh(parameter):
                entry, sketches = self._sketch(parameter, entry)
                self._parameters.append(parameter)
                self._entries.append(entry)
                self._before.append(sketches)

    def finish(self, writer: Writer) -> None:
        sketches_after = list(self._before)
        for position, (parameter, entry) in enumerate(zip(self._parameters, self._entries)):
            if entry.is_optimized and not entry.problem:
                entry_after, sketches_after[position] = self._sketch(parameter, entry)
                self._entries[position] = entry._replace(problem=entry_after.problem)

        data = bytearray(BYTES_PER_ENTRY * len(self._entries))
        if data:
            aspects = self._aspects(_stack_on_cpu(self._before), _stack_on_cpu(sketches_after))
            torch.frombuffer(data, dtype=torch.float32).copy_(aspects.flatten())
        writer.append(self._chunk._replace(splits=list(self._splits)), self._entries, data)

    def _sketch(self, parameter: torch.Tensor, entry: Entry) -> tuple[Entry, torch.Tensor]:
        """Of the value, the gradient and their product. A gradient that is missing counts as zero."""
        try:
            value = gradient = shard_of(parameter)
            if parameter.grad is None:
                of_value = sketch(value)
                sketches = torch.cat([of_value[None], of_value.new_zeros(2, SKETCH_SIDE, SKETCH_SIDE)])
            else:
                gradient = shard_of(parameter.grad)
                sketches = sketch_with_gradient(value, gradient)
        except CannotRecord as reason:
            nothing = torch.zeros(3, SKETCH_SIDE, SKETCH_SIDE, dtype=torch.float64, device="cpu")
            return entry._replace(problem=str(reason)), nothing
        value_split = self._splits.setdefault(value.split or self._whole, len(self._splits))
        gradient_split = self._splits.setdefault(gradient.split or self._whole, len(self._splits))
        return entry._replace(value_split=value_split, gradient_split=gradient_split), sketches

    def _aspects(self, before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
        value, gradient, product = before.unbind(1)
        value_after, gradient_after, product_after = after.unbind(1)
        weighted_update = product_after - product
        # Some optimizers use the gradient as scratch space, and then the two products have different weights.
        weighted_update[(gradient_after != gradient).flatten(1).any(1)] = math.nan
        if self._gradient_scale is not None:
            gradient = gradient / self._gradient_scale.item()
            weighted_update /= self._gradient_scale.item()
        return torch.stack([value, value_after - value, gradient, weighted_update], 1)


def _stack_on_cpu(sketches: list[torch.Tensor]) -> torch.Tensor:
    """With one read of the device, unless the parameters are on several."""
    return torch.stack([tensor.to(sketches[0].device) for tensor in sketches]).cpu()
