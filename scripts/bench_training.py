"""Host time of whole eager training steps, patched over stock: `python -m scripts.bench_training transformers`.

The models are tiny and the process group is fake, so nearly all the time is the host's. The two sides run in fresh
forks, at the same time and on the same core. A figure is the median of the turns' ratios of CPU time.
"""

import argparse
import contextlib
import gc
import logging
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch._dynamo
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

import dtensor_fixes
from scripts.ratios import describe_ratio
from scripts.titan import job as titan
from scripts.titan.launch import write_assets

STEPS = 21
RANKS = 4
FORK = multiprocessing.get_context("fork")
BOTH_READY = FORK.Barrier(2)
# Builds a model in the working directory, and returns what trains it. That calls its argument after each step.
Stack = Callable[[], Callable[[Callable[[], None]], None]]


def llama_under_transformers() -> Callable[[Callable[[], None]], None]:
    """Eight layers with Transformers' own tensor parallelism."""
    import transformers
    from transformers.distributed import DistributedConfig

    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 8}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=RANKS, use_cache=False)
    transformers.LlamaForCausalLM(config).save_pretrained("model")
    parallelism = DistributedConfig(tp_size=RANKS)
    model = transformers.AutoModelForCausalLM.from_pretrained("model", distributed_config=parallelism)
    # Stock refuses a foreach op over this model's plain parameters and DTensors.
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    tokens = torch.randint(64, (2, 16))

    def train(after_step: Callable[[], None]) -> None:
        for _ in range(STEPS):
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            after_step()

    return train


def llama_under_torchtitan() -> Callable[[Callable[[], None]], None]:
    """Two layers of the debug model, dp 2 x tp 2."""
    write_assets(Path("tests/assets"))
    titan.import_torchtitan_for_cpu()
    trainer = titan.build(titan.make_config("llama3", steps=STEPS), lambda step, loss: None)

    def train(after_step: Callable[[], None]) -> None:
        trainer.metrics_processor.log = lambda *args, **kwargs: after_step()
        trainer.train()

    return train


STACKS: dict[str, Stack] = {"transformers": llama_under_transformers, "torchtitan": llama_under_torchtitan}


def cpu_seconds(stack: str, patched: bool) -> tuple[float, float]:
    """Of the first step, and of an average later one."""
    if not patched:
        dtensor_fixes.revert()
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE=str(RANKS), HF_HUB_OFFLINE="1", WANDB_MODE="disabled")
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=RANKS)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as leaving:
        leaving.callback(os.chdir, os.getcwd())
        os.chdir(folder)
        train = STACKS[stack]()
        gc.collect()
        gc.freeze()
        BOTH_READY.wait(timeout=300)
        clock = [time.process_time()]
        train(lambda: clock.append(time.process_time()))
    return clock[1] - clock[0], (clock[-1] - clock[1]) / (STEPS - 1)


def turn(stack: str) -> list[tuple[float, float]]:
    with ProcessPoolExecutor(2, FORK) as forks:
        return list(forks.map(cpu_seconds, [stack, stack], [False, True]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stack", choices=STACKS, help="it must be installed")
    parser.add_argument("--turns", type=int, default=3, help="default: %(default)s")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    turns = [turn(options.stack) for _ in range(options.turns)]
    for index, label in enumerate(("first step", "warm step")):
        pairs = [(stock[index], patched[index]) for stock, patched in turns]
        print(f"{label}: {describe_ratio(pairs)}")


if __name__ == "__main__":
    main()
