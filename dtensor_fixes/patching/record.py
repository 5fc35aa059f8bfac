"""What a fix declares about itself, and what the mechanism reports back.

These are named tuples because importing `dataclasses` would use a third of the package's import time budget.
Their annotations are not postponed, because a named tuple compiles those that are.
"""

import enum
import re
from typing import NamedTuple

# "package.module:function" or "package.module:Class.method"
Target = str


def minor_release(version: str) -> tuple[int, int]:
    """`(2, 10)` for "2.10", "2.10.1" and "2.10.0.dev20251101+cu128"."""
    major, minor = re.findall(r"\d+", version)[:2]
    return int(major), int(minor)


def module_of(target: Target) -> str:
    return target.partition(":")[0]


class Releases(NamedTuple):
    """An inclusive range of minor releases. Without `last`, the range is still open."""

    first: str
    last: str | None = None

    def include(self, version: str) -> bool:
        return minor_release(version) >= minor_release(self.first) and not self.end_before(version)

    def end_before(self, version: str) -> bool:
        return self.last is not None and minor_release(self.last) < minor_release(version)

    def __str__(self) -> str:
        if self.last is None:
            return f"{self.first} and later"
        return self.first if self.first == self.last else f"{self.first} to {self.last}"


class Patch(NamedTuple):
    target: Target
    # A function in the fix's patch.py, or "module:function".
    by: str
    # The releases that take this patch, if not all that the fix affects.
    releases: Releases | None = None
    # A function, named like `by`, that returns the dicts (kernel or handler tables) which also hold the target.
    tables: str | None = None


class Replace(Patch):
    """`by` takes the target's place."""


class Decorate(Patch):
    """`by(target)` takes the target's place."""


class Fix(NamedTuple):
    """One fault and its repair. `status`, `check`, `export` and the tables in the docs are made from this."""

    id: str
    symptom: str
    cause: str
    change: str
    affected: Releases
    patches: tuple[Patch, ...]
    library: str = "torch"
    # Parts of the messages that users see on stock, in any release; none if the result is silently wrong or slow.
    errors: tuple[str, ...] = ()
    reports: tuple[str, ...] = ()
    # Fingerprinted but not patched: code that the fix relies on, or where upstream's own repair landed.
    witnesses: tuple[Target, ...] = ()
    # Ids of fixes without which this one would be wrong.
    requires: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The name of the fix's package and of its reproducer's module."""
        return self.id.replace("-", "_")

    @property
    def modules(self) -> set[str]:
        return {module_of(patch.target) for patch in self.patches}

    @property
    def targets(self) -> tuple[Target, ...]:
        return tuple(dict.fromkeys([patch.target for patch in self.patches] + list(self.witnesses)))

    def patches_for(self, version: str) -> tuple[Patch, ...]:
        if not self.affected.include(version):
            return ()
        return tuple(patch for patch in self.patches if patch.releases is None or patch.releases.include(version))


class State(str, enum.Enum):
    APPLIED = "applied"
    PENDING = "pending"
    NOT_NEEDED = "not-needed"
    DISABLED = "disabled"
    UNRECOGNIZED = "unrecognized"

    def __str__(self) -> str:
        return self.value


class Status(NamedTuple):
    id: str
    state: State
    reason: str


class PatchError(RuntimeError):
    """A fix could not be applied, and `DTENSOR_FIXES_STRICT` is set."""
