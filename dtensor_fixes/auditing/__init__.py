"""Checks a job's own DTensor ops against the same ops on full tensors. It knows no particular fix.

`interception` hands each op to the `auditor`, which picks those that are new. For such a call every rank keeps its
`pieces` of the inputs and results, the ranks meet in the store (`rendezvous`) and gather them, and `verdict` compares
the results with the `reference` within a `tolerance`. Torch is imported only once an audit begins.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from dtensor_fixes.auditing.limits import DEFAULT_MAX_BYTES, DEFAULT_TIMEOUT, parse_bytes

if TYPE_CHECKING:
    from dtensor_fixes.auditing.result import AuditResult

__all__ = ["audit"]


def audit(
    max_bytes: int | str = DEFAULT_MAX_BYTES, *, timeout: float = DEFAULT_TIMEOUT
) -> AbstractContextManager[AuditResult]:
    """Checks each new DTensor op in a `with` block against the same op on the full tensors. Use it on every rank.

    The block gets a result with `findings`, `not_checked` and `checked`. An op is not checked if that would gather more
    than `max_bytes`, a number or text such as "1GB", or if not all ranks of its mesh come to it in `timeout` seconds.
    """
    limit = parse_bytes(max_bytes)
    if not isinstance(timeout, int | float) or not timeout > 0:
        raise ValueError(f"timeout is a positive number of seconds, not {timeout!r}")
    from dtensor_fixes.auditing.interception import auditing

    return auditing(limit, timeout)
