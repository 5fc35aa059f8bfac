from expecttest import assert_expected_inline

from dtensor_fixes.export.notes import without_notes

SOURCE = """\
import math
from dtensor_fixes.patching.effects import note_effect

def repaired(x):
    # Stock is right for the others.
    if x < 0:
        note_effect(
            "a-fix", "an op", f"{x}"
        )
    if math.isnan(x):
        note_effect("a-fix", "an op", "NaN")
        return 0
    return x
"""


def test_notes_go_with_their_conditions_and_comments():
    assert_expected_inline(
        without_notes(SOURCE),
        """\
import math

def repaired(x):
    if math.isnan(x):
        return 0
    return x
""",
    )


def test_an_error_does_not_name_its_fix():
    source = 'raise ValueError(f"partial-cast: {x} is pending", "note: kept")\n'
    assert_expected_inline(without_notes(source), """raise ValueError(f"{x} is pending", "note: kept")\n""")
