from expecttest import assert_expected_inline

from dtensor_fixes.export.orphans import without_orphans

BEFORE = """\
def _inner():
    return 1


# Explains the next function.
@cache
def _outer():
    return _inner()


def _used_elsewhere():
    return 2


@register(op)
def _registered():
    return 3


def _never_called():
    return 4


def target():
    return _outer() + _used_elsewhere() + _registered()
"""


def test_only_what_the_edit_left_without_a_caller_is_removed(tmp_path):
    (tmp_path / "edited.py").write_text(BEFORE)
    (tmp_path / "other.py").write_text("from edited import _used_elsewhere\n")
    edited = BEFORE.replace("_outer() + _used_elsewhere() + _registered()", "6")
    after = without_orphans(tmp_path / "edited.py", tmp_path, BEFORE, edited)
    assert_expected_inline(
        after.lstrip(),
        """\
def _used_elsewhere():
    return 2


@register(op)
def _registered():
    return 3


def _never_called():
    return 4


def target():
    return 6
""",
    )
