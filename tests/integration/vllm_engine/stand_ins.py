"""Replaces the compiled kernels that the wheel lacks on a CPU. All lie inside custom ops, so the graphs stay a GPU's.

Experts, latent attention and Mamba's mixer get invented arithmetic, which a wrong input changes as it would theirs.
"""

import torch
import vllm.model_executor.layers.mamba.mamba_mixer2  # noqa: F401  defines its op
from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method import UnquantizedFusedMoEMethod
from vllm.v1.attention.backends.mla.cpu_mla import CPUMLAImpl


def do_nothing(*args, **kwargs):
    pass


def fill_from(output, *inputs):
    """Makes each token's row of `output` depend on all of `inputs` for that token and for those before it."""
    totals = torch.cat([tensor.flatten(1) for tensor in inputs], dim=1).cos().mean(1).cumsum(0)
    frequencies = torch.linspace(1, 9, output[0].numel())
    output.copy_(torch.outer(totals, frequencies).cos().view_as(output))


def latent_attention(q, kv_c_normed, k_pe, output, *unused, **unused_options):
    fill_from(output, q, kv_c_normed, k_pe)


def mamba_mixer(projected_states, output, layer_name):
    fill_from(output, projected_states)


def run_experts(self, hidden_states, router_logits, shared_experts_input, input_ids=None):
    routed = hidden_states.flip(-1).sin()
    return routed if self._shared_experts is None else (shared_experts_input.cos(), routed)


def op_for_experts(self):
    """On a CPU, vLLM would trace into the experts."""
    return torch.ops.vllm.moe_forward if self._shared_experts is None else torch.ops.vllm.moe_forward_shared


LIBRARY = torch.library.Library("vllm", "IMPL")
LIBRARY.impl("unified_mla_attention_with_output", latent_attention, "CPU", allow_override=True)
LIBRARY.impl("mamba_mixer2", mamba_mixer, "CPU", allow_override=True)
MoERunner._forward_impl = run_experts
MoERunner._select_forward = op_for_experts
UnquantizedFusedMoEMethod.process_weights_after_loading = do_nothing
CPUMLAImpl.do_kv_cache_update = do_nothing
FixFunctionalizationPass.__call__ = do_nothing  # It looks up kernels for CUDA.
# The worker calls the first. Layers look up the others, and then run their native code.
for kernel in ("init_cpu_memory_env", "gelu_and_mul", "gelu_tanh_and_mul", "gelu_new"):
    setattr(torch.ops._C, kernel, do_nothing)
