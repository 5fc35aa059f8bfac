"""The shorter formats that torch's settings let a float32 product be computed in."""

import torch

# The distance from 1 to the next number, as in `torch.finfo`, which does not know TF32.
EPSILON_OF_MODE = {"tf32": 2.0**-10, "bf16": 2.0**-7}


def matmul_mode(device_type: str) -> str:
    """A key of `EPSILON_OF_MODE`, or else one of torch's words for full precision."""
    backend = torch.backends.cuda if device_type == "cuda" else torch.backends.mkldnn
    return backend.matmul.fp32_precision


def convolution_mode(device_type: str) -> str:
    """On CUDA it is TF32 by default."""
    backend = torch.backends.cudnn if device_type == "cuda" else torch.backends.mkldnn
    return backend.conv.fp32_precision
