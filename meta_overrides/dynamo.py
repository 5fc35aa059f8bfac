"""Overrides for functions whose guard is in Python, ahead of any op, such as the shape test in `F.mse_loss`.

Dynamo and TorchScript know those functions by identity, and eager code calls them too. So they stay as they are,
and the override acts where Dynamo is about to put a call of one into the graph.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

from meta_overrides.unbacked import LeftToTorch, accepts

CallFunction = Callable[..., Any]
# Dynamo traces `stand_in(function, *args, **kwargs)` in the place of the call.
StandIn = Callable[..., Any]
# Gets the call's arguments, with fake tensors. It may add runtime assertions, and may name a stand-in.
CallRule = Callable[..., StandIn | None]


def with_call_rules(call_function: CallFunction, rules: Mapping[Any, CallRule]) -> CallFunction:
    """Makes `TorchInGraphFunctionVariable.call_function` consult the rule of the function that is called."""
    rules_by_id = {id(function): rule for function, rule in rules.items()}  # not every callable is hashable

    @functools.wraps(call_function)
    def call_function_with_rules(self: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        rule = rules_by_id.get(id(self.value))
        if rule is not None and accepts(rule, *args, **kwargs):  # A malformed call is torch's to report.
            from torch._dynamo.variables import UserFunctionVariable  # slow, and the kernels do without it

            stand_in, options = None, {name: _example_of(value) for name, value in kwargs.items()}
            with contextlib.suppress(LeftToTorch):
                stand_in = rule(*map(_example_of, args), **options)
            if stand_in is not None:
                return UserFunctionVariable(stand_in).call_function(tx, [self, *args], kwargs)
        return call_function(self, tx, args, kwargs)

    return call_function_with_rules


def _example_of(variable: Any) -> Any:
    from torch._dynamo.variables import ConstantVariable, SymNodeVariable, TensorVariable

    if isinstance(variable, (TensorVariable, SymNodeVariable)):
        return variable.as_proxy().node.meta["example_value"]
    return variable.as_python_constant() if isinstance(variable, ConstantVariable) else variable
