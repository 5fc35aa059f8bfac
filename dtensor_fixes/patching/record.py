"""What a fix declares about itself, and what the mechanism reports back.

These are named tuples and plain classes because importing `dataclasses` would use a third of the package's import time.
Their annotations are not postponed, because a named tuple compiles those that are.
"""

import enum
import functools
import re
from typing import NamedTuple

from dtensor_fixes.patching.anchors import Anchor

# "package.module:function" or "package.module:Class.method"
Target = str


@functools.cache
def minor_release(version: str) -> tuple[int, int]:
    """`(2, 10)` for "2.10", "2.10.1" and "2.10.0.dev20251101+cu128"."""
    major, minor = re.findall(r"\d+", version)[:2]
    return int(major), int(minor)


def module_of(target: Target) -> str:
    return target.partition(":")[0]


def aten(names: str) -> tuple[str, ...]:
    """`("aten.add", "aten.mul.Tensor")` for "add mul.Tensor"."""
    return tuple(f"aten.{name}" for name in names.split())


def attributes(owner: str, names: str) -> tuple[str, ...]:
    """`("m:Class.a", "m:Class.b")` for "m:Class" and "a b"."""
    return tuple(f"{owner}.{name}" for name in names.split())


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


class Patch:
    """One change to a library. The subclasses say what becomes of `by`."""

    # The patches that it needs to have any effect, and that it may share with other fixes.
    brings: "tuple[Patch, ...]" = ()

    def __init__(
        self,
        target: Target,
        by: str,
        releases: Releases | None = None,
        tables: str | None = None,
        reads: tuple[str, ...] = (),
        may_follow: bool = False,
        observer: str | None = None,
    ) -> None:
        self.target = target
        # A function in the fix's patch.py, or "module:function".
        self.by = by
        # The releases that take this patch, if not all that the fix affects.
        self.releases = releases
        # A function, named like `by`, that returns the dicts (kernel or handler tables) which also hold the target.
        self.tables = tables
        # The private attributes that the code uses, as "module:Class.attribute". Unknown source must have them.
        self.reads = reads
        # Whether other patches land without waiting for this target's module, which may never be imported.
        self.may_follow = may_follow
        # "module:function". `observer(fix_id, patch, by)` returns `by` with its effects recorded. Kits go without it.
        self.observer = observer

    def is_for(self, version: str) -> bool:
        return self.releases is None or self.releases.include(version)


class Edit(Patch):
    """The statements of `by` go before, after or in the place of an anchor; `splice` says how `by` is written.

    With no `by`, what `replace` names is removed. An edit applies wherever its anchor fits exactly one place, so it
    must be harmless where the fault has been mended.
    """

    def __init__(
        self,
        target: Target,
        by: str = "",
        releases: Releases | None = None,
        *,
        before: Anchor | None = None,
        replace: Anchor | None = None,
        after: Anchor | None = None,
        reads: tuple[str, ...] = (),
        may_follow: bool = False,
    ) -> None:
        super().__init__(target, by, releases, reads=reads, may_follow=may_follow)
        anchors = {"before": before, "replace": replace, "after": after}
        [(self.position, self.anchor)] = [(position, anchor) for position, anchor in anchors.items() if anchor]


class Replace(Patch):
    """`by` takes the target's place. It applies only to a target whose source is known.

    A kit keeps the target's docstring, unless `by` has one.
    """


class Wrap(Patch):
    """`by(target)` takes the target's place. It must be harmless where the fault has been mended."""


class Table(NamedTuple):
    """A table that torch keeps by operator, and what it takes to add to it."""

    # What one entry is called.
    entry: str
    # A function that reads or fills the table. Entries land with its module, and it stays as it is.
    target: Target
    # "module:function". `entries(by, ops)` yields (dict, key, value); a value of None takes the key out.
    entries: str
    # These three are as for any patch.
    observer: str | None = None
    reads: tuple[str, ...] = ()
    brings: tuple[Patch, ...] = ()
    # The releases that have the table, if not all.
    releases: Releases | None = None


