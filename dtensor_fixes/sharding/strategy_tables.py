"""The places that hold torch's strategy functions, for a patch that wraps one of those."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from torch.distributed.tensor._api import DTensor

from dtensor_fixes.patching.ops import resolve_ops


class Closure(MutableMapping[int, Any]):
    """A function's free variables as a table."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._cells = function.__closure__ or ()

    def __getitem__(self, position: int) -> Any:
        return self._cells[position].cell_contents

    def __setitem__(self, position: int, value: Any) -> None:
        self._cells[position].cell_contents = value

    def __delitem__(self, position: int) -> None:
        raise TypeError("a closure keeps its variables")

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self._cells)


def strategy_tables(names: tuple[str, ...]) -> list[MutableMapping[Any, Any]]:
    """The strategies that torch derives for in-place and `out=` variants hold that of their base op in a closure."""
    propagator = DTensor._op_dispatcher.sharding_propagator
    single_dim = getattr(propagator, "op_single_dim_strategy_funcs", {})
    infos = [single_dim[op] for op in resolve_ops(names) if op in single_dim]
    derived = [Closure(info.func) for info in infos if info.func.__module__.endswith(".autogen")]
    return [propagator.op_strategy_funcs, *(info.__dict__ for info in infos), *derived]
