"""Transformers' own TP and FSDP2, with and without LoRA, under torchrun against one device."""

import pytest

from dtensor_fixes.reproducers.harness import isolated
from tests.comparing.jobs import compare, compare_text, first_difference
from tests.programs import REPOSITORY, run

transformers = pytest.importorskip("transformers", minversion="5.27", reason="needs transformers")
peft = pytest.importorskip("peft", reason="needs peft")

JOB = REPOSITORY / "tests/integration/transformers_job.py"
RIGHT = {"tp": 2, "tp-bfloat16": 2, "tp-lora": 2, "fsdp": 2, "fsdp-bfloat16": 2, "fsdp-lora": 2, "fsdp-tp": 4}
RANKS = {**RIGHT, "fsdp-lora-too_late": 2}


@isolated()
def _save_model_and_adapter(folder):
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, use_cache=False)
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(folder / "model")
    adapter = peft.LoraConfig(r=4, target_modules=["q_proj", "o_proj"], init_lora_weights=False)
    peft.get_peft_model(model, adapter).save_pretrained(folder / "adapter")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transformers")
    _save_model_and_adapter(folder)
    options = {"cwd": folder, "HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    run(JOB, *RANKS, DTENSOR_FIXES_DISABLE="all", **options)
    for ranks in sorted(set(RANKS.values())):
        torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"
        run(*torchrun, JOB, *(variant for variant in RANKS if RANKS[variant] == ranks), **options)
    return folder


@pytest.mark.parametrize("variant", RIGHT)
def test_a_mesh_agrees_with_one_device(folder, variant):
    runs = folder / "1" / variant, folder / str(RANKS[variant]) / variant
    status, report = compare(*runs)
    assert (status, report["steps"], report["not_compared"]) == (0, [1, 2, 3], []), compare_text(*runs)[1]


def test_adapters_that_are_added_after_fsdp_are_caught(folder):
    step, kind, name = first_difference(folder / "1/fsdp-lora-too_late", folder / "2/fsdp-lora-too_late")
    assert (step, kind) == (1, "replicas") and "lora_" in name
