"""Takes out of a module's source what is there for other releases than the installed one."""

from __future__ import annotations

import ast
import inspect
import pkgutil
import re
import textwrap

from dtensor_fixes.export.syntax import lines_before, replaced, source_of

# Attributes that only some releases have, so that our code asks for them, and what they belong to.
_OWNERS = {
    "_MaskPartial": "torch.distributed.tensor.placement_types",
    "_fsdp_param_groups": "torch.distributed.fsdp._fully_shard._fsdp_state:FSDPState",
    "_sym_get_coordinate": "torch.distributed.device_mesh:DeviceMesh",
    "compile_on_one_rank": "torch.compiler.config",
    "op_single_dim_strategy_funcs": "torch.distributed.tensor:DTensor._op_dispatcher.sharding_propagator",
    "use_strided_shard_as_shard_order": "torch.distributed.tensor._dtensor_spec:DTensorSpec",
}
# Helpers that only bridge releases: what the installed one must have, and how a call is then spelt.
_BRIDGES = {
    "compiles_for_every_rank": ("compile_on_one_rank", "torch.compiler.config.compile_on_one_rank"),
    "coordinate_on": ("_sym_get_coordinate", "{}._sym_get_coordinate({})"),
    "is_masked": ("_MaskPartial", "isinstance({}, _MaskPartial)"),
}
_IMPORTS_FOR_BRIDGES = "import torch\nfrom torch.distributed.tensor.placement_types import _MaskPartial\n"
_RELEASE = r"(?:\b2\.(?:9|1\d)\b|\breleases?\b)"
_COMMENT_BLOCK = re.compile(r"(?:^ *#.*\n)+|  # .*", re.MULTILINE)


def for_installed_release(text: str) -> str:
    while (simpler := _with_one_question_answered(text)) is not None:
        text = simpler
    return _COMMENT_BLOCK.sub(lambda match: "" if re.search(_RELEASE, match[0]) else match[0], text)


def _with_one_question_answered(text: str) -> str | None:
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.If(test=test, orelse=[]) if (answer := _answer_to(test)) is not None:
                return _with_branch_decided(text, node, answer)
            case ast.BoolOp(op=ast.And(), values=[first, *rest]) if _answer_to(first):
                return replaced(text, {node: " and ".join(source_of(text, each) for each in rest)})
            case ast.Call(func=ast.Name(id=name), args=args) if name in _BRIDGES and _exists(_BRIDGES[name][0]):
                call = _BRIDGES[name][1].format(*(source_of(text, argument) for argument in args))
                return replaced(text, {node: call}) + _IMPORTS_FOR_BRIDGES
            case ast.Call(func=ast.Name(id="getattr"), args=[ast.Name(id=owner), ast.Constant(value=str(name)), other]):
                if name in _OWNERS:
                    return replaced(text, {node: f"{owner}.{name}" if _exists(name) else source_of(text, other)})
    return None


def _answer_to(test: ast.expr) -> bool | None:
    match test:
        case ast.Call(func=ast.Name(id="hasattr"), args=[_, ast.Constant(value=str(name))]) if name in _OWNERS:
            return _exists(name)
        case ast.BoolOp(op=ast.And(), values=[first, *_]) if _answer_to(first) is False:
            return False
    return None


def _exists(name: str) -> bool:
    owner = pkgutil.resolve_name(_OWNERS[name])
    return hasattr(owner, name) or (inspect.isclass(owner) and f"self.{name}" in inspect.getsource(owner))


def _with_branch_decided(text: str, branch: ast.If, is_taken: bool) -> str:
    lines, indent = text.splitlines(keepends=True), " " * branch.col_offset
    end, body = branch.end_lineno or 0, ""
    if is_taken:
        body = textwrap.indent(textwrap.dedent("".join(lines[lines_before(branch.body[0], lines) : end])), indent)
        while isinstance(branch.body[-1], ast.Return) and end < len(lines) and lines[end].startswith(indent):
            end += 1  # What follows in the block can no longer be reached.
    return "".join([*lines[: lines_before(branch, lines)], body, *lines[end:]])
