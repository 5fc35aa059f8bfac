"""Starts the job under torchrun."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

_REPOSITORY = Path(__file__).resolve().parents[2]
_OFFLINE = {"WANDB_MODE": "disabled", "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo"}


def launch(folder: Path, *arguments: str, patched: bool, ranks: int = 4) -> dict[str, Any]:
    """Runs `scripts.titan.job` in `folder`, unedited under `dtensor-fixes run` if `patched`. Returns its results."""
    write_assets(folder / "tests" / "assets")
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    runner = ["-m", "dtensor_fixes", "run"] if patched else []
    command = [sys.executable, *torchrun, f"--nproc-per-node={ranks}", *runner, "-m", "scripts.titan.job", *arguments]
    environment = {**os.environ, **_OFFLINE, "PYTHONPATH": str(_REPOSITORY), "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=folder, env=environment, check=True)
    return json.loads((folder / "results.json").read_text())


def write_assets(assets: Path) -> None:
    """A word-level tokenizer and random text, where torchtitan's debug recipes look for theirs."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    (assets / "tokenizer").mkdir(parents=True)
    (assets / "c4_test").mkdir()
    words = [f"w{number}" for number in range(500)]
    vocabulary = {word: index for index, word in enumerate(["<s>", "</s>", *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token=words[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(assets / "tokenizer" / "tokenizer.json"))
    (assets / "tokenizer" / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    generator = random.Random(0)
    documents = [json.dumps({"text": " ".join(generator.choices(words, k=100))}) for _ in range(400)]
    (assets / "c4_test" / "data.json").write_text("\n".join(documents))
