"""What the records of the families share. They are read without torch, so this does not import it."""

from dtensor_fixes.patching.record import WATCH_COMPILER, Wrap

GUARD_ERROR = "Could not guard on data-dependent expression"


def call_rules(by: str) -> Wrap:
    """The patch for a decorator that `meta_overrides.dynamo.with_call_rules` makes."""
    return Wrap("torch._dynamo.variables.torch:TorchInGraphFunctionVariable.call_function", by, observer=WATCH_COMPILER)
