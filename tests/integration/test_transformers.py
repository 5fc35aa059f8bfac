"""Tiny, randomly initialized models from transformers, cut at attention or audited."""

import pytest
import torch
import torch.nn.functional as F
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)

import dtensor_fixes
from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated, make_mesh
from tests.comparing.jobs import assert_agree
from tests.fx_partition.support import split_and_compile

transformers = pytest.importorskip("transformers", reason="needs transformers")

LAYERS = 2
SIZES = {"vocab_size": 64, "hidden_size": 16, "num_hidden_layers": LAYERS, "num_attention_heads": 4}
DECODER = {"intermediate_size": 32, "num_key_value_heads": 2}
MODELS = {
    "llama": DECODER,
    "mixtral": {**DECODER, "num_local_experts": 4},
    "gpt2": {},
    "bert": {"intermediate_size": 32},
}


@pytest.mark.parametrize("name", MODELS)
@isolated()
def test_a_model_cut_at_attention_gives_the_unsplit_outputs(name):
    config = transformers.AutoConfig.for_model(name, **SIZES, **MODELS[name], use_cache=False)
    model = transformers.AutoModel.from_config(config, attn_implementation="sdpa").eval()
    attention_pieces = []

    def backend(graph, example_inputs):
        stitched, pieces = split_and_compile(graph, [F.scaled_dot_product_attention], "aot_eager")
        attention_pieces.extend(piece for piece in pieces if piece.is_splitting_graph)
        return stitched

    # Before transformers 5, Mixtral loops in Python over the experts that were chosen, which breaks the graph.
    one_graph = name != "mixtral" or int(transformers.__version__.split(".")[0]) >= 5
    split_model = compiled(model, backend=backend, fullgraph=one_graph)
    with torch.no_grad():
        for length in (7, 12):
            tokens = torch.randint(64, (2, length))
            torch._dynamo.maybe_mark_dynamic(tokens, 1)
            assert_same(split_model(tokens).last_hidden_state, model(tokens).last_hidden_state, f"length {length}")
    assert len(attention_pieces) == LAYERS if one_graph else attention_pieces


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, **DECODER, use_cache=False))


def with_fsdp_and_sequence_parallelism(model, mesh, dtype):
    by_position, whole = Shard(1), Replicate()
    layer_plan = {
        "input_layernorm": SequenceParallel(),
        "self_attn": PrepareModuleInput(
            input_kwarg_layouts={"hidden_states": by_position}, desired_input_kwarg_layouts={"hidden_states": whole}
        ),
        "self_attn.[qkv]_proj": ColwiseParallel(),
        "self_attn.o_proj": RowwiseParallel(output_layouts=by_position),
        "post_attention_layernorm": SequenceParallel(),
        "mlp": PrepareModuleInput(input_layouts=by_position, desired_input_layouts=whole),
        "mlp.gate_proj": ColwiseParallel(),
        "mlp.up_proj": ColwiseParallel(),
        "mlp.down_proj": RowwiseParallel(output_layouts=by_position),
    }
    plan = {
        "model.embed_tokens": RowwiseParallel(input_layouts=whole, output_layouts=by_position),
        **{f"model.layers.*.{name}": style for name, style in layer_plan.items()},
        "model.norm": SequenceParallel(),
        "lm_head": ColwiseParallel(input_layouts=by_position, use_local_output=False),
    }
    parallelize_module(model, mesh["tp"], plan)
    for module in [*model.model.layers, model]:
        fully_shard(module, mesh=mesh["dp"], mp_policy=MixedPrecisionPolicy(param_dtype=dtype))
    return model


def train_step(model, optimizer, tokens):
    # The model would size its own mask by this rank's part of the sequence.
    mask, positions = torch.ones(1, 1, 8, 8, dtype=torch.bool).tril(), torch.arange(8)[None]
    logits = model(tokens, attention_mask=mask, position_ids=positions).logits
    with loss_parallel():
        F.cross_entropy(logits.flatten(0, 1), tokens.flatten()).backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@isolated(gloo=4)
def test_the_audit_finds_nothing_in_llama_under_fsdp_and_sequence_parallelism(dtype):
    mesh = make_mesh(2, 2, names=("dp", "tp"))
    model = with_fsdp_and_sequence_parallelism(llama(), mesh, dtype)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    with dtensor_fixes.audit() as result:
        train_step(model, optimizer, torch.randint(64, (2, 2, 8))[mesh.get_local_rank("dp")])
    assert result.checked > 100 and not result.findings and not result.not_checked, str(result)


def record_training(folder, model, share=slice(None), same_init=True):
    optimizer = torch.optim.AdamW(model.parameters())
    with dtensor_fixes.record(folder, same_init=same_init):
        for tokens in torch.randint(64, (3, 4, 8), generator=torch.Generator().manual_seed(0)):
            train_step(model, optimizer, tokens[share])


@isolated()
def _record_llama_on_one_device(folder, dtype, same_init):
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16, cache_enabled=False):
        record_training(folder, llama(), same_init=same_init)


@isolated(gloo=4)
def _record_llama_on_a_mesh(folder, dtype, same_init):
    mesh = make_mesh(2, 2, names=("dp", "tp"))
    start = 2 * mesh.get_local_rank("dp")
    model = with_fsdp_and_sequence_parallelism(llama(), mesh, dtype)
    record_training(folder, model, slice(start, start + 2), same_init)


@pytest.mark.parametrize("same_init", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_llama_on_a_mesh_agrees_with_one_device(tmp_path, dtype, same_init):
    _record_llama_on_one_device(tmp_path / "one", dtype, same_init)
    _record_llama_on_a_mesh(tmp_path / "mesh", dtype, same_init)
    assert_agree(tmp_path / "one", tmp_path / "mesh", parameters=21)
