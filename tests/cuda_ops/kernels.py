"""CPU kernels for the ops that only CUDA has.

Each takes the arguments of CUDA's kernel, gives results of the same shapes and layouts, and refuses what that one is
known to refuse. None knows of DTensor. With them registered, autograd calls the backward ops as it does on a GPU.
"""

import contextlib
import math
import warnings

import torch
import torch.distributed as dist
import torch.nn.functional as F

aten = torch.ops.aten
BLOCK = 128


def _per_query_head(tensor, query):
    assert tensor.size(1) and query.size(1) % tensor.size(1) == 0, "the heads of keys must divide those of queries"
    return tensor.repeat_interleave(query.size(1) // tensor.size(1), 1)


def _scores(query, key, bias, is_causal, scale):
    assert query.stride(-1) == key.stride(-1) == 1, "the last dimension must be contiguous"
    scores = query @ _per_query_head(key, query).mT * scale
    if bias is not None:
        scores = scores + bias.expand_as(scores)
    if is_causal:
        scores = scores.masked_fill(~torch.ones(scores.shape[-2:], dtype=torch.bool).tril(), -math.inf)
    return scores


def _dropout_factors(scores, p, seed):
    """As on CUDA, an element's draw depends on the seed and on its position in the local tensor."""
    draws = torch.rand(scores.shape, generator=torch.Generator().manual_seed(int(seed)))
    return (draws >= p) / (1 - p)


def _attend(query, key, value, bias, p, is_causal, scale):
    scores = _scores(query, key, bias, is_causal, scale or query.size(-1) ** -0.5)
    seed = torch.randint(2**31, ()) if p else torch.tensor(0)
    out = (scores.softmax(-1) * _dropout_factors(scores, p, seed)) @ _per_query_head(value, query)
    return out, scores.logsumexp(-1), seed


def _attend_backward(grad, query, key, value, bias, out, logsumexp, seed, p, is_causal, scale):
    scale = scale or query.size(-1) ** -0.5
    weights = (_scores(query, key, bias, is_causal, scale) - logsumexp[..., None]).exp()
    factors = _dropout_factors(weights, p, seed)
    grad_weights = grad @ _per_query_head(value, query).mT * factors
    grad_scores = weights * (grad_weights - (grad * out).sum(-1, keepdim=True))
    grad_query = grad_scores @ _per_query_head(key, query) * scale
    grad_key = (grad_scores.mT @ query * scale).unflatten(1, (key.size(1), -1)).sum(2)
    grad_value = ((weights * factors).mT @ grad).unflatten(1, (value.size(1), -1)).sum(2)
    return grad_query, grad_key, grad_value, grad_scores


def _laid_out_like(inputs, results):
    return tuple(torch.empty_like(tensor).copy_(result) for tensor, result in zip(inputs, results))


def _heads_inside_sequence(tensor):
    return tensor.transpose(1, 2).contiguous().transpose(1, 2)


def flash(query, key, value, p=0.0, is_causal=False, debug=False, *, scale=None):
    out, logsumexp, seed = _attend(query, key, value, None, p, is_causal, scale)
    state, unused = seed.repeat(2).to(torch.uint64), torch.zeros((), dtype=torch.uint64)
    lengths = query.size(2), key.size(2)
    return *_laid_out_like([query], [out]), logsumexp, None, None, *lengths, state, unused, query.new_empty(0)


def flash_backward(grad, query, key, value, out, logsumexp, *others, scale=None):
    *_, p, is_causal, state, _ = others
    grads = _attend_backward(grad, query, key, value, None, out, logsumexp, state[0], p, is_causal, scale)
    return _laid_out_like([query, key, value], grads)


def _check_alignment(bias):
    if bias is not None and bias.numel():
        strides = [stride for size, stride in zip(bias.shape[:-1], bias.stride()) if size > 1]
        assert all(stride % 4 == 0 for stride in strides), "attn_bias is not correctly aligned"


def efficient(query, key, value, bias, compute_logsumexp, p=0.0, is_causal=False, *, scale=None):
    _check_alignment(bias)
    out, logsumexp, seed = _attend(query, key, value, bias, p, is_causal, scale)
    logsumexp = F.pad(logsumexp, (0, -query.size(2) % 32)) if compute_logsumexp else logsumexp[..., :0]
    return _heads_inside_sequence(out), logsumexp, seed, torch.tensor(0)


def efficient_backward(
    grad, query, key, value, bias, out, logsumexp, seed, offset, p, wanted, is_causal=False, *, scale=None
):
    _check_alignment(bias)
    logsumexp = logsumexp[..., : query.size(2)]
    *grads, grad_bias = _attend_backward(grad, query, key, value, bias, out, logsumexp, seed, p, is_causal, scale)
    grad_bias = F.pad(grad_bias, (0, -key.size(2) % 16))[..., : key.size(2)]
    return *map(_heads_inside_sequence, grads), grad_bias if wanted[3] else None


def cudnn(query, key, value, bias, compute_logsumexp, p=0.0, is_causal=False, debug=False, *, scale=None):
    out, logsumexp, seed = _attend(query, key, value, bias, p, is_causal, scale)
    lengths = query.size(2), key.size(2)
    return *_laid_out_like([query], [out]), logsumexp[..., None], None, None, *lengths, seed, torch.tensor(0), None


def cudnn_backward(grad, query, key, value, out, logsumexp, seed, offset, bias, *others, scale=None):
    *_, p, is_causal = others
    logsumexp = logsumexp.reshape(query.shape[:-1])
    grads = _attend_backward(grad, query, key, value, bias, out, logsumexp, seed, p, is_causal, scale)
    return _laid_out_like([query, key, value], grads)


def _check_image(image):
    assert image.numel(), "CUDNN_STATUS_BAD_PARAM"
    assert image.is_contiguous(memory_format=torch._prims_common.suggest_memory_format(image)), "it has gaps"


def native_batch_norm(image, weight, bias, mean, var, training, momentum, eps):
    """In evaluation the CPU saves no statistics, and CUDA does."""
    if mean is None:
        return aten._native_batch_norm_legit(image, weight, bias, training, momentum, eps)
    out, *saved = aten._native_batch_norm_legit(image, weight, bias, mean, var, training, momentum, eps)
    return out, *(saved if training else (mean.clone(), (var + eps).rsqrt()))


def native_batch_norm_backward(grad, image, weight, mean, var, saved_mean, saved_invstd, training, eps, wanted):
    if not training and saved_mean.numel():
        assert torch.equal(saved_mean, mean), "CUDA would use the saved statistics of other channels"
    weight = image.new_ones(image.size(1)) if weight is None else weight
    statistics = mean, var, saved_mean, saved_invstd
    return aten.batch_norm_backward(grad, image, weight, *statistics, training, eps, wanted, image.new_empty(0))


def miopen_batch_norm(image, weight, bias, mean, var, training, momentum, eps):
    _check_image(image)
    out, *saved = native_batch_norm(image, weight, bias, mean, var, training, momentum, eps)
    return out, *(saved if training else (weight.new_empty(0), weight.new_empty(0)))


def miopen_batch_norm_backward(image, grad, weight, mean, var, saved_mean, saved_invstd, eps):
    _check_image(image)
    return native_batch_norm_backward(grad, image, weight, mean, var, saved_mean, saved_invstd, True, eps, [True] * 3)


def cudnn_batch_norm(image, *others):
    return *miopen_batch_norm(image, *others), image.new_empty(0, dtype=torch.uint8)


def cudnn_batch_norm_backward(*arguments):
    return miopen_batch_norm_backward(*arguments[:-1])


def rms_norm(x, shape, weight, eps):
    rstd = (x.square().mean(list(range(-len(shape), 0)), keepdim=True) + (eps or torch.finfo().eps)).rsqrt()
    assert weight is None or list(weight.shape) == list(shape) == list(x.shape[-len(shape) :])
    return (x * rstd * (1 if weight is None else weight)).contiguous(), rstd.contiguous()


def rms_norm_backward(grad, x, shape, rstd, weight, wanted):
    assert rstd.shape[: -len(shape)] == x.shape[: -len(shape)] and grad.shape == x.shape
    normalized, weighted = x * rstd, grad * (1 if weight is None else weight)
    projection = (weighted * normalized).mean(list(range(-len(shape), 0)), keepdim=True)
    grad_x = ((weighted - normalized * projection) * rstd).contiguous()
    return grad_x if wanted[0] else None, (grad * normalized).sum_to_size(shape) if wanted[1] else None


def _unscaled(matrix, scale):
    """A scale has one entry for a whole dimension, one for each index, or one for each block."""
    for dim in range(scale.ndim):
        if scale.size(dim) not in (1, matrix.size(dim)):
            assert scale.size(dim) == math.ceil(matrix.size(dim) / BLOCK), "Invalid scaling configuration"
            scale = scale.repeat_interleave(BLOCK, dim).narrow(dim, 0, matrix.size(dim))
    return matrix.float() * scale


def scaled_mm(a, b, scale_a, scale_b, bias=None, scale_result=None, out_dtype=None, use_fast_accum=False):
    if a.numel() and b.numel():
        assert a.stride(1) == b.stride(0) == 1, "Only multiplication of row-major and column-major matrices"
    product = _unscaled(a, scale_a) @ _unscaled(b, scale_b)
    return (product if bias is None else product + bias).to(out_dtype or a.dtype)


def grouped_mm(a, b, offsets=None, bias=None, out_dtype=None):
    for matrix in (a, b):
        strides = sorted(matrix.stride()[-2:])
        is_aligned = strides[0] == 1 and strides[1] * matrix.itemsize % 16 == 0
        assert is_aligned or not matrix.numel(), "strides should be multiple of 16 bytes"
    if offsets is None:
        product = a @ b
    else:
        groups = [slice(start, end) for start, end in zip([0, *offsets.tolist()], offsets.tolist())]
        if b.ndim == 3:
            product = torch.cat([a[group] @ matrix for group, matrix in zip(groups, b, strict=True)])
        elif a.ndim == 3:
            product = torch.cat([matrix @ b[:, group] for group, matrix in zip(groups, a, strict=True)], 1)
        else:
            product = torch.stack([a[:, group] @ b[group] for group in groups])
    columns = product.size(-1)
    return F.pad(product, (0, -columns % (16 // product.itemsize)))[..., :columns]


def dropout(x, p, train):
    """The CPU's kernel gives an empty tensor a mask of floats."""
    mask = torch.rand_like(x) >= p
    return x * mask / (1 - p), mask


def all_gather(tensor, size, group):
    """NCCL gathers float8, and gloo does not."""
    if isinstance(group, str):
        group = dist.distributed_c10d._resolve_process_group(group)
    own = tensor.contiguous().view(-1).view(torch.uint8)
    pieces = [torch.empty_like(own) for _ in range(size)]
    dist.all_gather(pieces, own, group)
    return torch.cat(pieces).view(tensor.dtype).view(size * tensor.size(0), *tensor.shape[1:])


KERNELS = {
    "native_dropout": dropout,
    "_scaled_dot_product_flash_attention": flash,
    "_scaled_dot_product_flash_attention_backward": flash_backward,
    "_scaled_dot_product_efficient_attention": efficient,
    "_scaled_dot_product_efficient_attention_backward": efficient_backward,
    "_scaled_dot_product_cudnn_attention": cudnn,
    "_scaled_dot_product_cudnn_attention_backward": cudnn_backward,
    "cudnn_batch_norm": cudnn_batch_norm,
    "cudnn_batch_norm_backward": cudnn_batch_norm_backward,
    "miopen_batch_norm": miopen_batch_norm,
    "miopen_batch_norm_backward": miopen_batch_norm_backward,
    "native_batch_norm": native_batch_norm,
    "native_batch_norm_backward": native_batch_norm_backward,
    "_fused_rms_norm": rms_norm,
    "_fused_rms_norm_backward": rms_norm_backward,
    "_scaled_mm": scaled_mm,
    "_grouped_mm": grouped_mm,
}


@contextlib.contextmanager
def registered(namespace, kernels):
    with torch.library._scoped_library(namespace, "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Some take the place of a CPU kernel that behaves otherwise.
            for name, kernel in kernels.items():
                library.impl(name, kernel, "CPU")
        yield


def cuda_kernels():
    return registered("aten", KERNELS)


def gathering_float8():
    return registered("_c10d_functional", {"all_gather_into_tensor": all_gather})
