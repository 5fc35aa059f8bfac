"""The calls that both lanes make: each op as its composite calls it, with inputs in several layouts.

The sizes are for three ranks, which share out 6 evenly, 5 unevenly and 4 with nothing left for the last. On the 2x2
mesh, 3 is uneven and 5, cut twice, leaves shards of 2, 1, 1 and 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.distributed.tensor import Partial, Replicate, Shard

aten = torch.ops.aten
R, P, S0, S1, S2, S3 = Replicate(), Partial(), Shard(0), Shard(1), Shard(2), Shard(3)
LENGTH, WIDTH = 6, 8


class Call(NamedTuple):
    name: str
    function: Callable
    inputs: list  # whole tensors; those that require a gradient get one
    placements: list  # for each input, a placement or one for each mesh dimension
    # The placements of a result that takes no collective, as on stock. None if the call has to communicate.
    stays: object = None
    # Those of the result's gradient, if not the result's own.
    gradient: object = None

    @property
    def mesh_ndim(self):
        return len(on_each_mesh_dim(self.placements[0]))

    def __str__(self):
        return f"{self.name} of {[tuple(tensor.shape) for tensor in self.inputs]} as {self.placements}"


def on_each_mesh_dim(placements):
    return placements if isinstance(placements, tuple) else (placements,)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


# Attention


def flash(query, key, value, p=0.0):
    return aten._scaled_dot_product_flash_attention(query, key, value, p, True, scale=0.3)[0]


def efficient(query, key, value, bias=None, p=0.0):
    if bias is not None:
        bias = bias[..., : key.size(2)].expand(*query.shape[:-1], key.size(2))
    return aten._scaled_dot_product_efficient_attention(query, key, value, bias, True, p)[0]


def cudnn(query, key, value, bias=None, p=0.0):
    return aten._scaled_dot_product_cudnn_attention(query, key, value, bias, True, p)[0]


def in_a_layer(attend):
    """Heads lie inside the sequence in memory, and a view merges them again."""

    def layer(*projections):
        query, key, value = (tensor.transpose(1, 2) for tensor in projections)
        return attend(query, key, value).transpose(1, 2).contiguous().view(query.size(0), -1)

    return layer


def qkv(batch, heads, kv_heads=None):
    return [leaf(batch, count, LENGTH, WIDTH) for count in (heads, kv_heads or heads, kv_heads or heads)]


def attention_calls():
    for attend in (flash, efficient, cudnn):
        name = attend.__name__
        for size in (6, 5):
            yield Call(name, attend, qkv(2, size), [S1] * 3, stays=S1)
            yield Call(name, attend, qkv(size, 2), [S0] * 3, stays=S0)
        yield Call(name, attend, qkv(2, 4), [S1] * 3)
        yield Call(name, attend, qkv(4, 2), [S0] * 3)
        yield Call(name, attend, qkv(2, 6), [S2] * 3)
        yield Call(name, attend, qkv(3, 6), [P, S3, R], gradient=S0)
        yield Call(name, attend, qkv(3, 3), [(S0, S1)] * 3, stays=(S0, S1))
    for attend in (flash, cudnn):
        name = f"grouped {attend.__name__}"
        yield Call(name, attend, qkv(1, 12, 6), [S1] * 3, stays=S1)
        yield Call(name, attend, qkv(1, 10, 5), [S1] * 3, stays=S1)  # 4, 4 and 2 queries for 2, 2 and 1 keys
        for heads, kv_heads in [(30, 5), (12, 4), (6, 1)]:
            yield Call(name, attend, qkv(1, heads, kv_heads), [S1] * 3, gradient=S1)
        yield Call(name, attend, qkv(1, 30, 5), [S1, R, R])
        yield Call(name, attend, qkv(2, 12, 3), [(S0, S1)] * 3)
        yield Call(name, attend, qkv(1, 24, 6), [(S1, S1)] * 3)
        yield Call(name, attend, qkv(1, 8, 4), [(S1, S1)] * 3, stays=(S1, S1))
        projections = [leaf(2, LENGTH, heads, WIDTH) for heads in (30, 5, 5)]
        yield Call(f"layer of {name}", in_a_layer(attend), projections, [S2] * 3)
    yield Call("cudnn with more values than keys", cudnn, [*qkv(1, 30, 6)[:2], qkv(1, 5)[0]], [S1] * 3)


def bias_calls():
    # The composite pads the rows of efficient attention's bias.
    for attend, columns in [(efficient, 8), (cudnn, LENGTH)]:
        name = f"{attend.__name__} with a bias"
        for size, placement in [(6, S1), (5, S1), (5, S0)]:
            inputs = [*qkv(size, size), torch.randn(size, size, LENGTH, columns)]
            yield Call(name, attend, inputs, [placement] * 4, stays=placement)
        for leading in [(3, 6), (3, 1), (1, 6), (1,), ()]:
            inputs = [*qkv(3, 6), torch.randn(*leading, LENGTH, columns)]
            yield Call(name, attend, inputs, [S1, S1, S1, R])
        yield Call(name, attend, [*qkv(3, 6), torch.randn(LENGTH, columns)], [S0, S0, S0, R])
        yield Call(name, attend, [*qkv(2, 3), torch.randn(2, 1, LENGTH, columns)], [(S0, S1)] * 3 + [(S0, R)])
    yield Call("grouped cudnn with a bias", cudnn, [*qkv(1, 30, 5), torch.randn(1, 30, LENGTH, LENGTH)], [S1] * 4)
    yield Call("efficient with a learnt bias", efficient, [*qkv(3, 6), leaf(3, 6, LENGTH, 8)], [S1] * 4, stays=S1)
    yield Call("efficient with a learnt bias", efficient, [*qkv(3, 6), leaf(1, 6, LENGTH, 8)], [S0, S0, S0, R])


# Norms


def batch_norm(op, training):
    return lambda image, weight, bias, mean, var: op(image, weight, bias, mean, var, training, 0.1, 1e-5)[0]


def batch_norm_inputs(batch, channels, memory_format=torch.contiguous_format):
    image = (torch.randn(batch, channels, 5, 2) + 2).contiguous(memory_format=memory_format).requires_grad_()
    return [image, leaf(channels), leaf(channels), torch.randn(channels), torch.rand(channels) + 1]


def batch_norm_calls():
    for op in (aten.cudnn_batch_norm, aten.miopen_batch_norm, aten.native_batch_norm):
        for training in (True, False):
            name, function = f"{op.__name__}, training={training}", batch_norm(op, training)
            for channels in (6, 5):
                yield Call(name, function, batch_norm_inputs(2, channels), [S1, S0, S0, S0, S0], stays=S1)
            yield Call(name, function, batch_norm_inputs(2, 4), [S1, S0, S0, S0, S0])
            yield Call(name, function, batch_norm_inputs(2, 5), [S1, R, R, R, R], gradient=R)
            yield Call(name, function, batch_norm_inputs(5, 5), [S0, R, R, R, R])
            yield Call(name, function, batch_norm_inputs(4, 2), [S0, R, R, R, R])
            yield Call(name, function, batch_norm_inputs(2, 2, torch.channels_last), [S2, R, R, R, R])
            yield Call(name, function, batch_norm_inputs(2, 6), [P, S0, R, S0, R], gradient=P)
            yield Call(name, function, batch_norm_inputs(3, 3), [(S0, S1)] + [(R, S0)] * 4)


def rms_norm(x, weight=None):
    return aten._fused_rms_norm(x, [x.size(-1)], weight, 1e-5)[0]


def rms_norm_calls():
    for size in (6, 5, 4):
        yield Call("rms_norm", rms_norm, [leaf(2, size, 6), leaf(6)], [S1, R], stays=S1)
        yield Call("rms_norm", rms_norm, [leaf(2, 3, size), leaf(size)], [S2, S0])
    yield Call("rms_norm", rms_norm, [leaf(5, 6)], [S0], stays=S0, gradient=R)
    yield Call("rms_norm", rms_norm, [leaf(5, 6), torch.randn(6)], [S0, R], stays=S0, gradient=P)
    yield Call("rms_norm", rms_norm, [leaf(5, 6), leaf(6)], [S0, S0], gradient=S1)
    yield Call("rms_norm", rms_norm, [leaf(3, 6), leaf(6)], [P, P], gradient=S0)
    yield Call("rms_norm", rms_norm, [leaf(3, 3, 6), leaf(6)], [(S0, S1), (R, R)], stays=(S0, S1))


# Products


def scaled_mm(a, b, scale_a, scale_b, bias=None):
    return torch._scaled_mm(a, b.t(), scale_a, scale_b.t(), bias, out_dtype=torch.bfloat16)


def scaled_inputs(rows, inner, columns, block_a=None, block_b=None):
    """The second matrix and its scale are transposed, as a weight is. All products are exact in bfloat16."""
    matrices, scales = [], []
    for outer, block in [(rows, block_a), (columns, block_b)]:
        is_set = torch.rand(outer, inner) < 4 * inner**-0.5
        matrices.append((is_set * torch.randn(outer, inner).sign()).to(torch.float8_e4m3fn))
        shape = [-(-size // length) for size, length in zip((outer, inner), block or ())]
        scales.append(2.0 ** torch.randint(2, shape))
    return matrices + scales


def scaled_mm_calls():
    name, row = "scaled_mm", (1, 96)
    for rows in (6, 5):
        yield Call(name, scaled_mm, scaled_inputs(rows, 96, 48), [S0, R, R, R], stays=S0)
        yield Call(name, scaled_mm, scaled_inputs(rows, 96, 48, row, row), [S0, R, S0, R], stays=S0)
    yield Call(name, scaled_mm, scaled_inputs(4, 96, 48, row, row), [S0, R, S0, R])
    yield Call(name, scaled_mm, scaled_inputs(6, 96, 48), [S1, S1, R, R], stays=P)
    yield Call(name, scaled_mm, scaled_inputs(6, 96, 48), [S0, S0, P, R])
    yield Call(name, scaled_mm, scaled_inputs(96, 96, 48), [S0, S1, R, Partial("max")])
    yield Call(name, scaled_mm, scaled_inputs(6, 96, 48, row, row), [R, S0, R, S0], stays=S1)
    yield Call(name, scaled_mm, scaled_inputs(6, 96, 48, row, row), [S1, S1, R, R])
    yield Call(name, scaled_mm, scaled_inputs(6, 96, 48, row, row), [R, R, P, P])
    yield Call(name, scaled_mm, scaled_inputs(6, 96, 48, row, row), [R, S0, P, R])
    yield Call(name, scaled_mm, [*scaled_inputs(6, 96, 48), torch.ones(48).bfloat16()], [S1, S1, R, R, R])
    yield Call(name, scaled_mm, scaled_inputs(6, 96, 64), [(S0, R), (R, S0), (R, P), (P, R)])
    yield Call(name, scaled_mm, scaled_inputs(6, 96, 64, row, row), [(S0, R), (R, S0)] * 2, stays=(S0, S1))
    name, blocks = "scaled_mm by blocks", [(1, 128), (128, 128)]
    yield Call(name, scaled_mm, scaled_inputs(6, 768, 256, *blocks), [S1] * 4, stays=P)
    yield Call(name, scaled_mm, scaled_inputs(6, 256, 768, *blocks), [R, S0, R, S0], stays=S1)
    for size in (672, 640):  # shards of 224 indices have two scales each, but start inside a block
        yield Call(name, scaled_mm, scaled_inputs(6, size, 256, *blocks), [S1] * 4)
        yield Call(name, scaled_mm, scaled_inputs(6, 256, size, *blocks), [R, S0, R, S0])


def integers(*shape):
    return torch.randint(-1, 2, shape).bfloat16().requires_grad_()


def grouped_mm_calls():
    name, product, ends = "grouped_mm", torch._grouped_mm, torch.tensor([8, 8, 16, 24], dtype=torch.int32)
    for size in (24, 40):  # shards of 14, 14 and 12 elements would not be aligned
        stays = size == 24
        yield Call(name, product, [integers(24, 8), integers(4, 8, size), ends], [R, S2, R], S1 if stays else None)
        yield Call(name, product, [integers(24, size), integers(4, size, 8), ends], [S1, S1, R], P if stays else None)
    yield Call(name, product, [integers(24, 8), integers(4, 8, 16), ends], [S0, S0, S0])
    yield Call(name, product, [integers(24, 8), integers(4, 8, 24), ends], [P, S2, S0])
    yield Call(name, product, [integers(4, 5, 8), integers(8, 24), ends], [S1, R, R], stays=S0)
    yield Call(name, product, [integers(8, 24), integers(24, 8), ends], [S1, S0, R])
    ragged = torch.tensor([3, 3, 4, 9], dtype=torch.int32)
    yield Call(name, product, [integers(9, 24), integers(4, 24, 8), ragged], [S0, R, R], gradient=S0)
    for experts in (6, 5, 4):
        yield Call(
            name, product, [integers(experts, 8, 8), integers(experts, 8, 8)], [S0, S0], S0 if experts > 4 else None
        )
    yield Call(name, product, [integers(24, 16), integers(4, 16, 16), ends], [(R, R), (S0, S2), (R, R)])


# Dropout


def dropout(x):
    """Whatever is drawn, this is `x` if the result and the mask belong together."""
    kept, mask = aten.native_dropout(x, 0.5, True)
    return kept / 2 + x * ~mask


def dropout_calls():
    for rows in (6, 5, 4):
        yield Call("dropout", dropout, [leaf(rows, 8)], [S0], gradient=R)
    yield Call("dropout", dropout, [leaf(5, 8)], [P], gradient=P)
    yield Call("dropout", dropout, [leaf(3, 3)], [(S0, S1)], stays=(S0, S1))


FAMILIES = {
    "attention": attention_calls,
    "bias": bias_calls,
    "batch_norm": batch_norm_calls,
    "rms_norm": rms_norm_calls,
    "scaled_mm": scaled_mm_calls,
    "grouped_mm": grouped_mm_calls,
    "dropout": dropout_calls,
}
