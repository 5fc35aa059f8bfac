"""The steps that programs are made of.

A step is an expression in `x`, and perhaps a second input `y`. The fields in braces are drawn for each use.
"""

REDUCTIONS = (
    *(f"x.{name}({{reduced}})" for name in ("sum", "mean", "amax", "amin", "sum", "mean", "nansum", "var")),
    *(f"x.{name}({{dim}})" for name in ("prod", "any", "all", "cumsum", "logsumexp", "argmax", "softmax")),
    *(f"x.{name}()" for name in ("sum", "mean", "max", "min", "prod", "any", "all", "norm", "std")),
    "norm(x, {order}, {reduced})",
    "norm(x, {order}, {reduced})",
    "norm(x, {order})",
    "x.max({dim}).values",
    "x.sort({dim}).values",
    "x.sum({dim}, dtype=torch.{dtype})",
    "x.cumsum({dim}, dtype=torch.{dtype})",
    "torch._foreach_norm([x], {order})[0]",
)

VIEWS = (
    "x.reshape({shape})",
    "x.reshape({shape})",
    "x.flatten()",
    "x.transpose({dim}, {other_dim})",
    "x.unsqueeze({dim})",
    "x.squeeze({dim})",
    "x.expand(2, *x.shape)",
    "x.repeat(2, *[1] * x.ndim)",
    "x.select({dim}, 0)",
    "x.narrow({dim}, 1, 2)",
    "x.chunk(2, {dim})[-1]",
    "x.unbind({dim})[-1]",
    "x.flip({dim})",
    "x.roll(1, {dim})",
    "x.tril()",
    "x.clone()",
    "F.pad(x, (1, 1), value={scalar})",
    "torch.cat([x, y], {dim})",
    "torch.stack([x, y], {dim})",
    "x.gather({dim}, (y > 0).long())",
    "x.index_select({dim}, (y.flatten() > 0).long())",
    "F.embedding((y > 0).long(), x)",
)

CASTS = (
    "x.to(torch.{dtype})",
    "x.to(torch.{dtype})",
    "x.long()",
    "x.bool()",
    "x.type_as(y)",
    "x.to('cpu', torch.{dtype})",
    "x.clone().copy_(y)",
)

POINTWISE = (
    *(f"x {operator} {operand}" for operator in "+-*/" for operand in ("y", "{scalar}")),
    *(f"x.{name}()" for name in ("neg", "abs", "relu", "tanh", "square")),
    *(f"x.clone().{name}_({operand})" for name in ("add", "mul") for operand in ("y", "{scalar}")),
    "y + x",
    "y * x",
    "y / x",
    "x + x",
    "x * x",
    "{scalar} - x",
    "x > y",
    "x // 2",
    "x.masked_fill(y > 0, {scalar})",
    "x.add(y, alpha=-2)",
    "x.clamp(min={scalar})",
    "x.clone().relu_()",
    "x.clone().fill_({scalar})",
    "x + x.new_ones(x.shape)",
    "F.threshold(x, 0.5, {scalar})",
    "torch.maximum(x, y)",
    "torch.minimum(x, y)",
    "torch.where(y > 0, x, y)",
    "torch._foreach_add([x], [y])[0]",
    "torch._foreach_mul([x], {scalar})[0]",
)

USED_TWICE = (
    "x.tanh() + x",
    "torch.cat([x, x], {dim})",
    "(x.abs(), x)[1]",
    "(x.transpose({dim}, {other_dim}).abs(), x)[1]",
    "(x.select({dim}, 0), x)[1]",
    "x - x.sum({dim}, keepdim=True)",
)

_WRITTEN_VIEWS = (
    "x",
    "x.select({dim}, -1)",
    "x.narrow({dim}, 1, 2)",
    "x[1::2]",
    "x[..., 1:]",
    "x.chunk(2, {dim})[-1]",
    "x.transpose({dim}, {other_dim})[:2]",
    "x.diagonal()",
    "x.view({shape})[1:]",
    "x[1:].select({dim}, 0)",
    "x.detach()[:1].data",
)
_WRITES = (
    "{view}.zero_()",
    "{view}.fill_({{scalar}})",
    "{view}.mul_({{scalar}})",
    "{view}.add_({{scalar}})",
    "{view}.abs_()",
    "{view}.cumsum_(0)",
    "{view}.copy_({view} * 3)",
    "torch._foreach_neg_([{view}])",
    "torch.mul({view} + 1, 2, out={view})",
)
# Each stands for a copy of `x` as it is after the write.
WRITES = tuple(f"after_write(x, lambda x: {write.format(view=view)})" for view in _WRITTEN_VIEWS for write in _WRITES)

# Here `y` is drawn with as many rows as `x` has columns.
MATMULS = ("x @ y", "x @ y", "F.linear(x, y.t(), y.sum(0))")

REDISTRIBUTIONS = ("redistribute(x, [{placements}])",)

FAMILY_WEIGHTS = {
    REDUCTIONS: 7,
    VIEWS: 4,
    CASTS: 2,
    POINTWISE: 5,
    MATMULS: 1,
    REDISTRIBUTIONS: 2,
    USED_TWICE: 2,
    WRITES: 4,
}
