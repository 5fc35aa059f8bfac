"""Fine-tunes the model in the folder `model` with Transformers' own parallelism, as a user's script would.

Each argument names a variant, such as `tp-lora` or `fsdp-bfloat16`, which is recorded in `WORLD_SIZE/VARIANT`. Started
without torchrun, every variant trains on one device.
"""

import os
import sys

import peft
import torch
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers.distributed import DistributedConfig

import dtensor_fixes

RANK, WORLD_SIZE = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def train(variant):
    features = variant.split("-")
    degrees = {f"{name}_size": 2 for name in ("fsdp", "tp") if name in features and WORLD_SIZE > 1}
    # FSDP must come after the adapters, or it does not reduce their gradients.
    shards_later = "fsdp_size" in degrees and "lora" in features and "too_late" not in features
    parallelism = DistributedConfig(**degrees) if degrees and not shards_later else None
    model = transformers.AutoModelForCausalLM.from_pretrained("model", distributed_config=parallelism)
    layers = model.model.layers
    if "lora" in features:
        model = peft.PeftModel.from_pretrained(model, "adapter", is_trainable=True)
    if shards_later:
        mesh = init_device_mesh("cpu", (WORLD_SIZE,))
        for module in (*layers, model):
            fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    with dtensor_fixes.record(f"{WORLD_SIZE}/{variant}"):
        for tokens in torch.randint(64, (3, 4, 16), generator=torch.Generator().manual_seed(0)):
            if "fsdp_size" in degrees:
                tokens = tokens.chunk(2)[RANK // degrees.get("tp_size", 1)]
            with torch.autocast("cpu", enabled="bfloat16" in features):
                loss = model(tokens, labels=tokens).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            optimizer.zero_grad()


if __name__ == "__main__":
    for variant in sys.argv[1:]:
        train(variant)
