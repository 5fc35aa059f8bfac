from collections.abc import Sequence

import torch

from dtensor_fixes.patching.effects import note_effect


def if_versioned(original: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return _with_version_counter([original])


def those_versioned(original: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    return _with_version_counter(original)


def _with_version_counter(tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    # Dynamo cannot trace is_inference().
    if torch.compiler.is_compiling():
        return tuple(tensors)
    versioned = tuple(tensor for tensor in tensors if not tensor.is_inference())
    if len(versioned) < len(tensors):
        note_effect("inference-versions", "forward", "an inference tensor is not asked for its version")
    return versioned
