"""In what way a patched outcome is worse than stock's."""

from scripts.sweep.journal import Record

# Stock can be right on a pending reduction by luck, as when all terms are positive. So this one is only listed.
REDUCED_EARLIER = "reduced earlier"


def regression(stock: Record, patched: Record) -> str | None:
    if stock["verdict"] != "right" or patched["verdict"] == "skipped":
        return None
    if patched["verdict"] != "right":
        return str(patched["verdict"])
    is_placed_otherwise = stock.get("placements") != patched.get("placements")
    if not is_placed_otherwise and patched.get("collectives", 0) <= stock.get("collectives", 0):
        return None
    if "P(" in stock["detail"] + stock["placements"]:
        return REDUCED_EARLIER
    return "other placements" if is_placed_otherwise else "more collectives"


def describe_change(stock: Record, patched: Record) -> str:
    if patched["verdict"] != "right":
        return str(patched["detail"])
    before, after = (f"{run['placements']} with {run['collectives']} collectives" for run in (stock, patched))
    return f"{patched['detail']}: {before} -> {after}"