class Entry(Patch):
    """`by` goes into a table for each of `ops`. "aten.add.Tensor" names one overload, and "aten.add" all of them."""

    def __init__(self, table: Table, by: str, ops: tuple[str, ...] = (), releases: Releases | None = None) -> None:
        super().__init__(table.target, by, releases or table.releases, reads=table.reads, observer=table.observer)
        self.table, self.ops, self.brings = table, ops, table.brings


# The observer of code that runs only while compiling, and that need not record its effects: they are watched for.
WATCH_COMPILER = "dtensor_fixes.patching.departures:noting_departures"

# `by(kernel)` takes the place of each op's kernel under the Python dispatcher, which eager code does not use: the
# composite kernel if the op has one, and else its meta kernel. It must be harmless where the op has been mended.
# Two fixes may name one op only if one requires the other, so that they come off in the reverse of their order.
KERNELS = Table(
    "kernel",
    "torch.fx.experimental.symbolic_shapes:has_free_unbacked_symbols",
    "dtensor_fixes.patching.kernels:kernel_entries",
    WATCH_COMPILER,
    reads=(*attributes("torch._ops:OperatorBase", "py_kernels _dispatch_cache"), "torch._ops:OpOverload._op_dk"),
)
# `by(decomposition)` takes the place of each op's decomposition, for fake tensors and for Inductor.
DECOMPOSITIONS = KERNELS._replace(entry="decomposition", entries="dtensor_fixes.patching.kernels:decomposition_entries")


class Fix(NamedTuple):
    """One fault and its repair. `status`, `check`, `export` and the tables in the docs are made from this."""

    id: str
    symptom: str
    cause: str
    change: str
    affected: Releases
    patches: tuple[Patch, ...]
    library: str = "torch"
    # Parts of the messages that users see on stock, in any release.
    errors: tuple[str, ...] = ()
    # Whether stock can give a wrong result with no error.
    silent: bool = False
    reports: tuple[str, ...] = ()
    # Upstream's tests and lists of expected failures that hold it to the old behaviour, as "test/file.py::name".
    pinned_by: tuple[str, ...] = ()
    # Code whose behaviour the fix relies on. It is not patched, but its source must be known.
    witnesses: tuple[Target, ...] = ()
    # Code that only tells releases apart, such as where upstream's own repair landed.
    landmarks: tuple[Target, ...] = ()
    # Ids of the fixes that this one cannot work without.
    requires: tuple[str, ...] = ()
    # The releases of torch of which that is true, if not of all.
    requires_on: Releases | None = None
    # Why the patches leave the cause as it is, if they do. The kit then says so, and has a bug report too.
    workaround: str = ""
    # The releases of which that is true, if not of all.
    workaround_on: Releases | None = None

    @property
    def name(self) -> str:
        """The name of the fix's folder."""
        return self.id.replace("-", "_")

    @property
    def modules(self) -> set[str]:
        return {module_of(patch.target) for patch in _with_those_brought(self.patches)}

    @property
    def targets(self) -> tuple[Target, ...]:
        patched = [patch.target for patch in _with_those_brought(self.patches)]
        return tuple(dict.fromkeys([*patched, *self.witnesses, *self.landmarks]))

    def requirements_for(self, version: str | None) -> tuple[str, ...]:
        is_exempt = version is not None and self.requires_on is not None and not self.requires_on.include(version)
        return () if is_exempt else self.requires

    def workaround_for(self, version: str) -> str:
        return self.workaround if self.workaround_on is None or self.workaround_on.include(version) else ""

    def patches_for(self, version: str) -> tuple[Patch, ...]:
        if not self.affected.include(version):
            return ()
        own = [patch for patch in self.patches if patch.is_for(version)]
        return tuple(patch for patch in _with_those_brought(own) if patch.is_for(version))


def _with_those_brought(patches: "tuple[Patch, ...] | list[Patch]") -> list[Patch]:
    return list(dict.fromkeys([*patches, *(brought for patch in patches for brought in patch.brings)]))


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
