"""Fixes as one series of patches, each of which applies on top of those before it.

It is for building or patching torch, so it has no tests, whose files a wheel lacks.
"""

from __future__ import annotations

import collections
import itertools
import textwrap
from collections.abc import Mapping
from typing import NamedTuple

from dtensor_fixes.export.definitions import Definition
from dtensor_fixes.export.diff import Editor, Files, diff_between
from dtensor_fixes.export.edits import Hunk
from dtensor_fixes.export.kit import installed_workaround
from dtensor_fixes.patching.record import Fix

_SHARED_BODY = (
    "The helpers and the pipeline that more than one of the following patches uses. Alone, they change no result."
)


class _Step(NamedTuple):
    name: str
    subject: str
    paragraphs: list[str]
    edits: list[Hunk]


def make_series(edits: Mapping[Fix, list[Hunk]]) -> dict[str, str]:
    """The text of each patch, by file name. `edits` has each fix after those that it requires."""
    editor = Editor(itertools.chain.from_iterable(edits.values()))
    fixes_per_edit: collections.Counter[Hunk] = collections.Counter()
    fixes_per_helper: collections.Counter[Definition] = collections.Counter()
    for hunks in edits.values():
        fixes_per_edit.update(hunks)
        fixes_per_helper.update({helper for hunk in hunks for helper in hunk.definitions})
    shared_edits = [edit for edit, count in fixes_per_edit.items() if count > 1]
    shared_helpers = [helper for helper, count in fixes_per_helper.items() if count > 1]

    steps = [_Step(fix.id, f"Fix: {fix.symptom.rstrip('.')}", _paragraphs(fix), own) for fix, own in edits.items()]
    if shared_edits or shared_helpers:
        steps.insert(0, _Step("shared-code", "Add the code that several fixes share", [_SHARED_BODY], shared_edits))
    patches: dict[str, str] = {}
    made: list[Hunk] = []
    before: Files = {}
    for number, step in enumerate(steps, start=1):
        made += step.edits
        after = editor.files_with(made, shared_helpers)
        patches[f"{number:04}-{step.name}.patch"] = _mail(step, f"{number}/{len(steps)}", diff_between(before, after))
        before = after
    return patches


def _paragraphs(fix: Fix) -> list[str]:
    paragraphs = [fix.cause, fix.change]
    if workaround := installed_workaround(fix):
        paragraphs.append(f"This is a workaround. {workaround}")
    return paragraphs


def _mail(step: _Step, position: str, diff: str) -> str:
    """In the format that `git format-patch` writes, whose first line is always this one."""
    body = "\n\n".join(
        textwrap.fill(paragraph, 72, break_long_words=False, break_on_hyphens=False) for paragraph in step.paragraphs
    )
    return (
        f"From {'0' * 40} Mon Sep 17 00:00:00 2001\n"
        "From: dtensor-fixes <dtensor-fixes@localhost>\n"
        f"Subject: [PATCH {position}] {step.subject}\n"
        "Content-Type: text/plain; charset=UTF-8\n"
        f"\n{body}\n---\n{diff}"
    )
