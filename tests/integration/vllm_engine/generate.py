"""Starts vLLM's engine and generates, once for each run in FOLDER/runs.json. It never imports dtensor_fixes.

    python -m tests.integration.vllm_engine.generate FOLDER

vLLM is imported once, and each run is a fork that has not loaded plugins yet. A spawned engine imports this module
again, which gives it the same platform.
"""

from tests.integration.vllm_engine import cpu  # noqa: F401  isort: skip

import json
import multiprocessing
import os
import sys
from pathlib import Path

from tests.integration.vllm_engine import models, worker  # isort: skip
from tests.integration.vllm_engine import stand_ins  # noqa: F401  isort: skip

import vllm.model_executor.models.registry
from vllm import LLM, SamplingParams
from vllm.lora.request import LoRARequest

# vLLM would inspect the model's class in a new interpreter, which has no platform and takes as long as a run.
vllm.model_executor.models.registry._run_in_subprocess = lambda function: function()

ENGINES = {
    "in_process": {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"},
    "forked": {"VLLM_ENABLE_V1_MULTIPROCESSING": "1", "VLLM_WORKER_MULTIPROC_METHOD": "fork"},
    "spawned": {"VLLM_ENABLE_V1_MULTIPROCESSING": "1", "VLLM_WORKER_MULTIPROC_METHOD": "spawn"},
}


def start_engine(model, backend, **options):
    compilation = {"mode": 3, "backend": backend, "cudagraph_mode": "NONE", "custom_ops": ["none"], "compile_sizes": []}
    return LLM(
        model,
        max_model_len=48,
        max_num_seqs=2,
        max_num_batched_tokens=48,
        kv_cache_memory_bytes=2**26,
        enable_prefix_caching=False,
        kernel_config={"enable_jit_warmup": False},
        compilation_config={**compilation, "pass_config": {"fuse_rope_kvcache_cat_mla": False}},
        **options,
    )


def generate(folder, result_file, model, plugin, engine="in_process", backend="eager"):
    cache = folder / ("patched" if plugin else "stock")
    os.environ.update(ENGINES[engine], VLLM_CACHE_ROOT=str(cache), VLLM_CONFIG_ROOT=str(cache))
    if not plugin:
        os.environ["VLLM_PLUGINS"] = ""
    prompts, options, adapters = ["The capital of France is", "one, two, three,"], {"dtype": "float32"}, None
    if model == "lora":
        models.write_adapter(folder / "adapter")
        options.update(enable_lora=True, max_lora_rank=models.LORA_RANK, dtype="float16")  # as its kernels need
        adapters = [LoRARequest("adapter", 1, str(folder / "adapter")), None]
    if model == "mla":
        options.update(block_size=16)  # the only one that its backend takes
    if model in models.CONFIGS:
        models.write_model(model, folder / model)
        model, prompts = str(folder / model), [{"prompt_token_ids": list(range(5, 25))}] * 2
        if adapters is None:
            prompts[1] = {"prompt_token_ids": [9, 8, 7]}
        options.update(load_format="dummy", skip_tokenizer_init=True)

    llm = start_engine(model, backend, **options)
    llm.collective_rpc("forget_logits")
    sampling = SamplingParams(temperature=0, max_tokens=4, ignore_eos=True)
    # One request at a time: an engine in another process would batch them by when they arrive.
    answers = [
        llm.generate(prompt, sampling, lora_request=adapter)[0].outputs[0]
        for prompt, adapter in zip(prompts, adapters or [None, None])
    ]
    [result] = llm.collective_rpc("report")
    result.update(tokens=[list(answer.token_ids) for answer in answers], texts=[answer.text for answer in answers])
    result.update(host_pid=os.getpid(), host_fixes=worker.fixes_in_this_process())
    result_file.write_text(json.dumps(result))
    llm.llm_engine.engine_core.shutdown()


def main(folder):
    failed = []
    for index, run in enumerate(json.loads((folder / "runs.json").read_text())):
        arguments = folder, folder / f"result_{index}.json"
        process = multiprocessing.get_context("fork").Process(target=generate, args=arguments, kwargs=run)
        process.start()
        process.join()
        if process.exitcode != 0:
            failed.append(run)
    if failed:
        sys.exit(f"these runs failed: {failed}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
