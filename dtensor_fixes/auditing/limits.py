"""The audit's settings, as people type them."""

import math
import re

DEFAULT_MAX_BYTES = 256 * 2**20
DEFAULT_TIMEOUT = 10.0


def parse_bytes(size: float | str) -> int:
    """Takes a number, or text such as "512MB", "2 GiB" or "1e9"."""
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *(?:([kmgt])(i?))?b?", str(size).strip().lower().replace("_", ""))
    if match is None:
        raise ValueError(f"{size!r} is not a number of bytes; give one such as 1000000, '512MB' or '2GiB'")
    number, prefix, binary = match.groups()
    count = float(number) * (1024 if binary else 1000) ** ("kmgt".index(prefix) + 1 if prefix else 0)
    if math.isinf(count):
        raise ValueError(f"{size!r} is too large for a number of bytes; '1000TB' is as good as no limit")
    return int(count)
