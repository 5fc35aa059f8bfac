"""Writes the program that shows a finding. It is made from layouts and arguments, and never reads a tensor's values."""

import string
import textwrap
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Placement

from dtensor_fixes.auditing.calls import Call
from dtensor_fixes.auditing.copied_views import Origin
from dtensor_fixes.auditing.pieces import Whole
from dtensor_fixes.auditing.reference import name_of, returns_scratch_space
from dtensor_fixes.auditing.tolerance import epsilon
from dtensor_fixes.auditing.verdict import Fault
from dtensor_fixes.sharding.claimed_layout import Layout, layout_of
from dtensor_fixes.sharding.partials import pending_reduction
from dtensor_fixes.sharding.strided_layout import split_factor_of

_PROGRAM = string.Template('''\
"""$summary

Run it with `python`. It starts $world_size gloo ranks, and fails if DTensor's result is not that of plain tensors.
"""

import contextlib
import os
import tempfile
from math import inf, nan

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.experimental import implicit_replication
from torch.distributed.tensor.parallel import loss_parallel
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._pytree import tree_leaves
$imports
MESH_SHAPE = $mesh_shape
REDUCE = {"sum": torch.sum, "avg": torch.mean, "max": torch.amax, "min": torch.amin, "product": torch.prod}


def inputs(mesh):
    return [
$inputs
    ]


def program($parameters):
$body


def part(tensor, dim, parts, index):
    length = -(-tensor.size(dim) // parts)
    return tensor[(slice(None),) * dim + (slice(index * length, (index + 1) * length),)]


def make(mesh, shape, dtype, placements=None, cuts=(), stride=None, below=100, ignored=None, spoil=None):
    """A random full tensor, and the same as a DTensor. A cut is (tensor dim, mesh dim, split factor)."""
    pending = [(n, p) for n, p in enumerate(placements or ()) if p.is_partial()]
    size = [mesh.size(n) for n, _ in pending] + list(shape)
    if dtype.is_floating_point or dtype.is_complex:
        full = (3 * torch.randn(size)).to(dtype)
    else:
        full = torch.randint(2 if dtype == torch.bool else below, size).to(dtype)
    if ignored is not None:
        full.view(-1)[: full.numel() // 3] = ignored
    if any(hasattr(p, "norm_type") for _, p in pending):
        full = full.abs()
    local = full[tuple(mesh.get_local_rank(n) for n, _ in pending)]
    for _, p in pending:
        is_norm = hasattr(p, "norm_type") and p.norm_type != 0
        full = (torch.linalg.vector_norm(full, p.norm_type, 0) if is_norm else REDUCE[p.reduce_op](full, 0)).to(dtype)
    for dim, n, factor in cuts:
        groups = [part(local, dim, factor, group) for group in range(factor)]
        local = torch.cat([part(group, dim, mesh.size(n), mesh.get_local_rank(n)) for group in groups], dim)
    order = sorted(range(len(shape)), key=lambda dim: -stride[dim]) if stride else list(range(len(shape)))
    back = [order.index(dim) for dim in range(len(shape))]
    full, local = (each.permute(order).contiguous().permute(back).clone() for each in (full, local))
    local = spoil(local) if spoil and dist.get_rank() == 0 else local
    if placements is None:
        return full, local
    return full, DTensor.from_local(local, mesh, placements, shape=full.shape, stride=full.stride())
$borrowed_kernel

def main(rank, folder):
    store = dist.FileStore(os.path.join(folder, "store"), $world_size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=$world_size)
    mesh = init_device_mesh("cpu", MESH_SHAPE)
    for seed in range(5):
        torch.manual_seed(seed)
        fulls, dtensors = zip(*inputs(mesh))
        with implicit_replication(), $context:
            results = program(*dtensors)
        for got, want in zip(tree_leaves(results), tree_leaves(program(*fulls))):
            if isinstance(got, DTensor):
                assert got.shape == want.shape, f"the shape is {got.shape}, not {want.shape}"
                assert got.dtype == want.dtype, f"the dtype is {got.dtype}, not {want.dtype}"
                got = got.full_tensor()
            torch.testing.assert_close(got, want, rtol=$tolerance, atol=$tolerance, equal_nan=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(main, (folder,), nprocs=$world_size)
    print("No fault showed with this data.")
''')

