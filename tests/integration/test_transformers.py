"""Tiny, randomly initialized models from transformers, cut at attention."""

import pytest
import torch
import torch.nn.functional as F

from dtensor_fixes.reproducers.harness import assert_same, compiled, isolated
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
