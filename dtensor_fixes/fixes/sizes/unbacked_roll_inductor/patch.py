from typing import Any

from torch._inductor.decomposition import decompositions


def inductor_tables() -> list[dict[Any, Any]]:
    return [decompositions]