# The ranks stay on the CPU and on gloo, so that one GPU serves a mesh of any size.
_BORROWED_KERNEL = string.Template('''

def on_accelerator(op, device, *args, **kwargs):
    """Runs an op on copies of its CPU tensors, and brings back its results and what it wrote."""
    moved_args, moved_kwargs = tree_map_only(torch.Tensor, lambda x: x.to(device, copy=True), (args, kwargs))
    results = op(*moved_args, **moved_kwargs)
    for before, after in zip(tree_leaves((args, kwargs)), tree_leaves((moved_args, moved_kwargs))):
        if isinstance(before, torch.Tensor) and not torch.equal(before, after.cpu()):
            before.copy_(after)
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, results)


# The op has no kernel for the CPU, so the ranks borrow the accelerator's.
OP = torch.ops.$op
if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(OP.name(), "CPU"):
    if not torch.accelerator.is_available():
        raise SystemExit(f"{OP} does not run on a CPU. Run this on a machine with a GPU; one is enough.")
    DEVICE, LIBRARY = torch.accelerator.current_accelerator(), torch.library.Library(OP.namespace, "IMPL")
    LIBRARY.impl(OP, lambda *args, **kwargs: on_accelerator(OP, DEVICE, *args, **kwargs), "CPU")
''')

_FOR_BORROWED_KERNEL = "from torch.utils._pytree import tree_map_only\n"
_NORM_PARTIAL = "from torch.distributed.tensor._ops._math_ops import _NormPartial\n"
_OWN_RULE = "\n# This op, or its sharding rule, is not torch's own. Define or import it here.\n"


def make_script(call: Call, inputs: Sequence[Whole], origin: Origin | None, fault: Fault) -> str:
    mesh, tensors = call.mesh(), call.tensors()
    written = next(iter(call.written()), None)
    sources = []
    for position, (tensor, whole) in enumerate(zip(tensors, inputs)):
        layout = layout_of(origin.base, mesh) if origin and tensor is written else whole.layout
        options = _integer_options(call, tensor)
        if position == fault.in_input:
            spoil = (
                "local[1:]" if whole.misfit else "local.logical_not()" if tensor.dtype == torch.bool else "local + 1"
            )
            options.append(f"spoil=lambda local: {spoil}")
        sources.append(_input_source(layout, options))
    body, precision = _body(call, origin), max(epsilon(whole.layout.dtype) for whole in inputs)
    summary = f"{call.name} on torch {torch.__version__}: {fault.kind}."
    is_loss_parallel = torch.ops.aten.nll_loss_backward.default in DTensor._op_dispatcher._custom_op_handlers
    imports, borrowed_kernel = "", ""
    if "_NormPartial" in "".join([*sources, body]):
        imports += _NORM_PARTIAL
    if _lacks_cpu_kernel(call.op):
        imports += _FOR_BORROWED_KERNEL
        borrowed_kernel = _BORROWED_KERNEL.substitute(op=call.op)
    if _is_users_own(call.op):
        imports += _OWN_RULE
    return _PROGRAM.substitute(
        summary=summary,
        imports=imports,
        borrowed_kernel=borrowed_kernel,
        world_size=mesh.size(),
        mesh_shape=tuple(mesh.shape),
        inputs="\n".join(f"        {source}," for source in sources),
        parameters=", ".join(f"x{position}" for position in range(len(tensors))),
        body=textwrap.indent(body, "    "),
        context="loss_parallel()" if is_loss_parallel else "contextlib.nullcontext()",
        tolerance=f"{max(1e-3, 8 * precision):.2g}",
    )


