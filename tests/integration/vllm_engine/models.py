"""Small configurations of the models that vLLM serves, to be given random weights."""

import json

import torch
from safetensors.torch import save_file

WIDTH, LAYERS, LORA_RANK = 64, 6, 8
COMMON = {
    "hidden_size": WIDTH,
    "intermediate_size": 2 * WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "vocab_size": 128,
    "max_position_embeddings": 128,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
CONFIGS = {
    "dense": {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3"},
    # vLLM runs this one through Transformers' code.
    "lora": {"architectures": ["LlamaForCausalLM"], "model_type": "llama"},
    # Each layer takes `per_layer_inputs[:, layer, :]`.
    "per_layer_inputs": {
        "architectures": ["Gemma4ForCausalLM"],
        "model_type": "gemma4_text",
        "layer_types": ["full_attention"] * LAYERS,
        "global_head_dim": 32,
        "num_kv_shared_layers": 0,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 128,
    },
    "moe": {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", "num_experts": 4, **EXPERTS},
    "mla": {
        "architectures": ["DeepseekV2ForCausalLM"],
        "model_type": "deepseek_v2",
        "first_k_dense_replace": 1,
        "n_routed_experts": 4,
        "n_shared_experts": 1,
        "n_group": 1,
        "topk_group": 1,
        "q_lora_rank": 16,
        # The backend takes these sizes only.
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 128,
        "qk_rope_head_dim": 64,
        "head_dim": 64,
        "v_head_dim": 128,
        **EXPERTS,
    },
    # Mamba layers between attention layers.
    "hybrid": {
        "architectures": ["GraniteMoeHybridForCausalLM"],
        "model_type": "granitemoehybrid",
        "layer_types": ["mamba", "mamba", "attention"] * (LAYERS // 3),
        "num_local_experts": 0,
        "shared_intermediate_size": WIDTH,
        "mamba_n_heads": 4,
        "mamba_d_head": 32,
        "mamba_d_state": 16,
        "mamba_chunk_size": 16,
    },
}


def write_model(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(COMMON | CONFIGS[name]))


def write_adapter(folder):
    folder.mkdir(parents=True, exist_ok=True)
    targets = ["q_proj", "o_proj"]
    config = {"peft_type": "LORA", "r": LORA_RANK, "lora_alpha": LORA_RANK, "target_modules": targets}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    weights = {}
    for layer in range(LAYERS):
        for target in targets:
            prefix = f"base_model.model.model.layers.{layer}.self_attn.{target}"
            weights[f"{prefix}.lora_A.weight"] = torch.randn(LORA_RANK, WIDTH) / 4
            weights[f"{prefix}.lora_B.weight"] = torch.randn(WIDTH, LORA_RANK) / 4
    save_file(weights, folder / "adapter_model.safetensors")
