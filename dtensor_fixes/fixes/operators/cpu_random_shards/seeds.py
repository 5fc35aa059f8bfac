"""Tells a rank whether it has the seed of the first rank of a group, with no collective.

The first rank never waits. It leaves in the group's store how many draws it has made, and before which of them it was
seeded. Another rank looks there only at its first draw after it was seeded.
"""

import dataclasses
import json
import weakref
from typing import NamedTuple

import torch.distributed as dist

from dtensor_fixes.sharding.meeting import wait_until

_PROGRESS = "dtensor-fixes/draws"
_SEEDING = "dtensor-fixes/seeding/{}"


class Seeding(NamedTuple):
    draw: int  # the first after it
    # Of `torch.manual_seed` so far. They tell of a seeding that gives this rank its old seed, and others a new one.
    calls: int
    seed: int


@dataclasses.dataclass
class _Draws:
    """What one rank remembers of its draws on one group."""

    count: int = 0
    own: Seeding | None = None
    # How many the first rank has written, or this rank has read, and the seed of the last.
    seedings_of_first: int = 0
    first_seed: int | None = None


_draws: "weakref.WeakKeyDictionary[dist.ProcessGroup, _Draws]" = weakref.WeakKeyDictionary()
seedings = [0]


def repeats_first_rank(group: dist.ProcessGroup, seed: int, timeout: float) -> bool:
    """To be called once for each draw. False on the first rank itself."""
    draws, store = _draws.setdefault(group, _Draws()), dist.distributed_c10d._get_process_group_store(group)
    draws.count += 1
    seeding = Seeding(draws.count, seedings[0], seed)
    is_seeded_anew = draws.own is None or (draws.own.calls, draws.own.seed) != (seeding.calls, seed)
    if group.rank() == 0:
        if is_seeded_anew:
            store.set(_SEEDING.format(draws.seedings_of_first), json.dumps(seeding))
            draws.seedings_of_first, draws.own = draws.seedings_of_first + 1, seeding
        store.set(_PROGRESS, str(draws.count))
        return False
    if is_seeded_anew:
        _catch_up(store, draws, seeding, timeout)
        draws.own = seeding
    return seed == draws.first_seed


def _has_caught_up(store: dist.Store, draws: _Draws, own: Seeding) -> bool:
    """Reads the first rank's seedings up to this draw. That rank may be ahead."""
    has_come = store.check([_PROGRESS]) and int(store.get(_PROGRESS)) >= draws.count
    follows_a_call = draws.own is None or draws.own.calls != own.calls
    while store.check([_SEEDING.format(draws.seedings_of_first)]):
        first = Seeding(*json.loads(store.get(_SEEDING.format(draws.seedings_of_first))))
        is_same_call = follows_a_call and first.calls == own.calls
        if first.draw > draws.count and not is_same_call:
            break
        draws.seedings_of_first, draws.first_seed = draws.seedings_of_first + 1, first.seed
        if is_same_call:
            draws.count = first.draw  # in case one of the two has drawn alone since the last seeding
            return True
    return has_come


def _catch_up(store: dist.Store, draws: _Draws, own: Seeding, timeout: float) -> None:
    problem = f"cpu-random-shards: rank {dist.get_rank()} draws a shard, and needs the seed of the mesh's first rank"
    advice = "Draw sharded tensors on every rank of the mesh, or draw into to_local()."
    warning = f"{problem}, for which it waits up to {int(timeout)} s. {advice}"
    if not wait_until(lambda: _has_caught_up(store, draws, own), timeout, warning):
        raise RuntimeError(f"{problem}, for which it has waited in vain. {advice}")