def _body(call: Call, origin: Origin | None) -> str:
    if redistribution := call.redistribution:
        target = _placements_source(redistribution.placements)
        lines = ["if not isinstance(x0, DTensor):", "    return x0"]
        if redistribution.backward_of is None:
            return "\n".join([*lines, f"return x0.redistribute(placements={target})"])
        lines += [
            f"_, source = {_input_source(layout_of(call.args[0], call.mesh()), [], redistribution.placements)}",
            "source.requires_grad_()",
            f"moved = source.redistribute(placements={_placements_source(redistribution.backward_of)})",
            "return torch.autograd.grad(moved, source, x0)",
        ]
        return "\n".join(lines).replace("make(mesh,", "make(x0.device_mesh,")

    tensors, written = call.tensors(), call.written()
    names = [f"x{position}" for position in range(len(tensors))]
    kept = [name for name, tensor in zip(names, tensors) if any(tensor is each for each in written)]
    lines = []
    if origin:
        position = next(n for n, tensor in enumerate(tensors) if tensor is written[0])
        for view in origin.views:
            made = _call_source(view.op, (_Source(names[position]), *view.args), view.kwargs)
            lines.append(f"view = tree_leaves({made})[{view.position}]")
            names[position] = "view"
    remaining = iter(names)
    named = call.map(lambda leaf: _Source(next(remaining)) if isinstance(leaf, torch.Tensor) else leaf)
    selection = "[0]" if returns_scratch_space(call.op) else ""
    lines.append(f"result = {_call_source(call.op, named.args, named.kwargs)}{selection}")
    return "\n".join([*lines, f"return {', '.join(['result', *kept])}"])


class _Source(str):
    """Text that stands in the program as it is."""


def _call_source(op: torch._ops.OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    arguments = [*map(_literal, args), *(f"{name}={_literal(value)}" for name, value in kwargs.items())]
    return f"torch.ops.{op}({', '.join(arguments)})"


def _literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, torch.device):
        return 'torch.device("cpu")'
    if isinstance(value, torch.Generator):
        return "None"
    return str(value) if isinstance(value, _Source) else repr(value)


def _input_source(layout: Layout, options: list[str], placements: Sequence[Placement] | None = None) -> str:
    arguments = [str(layout.shape), str(layout.dtype)]
    cuts = [tuple(cut) for cut in layout.cuts]
    if placements is not None:
        cuts = [(each.dim, n, split_factor_of(each)) for n, each in enumerate(placements) if hasattr(each, "dim")]
        arguments.append(_placements_source(placements))
    elif layout.label != "plain":
        arguments.append(_placements_source(layout.placements))
    if cuts:
        arguments.append(f"cuts={cuts}")
    if list(layout.stride) != sorted(layout.stride, reverse=True):
        arguments.append(f"stride={layout.stride}")
    return f"make(mesh, {', '.join([*arguments, *options])})"


def _placements_source(placements: Sequence[Placement]) -> str:
    return f"[{', '.join(map(_placement_source, placements))}]"


def _placement_source(placement: Placement) -> str:
    if hasattr(placement, "norm_type"):
        return f"_NormPartial(norm_type={placement.norm_type})"
    if reduction := pending_reduction(placement):
        return f'Partial("{reduction}")'
    if placement.is_replicate():
        return "Replicate()"
    factor = split_factor_of(placement)
    return f"Shard({placement.dim})" if factor == 1 else f"_StridedShard({placement.dim}, split_factor={factor})"


def _integer_options(call: Call, tensor: torch.Tensor) -> list[str]:
    """Integers beside another tensor are taken for indices into it, and must be in range."""
    indexed = call.argument("self") if call.argument("self") is not None else call.tensors()[0]
    if tensor.is_floating_point() or tensor.is_complex() or torch.Tag.pointwise in call.op.tags:
        return []
    if not isinstance(indexed, torch.Tensor) or indexed is tensor or not indexed.ndim:
        return []
    if name_of(call.op).startswith("nll_loss"):
        return [f"below={indexed.size(min(indexed.ndim - 1, 1))}", f"ignored={call.argument('ignore_index')}"]
    dim = 0 if name_of(call.op) == "embedding" else call.argument("dim")
    size = indexed.size(dim) if isinstance(dim, int) else min(indexed.shape)
    return [f"below={call.argument('num_weights') or max(size, 1)}"]


def _lacks_cpu_kernel(op: torch._ops.OpOverload) -> bool:
    """A kernel that this process has given to one of torch's ops will not be there in the script's."""
    if op.namespace == "aten" and f"aten/{op.name().partition('::')[2]}/CPU" in torch.library._impls:
        return True
    return not torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU")


def _is_users_own(op: torch._ops.OpOverload) -> bool:
    strategy = DTensor._op_dispatcher.sharding_propagator.op_strategy_funcs.get(op)
    return op.namespace != "aten" or "register_sharding" in str(getattr(strategy, "func", strategy))
