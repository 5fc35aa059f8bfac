"""One rank of the job. It runs the scenarios that its arguments name, and rank 0 writes results.json."""

import contextlib
import functools
import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor.debug import _clear_sharding_prop_cache

from scripts.titan.cpu import import_torchtitan_for_cpu

SEQUENCE_LENGTH = 16


def make_config(model: str, steps: int = 2, is_compiled: bool = False) -> Any:
    from torchtitan.config import ParallelismConfig

    # On two ranks there is FSDP alone, which reads the same data.
    tensor_parallel_degree = dist.get_world_size() // 2
    degrees = {
        "data_parallel_shard_degree": 2,
        "tensor_parallel_degree": tensor_parallel_degree,
        "expert_parallel_degree": tensor_parallel_degree if model == "deepseek_v3" else 1,
    }
    recipe = getattr(importlib.import_module(f"torchtitan_recipes.tests.models.{model}"), f"{model}_debugmodel")
    config = recipe(seq_len=SEQUENCE_LENGTH, attn_backend="flex", parallelism=ParallelismConfig(**degrees))
    config.model.layers = config.model.layers[:2]
    # Llama's defaults, which the debug recipe may have switched off. They go through Inductor.
    config.model.local_compile_regions = ["loss", "fused_binary_activation", "rope"] if is_compiled else []
    config.training.num_tokens_per_microbatch_per_dp_rank = 2 * SEQUENCE_LENGTH
    config.training.steps, config.training.disable_cuda_graphs = steps, True
    config.metrics.log_freq, config.debug.seed = 1, 0
    return config


def build(config: Any, after_step: Callable[[int, float], object]) -> Any:
    _clear_sharding_prop_cache()  # It would hand back an earlier trainer's equal mesh, which FSDP refuses.
    trainer = config.build()
    trainer.metrics_processor.log = lambda step, loss, *args, **kwargs: after_step(step, float(loss))
    for layer in trainer.engine.model_parts[0].modules():
        if hasattr(layer, "set_force_sum_reduction_for_comms"):
            layer.set_force_sum_reduction_for_comms(True)  # gloo cannot scale while it reduces.
    return trainer


def losses(model: str, is_compiled: bool = False) -> list[float]:
    found: list[float] = []
    build(make_config(model, is_compiled=is_compiled), lambda step, loss: found.append(loss)).train()
    return found


def audited(model: str, dtype: str) -> dict[str, object]:
    import dtensor_fixes

    config = make_config(model)
    config.training.mixed_precision_param = dtype
    with dtensor_fixes.audit() as result:
        build(config, lambda step, loss: None).train()
    return {"checked": result.checked, "findings": list(map(str, result.findings)), "summary": str(result)}


def recorded(model: str, dtype: str) -> None:
    """Into the folder `MODEL_DTYPE`."""
    import dtensor_fixes

    config = make_config(model, steps=3)
    config.training.mixed_precision_param = dtype
    with dtensor_fixes.record(f"{model}_{dtype}", same_init=True):
        build(config, lambda step, loss: None).train()


def audit_seconds(blocks: int = 8, block_length: int = 4) -> dict[str, list[float]]:
    """Alternates plain and audited blocks within one training run. Each audit is new, so its first step checks all."""
    import dtensor_fixes

    seconds: dict[str, list[float]] = {"plain": [], "first": [], "later": []}
    audit, started = contextlib.ExitStack(), 0.0

    def after_step(step: int, loss: float) -> None:
        nonlocal started
        block, position = divmod(step - 1, block_length)
        if step > 1:
            seconds[("later" if position else "first") if block % 2 else "plain"].append(time.perf_counter() - started)
        if position == block_length - 1:
            audit.close() if block % 2 else audit.enter_context(dtensor_fixes.audit())
        started = time.perf_counter()

    build(make_config("llama3", steps=blocks * block_length), after_step).train()
    return seconds


def applied_fixes() -> list[str]:
    """Imports the package if nothing has yet, which is then after torchtitan."""
    import dtensor_fixes

    dtensor_fixes.verify_ranks()
    return [status.id for status in dtensor_fixes.status() if status.state == "applied"]


SCENARIOS: dict[str, Callable[[], object]] = {
    "llama3": lambda: losses("llama3"),
    "deepseek_v3": lambda: losses("deepseek_v3"),
    "llama3_compiled": lambda: losses("llama3", is_compiled=True),
    "graphs": lambda: torch._dynamo.utils.counters["stats"]["unique_graphs"],
    "applied_fixes": applied_fixes,
    "audit_seconds": audit_seconds,
    **{
        f"{name}_{model}_{dtype}": functools.partial(scenario, model, dtype)
        for name, scenario in (("audit", audited), ("record", recorded))
        for model in ("llama3", "deepseek_v3")
        for dtype in ("float32", "bfloat16")
    },
}


def main() -> None:
    import_torchtitan_for_cpu()
    dist.init_process_group("gloo")
    results = {"started_patched": "dtensor_fixes" in sys.modules} | {name: SCENARIOS[name]() for name in sys.argv[1:]}
    if dist.get_rank() == 0:
        Path("results.json").write_text(json.dumps(results))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
