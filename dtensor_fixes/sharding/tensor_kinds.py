"""Sorts DTensors into kinds, which are the same object for equal specs.

Specs are compared and hashed in Python. For the lists of an optimizer, that would take longer than the step itself. So
each spec is looked at once, and the loops over lists are left to `map`.
"""

import dataclasses
import operator
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from torch.distributed.tensor._dtensor_spec import DTensorSpec


class TensorKind:
    def __init__(self, spec: DTensorSpec) -> None:
        self.mesh = spec.mesh
        self.is_pending = any(placement.is_partial() for placement in spec.placements)


_spec_of = operator.attrgetter("_spec")
_cached_hash_of = operator.attrgetter("_hash")
_fields_of = operator.attrgetter(*(field.name for field in dataclasses.fields(DTensorSpec)))
_kinds_by_fields: "weakref.WeakValueDictionary[Hashable, TensorKind]" = weakref.WeakValueDictionary()
# By the id of a live spec and by its cached hash, which it drops when one of its fields is assigned to.
_kinds_by_spec: dict[tuple[int, int], TensorKind] = {}


def kinds_of(tensors: Sequence[Any]) -> list[TensorKind] | None:
    """None unless all are DTensors with static sizes."""
    try:
        specs = list(map(_spec_of, tensors))
    except AttributeError:
        return None
    try:
        return list(map(_kinds_by_spec.__getitem__, zip(map(id, specs), map(_cached_hash_of, specs))))
    except KeyError:
        pass
    try:
        return list(map(kind_of_spec, specs))
    except TypeError:
        return None  # A symbolic size cannot be hashed.


def kind_of_spec(spec: DTensorSpec) -> TensorKind:
    key = id(spec), hash(spec)
    if key not in _kinds_by_spec:
        _kinds_by_spec[key] = _kinds_by_fields.setdefault(_fields_of(spec), TensorKind(spec))
        weakref.finalize(spec, _kinds_by_spec.pop, key, None).atexit = False
    return _kinds_by_spec[key]
