"""Puts a reproducer's tensors on a device."""

import os

import torch

from dtensor_fixes.reproducers import harness


def skip_if_unsuited(needs: harness.Needs, device: str) -> None:
    if device != "cpu" and needs.cpu_only:
        raise harness.NotApplicable(f"needs a CPU: {needs.cpu_only}")


def use_device(device: str, index: int = 0) -> None:
    """For the calling thread. A CPU is made the default too, so that the tests take the steps that a GPU takes.

    Dynamo may ignore the default device, so a factory in compiled code has to name its own.
    """
    harness.DEVICE = device
    if device == "cuda":
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # TF32 rounds by more than `assert_same` allows.
        torch.cuda.set_device(index)
        torch.cuda.init()  # Or a mesh would choose a GPU of its own.
    torch.set_default_device(device)
