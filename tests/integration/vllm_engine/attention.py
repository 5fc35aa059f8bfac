"""Causal attention in plain torch, so that a real model says what it should."""

import collections

import torch
from vllm.v1.attention.backend import AttentionMetadataBuilder
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend, CPUAttentionBackendImpl

# Each token's key and value, by the address of vLLM's cache and by the token's slot in it.
STORED = collections.defaultdict(dict)


class PlainAttention(CPUAttentionBackendImpl):
    def do_kv_cache_update(self, layer, key, value, kv_cache, slot_mapping):
        STORED[kv_cache.data_ptr()].update(zip(slot_mapping.tolist(), torch.stack([key, value], dim=1)))

    def forward(self, layer, query, key, value, kv_cache, attn_metadata, output, **unused):
        output.zero_()
        if attn_metadata is None:  # a run to measure memory
            return output
        stored, block_size = STORED[kv_cache.data_ptr()], kv_cache.shape[2]
        bounds = attn_metadata.query_start_loc.tolist()
        for request in range(attn_metadata.num_reqs):
            blocks = attn_metadata.block_table_tensor[request].tolist()
            length = int(attn_metadata.seq_lens[request])
            slots = [blocks[token // block_size] * block_size + token % block_size for token in range(length)]
            if not all(slot in stored for slot in slots):  # a run to warm up
                continue
            history = torch.stack([stored[slot] for slot in slots]).repeat_interleave(self.num_queries_per_kv, dim=2)
            for row in range(bounds[request], bounds[request + 1]):
                keys, values = history[: length - (bounds[request + 1] - 1 - row)].unbind(1)
                weights = (torch.einsum("hd,thd->th", query[row], keys) * self.scale).softmax(0)
                output[row] = torch.einsum("th,thd->hd", weights, values)
        return output


class CommonMetadata(AttentionMetadataBuilder):
    def __init__(self, *args, **kwargs):
        """The base class has the code, but marks it abstract."""
        super().__init__(*args, **kwargs)

    def build(self, common_prefix_len, common_attn_metadata, fast_build=False):
        return common_attn_metadata


class PlainBackend(CPUAttentionBackend):
    @staticmethod
    def get_impl_cls():
        return PlainAttention

    @staticmethod
    def get_builder_cls():
        return CommonMetadata
