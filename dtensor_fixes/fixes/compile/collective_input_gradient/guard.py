"""Apart from `patch`, which must not import Dynamo on the releases that need no guard."""

from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._guards import Source


def guard_requires_grad(source: Source, is_polymorphic_act: bool) -> None:
    if is_polymorphic_act:
        # The inner tensor does not say whether the input needs a gradient.
        install_guard(AttrSource(source, "requires_grad").make_guard(GuardBuilder.EQUALS_MATCH))
