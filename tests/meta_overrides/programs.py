"""For each family, programs of two matrices with four columns and the same, unbacked, number of rows."""

import torch
import torch.nn.functional as F


def ramp(like, *shape):
    count = torch.Size(shape).numel()
    return (torch.arange(1, count + 1, dtype=like.dtype, device=like.device) / count).view(shape)


def squares(x):
    return x.unflatten(1, (2, 2))


def invertible(x):
    return squares(x) + 3 * torch.eye(2, dtype=x.dtype, device=x.device)


def running_batch_norm(x, y):
    mean, variance = ramp(x, 2), ramp(x, 2)
    result = F.batch_norm(squares(x), mean, variance, ramp(x, 2), ramp(x, 2), training=True)
    return result + mean + 2 * variance


def attend(queries, keys, **options):
    return F.scaled_dot_product_attention(queries, keys, keys.cos(), **options)


# The programs that reach a kernel at once.
KERNELS = {
    "losses": {
        "probabilities": lambda x, y: F.cross_entropy(x, y, ramp(x, 4), label_smoothing=0.1),
        "indices": lambda x, y: F.cross_entropy(x, y.argmax(1), ramp(x, 4), ignore_index=1, label_smoothing=0.1),
        "sequences": lambda x, y: F.nll_loss(squares(x), squares(y).argmax(1), reduction="none"),
    },
    "reductions": {
        "logsumexp of rows": lambda x, y: (200 * x).logsumexp(-1, keepdim=True) / 200,
        "logsumexp of columns": lambda x, y: x.logsumexp(0).exp(),
        "softmaxes": lambda x, y: x.softmax(1) + x.log_softmax(1),
    },
    "products": {
        "addmv": lambda x, y: torch.addmv(y[:, 0], x, ramp(x, 4), beta=2, alpha=3),
        "baddbmm": lambda x, y: torch.baddbmm(squares(x), squares(y), squares(x)),
        "bilinear": lambda x, y: F.bilinear(x, y, ramp(x, 2, 4, 4), ramp(x, 2)),
        "cdist": lambda x, y: torch.cdist(x, ramp(x, 2, 3, 4), p=1),
        "cdist by products": lambda x, y: torch.cdist(x, y + 1, compute_mode="use_mm_for_euclid_dist"),
        "inner": lambda x, y: torch.inner(x.T, y.T),
        "tensordot": lambda x, y: torch.tensordot(squares(x), ramp(x, 1, 3), ([1], [0])),
    },
    "indexing": {
        "roll": lambda x, y: x.roll((1, -7), (0, 1)),
        "flat roll": lambda x, y: x.roll(5),
        "cummax": lambda x, y: x.cummax(0).values,
        "cummin": lambda x, y: x.cummin(-1).indices,
        "take": lambda x, y: x.take(y.argmax(1)),
        "take_along_dim": lambda x, y: x.take_along_dim(y.argmax(1, keepdim=True), -1),
        "searchsorted": lambda x, y: torch.searchsorted(x.detach().cumsum(1).contiguous(), y.contiguous()),
    },
    "layers": {
        "batch_norm in evaluation": lambda x, y: F.batch_norm(x, ramp(x, 4), ramp(x, 4), ramp(x, 4)),
        "instance_norm": lambda x, y: F.instance_norm(x[:, None]),
        "channel_shuffle": lambda x, y: F.channel_shuffle(torch.cat([x, y[:, :2]], 1)[..., None], 2),
        "max_unpool, forward": lambda x, y: F.max_unpool1d(squares(x).detach(), squares(y).argsort(2) * 3, 2),
        "dropout of all": lambda x, y: F.dropout1d(squares(x), 1.0) + F.alpha_dropout(squares(x), 1.0, True),
    },
    "attention": {
        "batch": lambda x, y: attend(squares(x)[:, None], squares(y)[:, None]),
        "batch of three dimensions": lambda x, y: attend(squares(x), squares(y)),
        "length": lambda x, y: attend(x[None, None], y[None, None], is_causal=True),
        "length of the queries": lambda x, y: attend(x[None, None], ramp(x, 1, 1, 4, 4), attn_mask=x < 2),
    },
    "fft": {
        "batch": lambda x, y: torch.fft.irfft(torch.fft.rfft(squares(x), dim=1), n=6, dim=1),
        "length": lambda x, y: torch.fft.fft(x[:, 0]).real,
        "padded or cut": lambda x, y: torch.fft.rfft2(x, s=(2, 3)).imag,
    },
    "linalg": {
        "solve": lambda x, y: torch.linalg.solve(invertible(x), squares(y)),
        "solve_triangular": lambda x, y: torch.linalg.solve_triangular(invertible(x), squares(y), upper=True),
        "pinv": lambda x, y: torch.linalg.pinv(invertible(x)),
        "logdet": lambda x, y: invertible(x).logdet(),
    },
}

# The programs that need Dynamo, or whose result has a new unbacked size.
CALLS = {
    "losses": {
        "mse": lambda x, y: F.mse_loss(x, y),
        "l1 against one row": lambda x, y: F.l1_loss(x, ramp(x, 4), reduction="sum"),
        "smooth l1": lambda x, y: F.smooth_l1_loss(x, y, beta=0.3),
        "huber": lambda x, y: F.huber_loss(x, target=y, delta=0.3, reduction="none"),
        "binary": lambda x, y: F.binary_cross_entropy(x, y),
        "binary with logits": lambda x, y: F.binary_cross_entropy_with_logits(x, y, y, pos_weight=ramp(x, 4)),
    },
    "reductions": {
        "masked sum": lambda x, y: torch.masked.sum(x, 0, mask=y > 0.5),
        "masked softmax": lambda x, y: torch.masked.softmax(x, 1, mask=ramp(x, 4) > 0.3),
    },
    "indexing": {
        "repeat_interleave": lambda x, y: x.repeat_interleave((y[:, 0] * 3).long(), 0),
        "one_hot": lambda x, y: F.one_hot(y.argmax(1), 4) * x,
        "one_hot of all classes": lambda x, y: F.one_hot((y > 0.5).sum(0)),
        "arange": lambda x, y: torch.arange((y > 0.8).sum(), (y > 0.2).sum()),
        "arange with a step": lambda x, y: torch.arange(-2, (y > 0.2).sum(), 3),
    },
    "layers": {
        "group_norm": lambda x, y: F.group_norm(x, 1, ramp(x, 4), ramp(x, 4)),
        "batch_norm": running_batch_norm,
        "bags of rows": lambda x, y: F.embedding_bag((y * 3).long(), ramp(x, 3, 2) * x.sum()),
        "weighted bags": lambda x, y: F.embedding_bag((y * 3).long(), ramp(x, 3, 2), mode="sum", per_sample_weights=x),
    },
}
