"""Runs a function as a piecewise-compiled vLLM model on a CPU.

vLLM's wheel has no CPU kernels, so nothing generates text and CUDA graphs stay off. Capture, splitting, compiling
each piece, caching and dispatch are vLLM's own. Call `serve` only in an isolated process.
"""

import importlib
import os
from unittest import mock

import torch
import vllm.envs
import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

from dtensor_fixes.reproducers.harness import assert_same
from tests.fx_partition.support import CUTS


class PiecewiseCpu(CpuPlatform):
    @classmethod
    def check_and_update_config(cls, vllm_config):
        """The stock CPU platform would turn piecewise compilation off."""


# The modules below bind the platform when they are imported.
vllm.platforms.current_platform = PiecewiseCpu()

from vllm.compilation.decorators import support_torch_compile  # noqa: E402
from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass  # noqa: E402
from vllm.config import CompilationConfig, VllmConfig, set_current_vllm_config  # noqa: E402
from vllm.forward_context import set_forward_context  # noqa: E402


@support_torch_compile(dynamic_arg_dims={"x": 0})
class Model(torch.nn.Module):
    def __init__(self, *, vllm_config, prefix="", function):
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor):
        return self.function(x)


def make_config(**options):
    defaults = {"custom_ops": ["none"], "cudagraph_mode": "NONE", "splitting_ops": list(CUTS), "compile_sizes": []}
    return VllmConfig(optimization_level=0, compilation_config=CompilationConfig(mode=3, **defaults | options))


def warm_up():
    """Do once, before the tests fork, what would otherwise take each of them several seconds."""
    for module in ("vllm.compilation.piecewise_backend", "torch._inductor.compile_fx"):
        importlib.import_module(module)
    make_config()
    vllm.envs.compile_factors()  # digests this project's source, so an edit during the run cannot change the key
    torch._inductor.codecache.torch_key()
    torch._inductor.cpu_vec_isa.pick_vec_isa()


def serve(function, root, tokens=(6, 3), **options):
    """Compare the compiled function with the eager one at each token count. vLLM keeps its files under `root`."""
    os.environ.update(VLLM_CACHE_ROOT=str(root), VLLM_CONFIG_ROOT=str(root))
    # pytest listens to torch's trace log, and vLLM 0.17 then tries to log a model config that is not there.
    torch._logging._internal.trace_log.handlers.clear()
    config = make_config(**options)
    # That pass looks up kernels that exist only with CUDA.
    with set_current_vllm_config(config), mock.patch.object(FixFunctionalizationPass, "__call__", lambda *_: None):
        model = Model(vllm_config=config, function=function)
        for count in tokens:
            x = torch.randn(count, 8)
            with torch.inference_mode(), set_forward_context(None, config):
                got = model(x)
            assert_same(got, function(x), f"{count} tokens")
