from typing import Any

from torch._inductor.decomposition import decompositions

from meta_overrides.indexing import roll
from meta_overrides.unbacked import OpKernel


def rolling_any_length(original: OpKernel) -> OpKernel:
    return roll(original)


def inductor_tables() -> list[dict[Any, Any]]:
    return [decompositions]
