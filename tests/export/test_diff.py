import pytest

from dtensor_fixes.export.definitions import ExportError
from dtensor_fixes.export.diff import Editor
from dtensor_fixes.export.edits import Hunk, function_at


def edited_with(rewrite_statement):
    """The value that a function returns is edited, and so is the statement around it."""
    module, function = function_at("torch.distributed.tensor._ops.utils:normalize_dim")
    statement = function.body[-1]
    hunks = [
        Hunk(module, module.span_of(statement), rewrite_statement),
        Hunk(module, module.exact_span_of(statement.value), lambda _: "inner_edit"),
    ]
    return Editor(hunks).files_with(hunks)[module]


def test_an_edit_goes_inside_a_statement_that_another_keeps():
    assert "    outer_edit()\n    return inner_edit\n" in edited_with(lambda old: f"    outer_edit()\n{old}")


def test_an_edit_is_never_dropped_with_its_statement():
    with pytest.raises(ExportError, match="takes away the place of another"):
        edited_with(lambda _: "    return 0\n")
