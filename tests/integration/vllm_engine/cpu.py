"""A platform on which vLLM's wheel for CUDA runs on a CPU, with piecewise compilation. Import it before vLLM."""

import os

# The model runner's Triton kernels are interpreted. With no device visible, vLLM keeps Triton though it has no driver.
os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="", VLLM_DISABLE_SHARED_EXPERTS_STREAM="1")
os.environ.update(VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo")

import torch
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform


class CpuLikeAGpu(CpuPlatform):
    inference_mode = staticmethod(torch.inference_mode)

    @classmethod
    def check_and_update_config(cls, vllm_config):
        """In place of the stock method, which would turn piecewise compilation off."""
        vllm_config.parallel_config.worker_cls = f"{__package__}.worker.RecordingWorker"
        vllm_config.scheduler_config.async_scheduling = False

    @classmethod
    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, num_heads=None):
        if attn_selector_config.use_mla:
            return CpuPlatform.get_attn_backend_cls(selected_backend, attn_selector_config, num_heads)
        return f"{__package__}.attention.PlainBackend"

    @classmethod
    def get_punica_wrapper(cls):
        """The one that leaves LoRA in the graph as two custom ops."""
        return "vllm.lora.punica_wrapper.punica_gpu.PunicaWrapperGPU"

    @classmethod
    def import_kernels(cls):
        """The wheel has none for a CPU."""

    @classmethod
    def register_triton_kernel_overrides(cls):
        """These would call the same missing kernels."""


vllm.platforms.current_platform = CpuLikeAGpu()
