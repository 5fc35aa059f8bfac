"""How the benchmarks report patched over stock."""

import statistics
from collections.abc import Sequence


def describe_ratio(turns: Sequence[Sequence[float]]) -> str:
    """Each turn has stock's seconds and then the patched ones."""
    ratios = [patched / stock for stock, patched in turns]
    stock_ms = 1000 * statistics.median(stock for stock, _ in turns)
    return f"{statistics.median(ratios):.3f}x ({min(ratios):.3f} to {max(ratios):.3f}) stock's {stock_ms:.0f} ms"
