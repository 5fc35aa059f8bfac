"""Tells a rank whether it has the seed of the first rank of a group, with no collective.

The first rank never waits. It leaves in the group's store how many draws it has made, and at which of them its seed
changed. Another rank looks there only at its first draw after it was seeded.
"""

import dataclasses
import json
import logging
import time
import weakref

import torch.distributed as dist

_SECONDS_BEFORE_WARNING = 20
_PROGRESS = "dtensor-fixes/draws"
_SEED_CHANGE = "dtensor-fixes/seed/{}"

seeds_logger = logging.getLogger(__name__)


@dataclasses.dataclass
class _Draws:
    """What one rank remembers of its draws on one group."""

    count: int = 0
    # The seed, and how often `torch.manual_seed` had been called. The first rank's seed may change when ours does not.
    seeding: tuple[int, int] | None = None
    # How many of the first rank's changes of seed it has written, or this rank has read, and the last of those seeds.
    changes: int = 0
    first_seed: int | None = None


_draws: "weakref.WeakKeyDictionary[dist.ProcessGroup, _Draws]" = weakref.WeakKeyDictionary()
seedings = [0]


def repeats_first_rank(group: dist.ProcessGroup, seed: int, timeout: float) -> bool:
    """To be called once for each draw. False on the first rank itself."""
    draws, store = _draws.setdefault(group, _Draws()), dist.distributed_c10d._get_process_group_store(group)
    draws.count += 1
    if group.rank() == 0:
        if seed != draws.first_seed:
            store.set(_SEED_CHANGE.format(draws.changes), json.dumps([draws.count, seed]))
            draws.changes, draws.first_seed = draws.changes + 1, seed
        store.set(_PROGRESS, str(draws.count))
        return False
    if draws.seeding != (seed, seedings[0]):
        _wait_for_first_rank(store, draws.count, timeout)
        _read_changes(store, draws)
        draws.seeding = seed, seedings[0]
    return seed == draws.first_seed


def _wait_for_first_rank(store: dist.Store, count: int, timeout: float) -> None:
    problem = f"cpu-random-shards: rank {dist.get_rank()} draws a shard, and needs the seed of the mesh's first rank"
    advice = "Draw sharded tensors on every rank of the mesh, or draw into to_local()."
    started, has_warned = time.monotonic(), False
    while not store.check([_PROGRESS]) or int(store.get(_PROGRESS)) < count:
        waited = time.monotonic() - started
        if waited > timeout:
            raise RuntimeError(f"{problem}, for which it has waited in vain. {advice}")
        if waited > _SECONDS_BEFORE_WARNING and not has_warned:
            seeds_logger.warning("%s, for which it waits up to %d s. %s", problem, timeout, advice)
            has_warned = True
        time.sleep(min(max(waited / 4, 2e-4), 0.5))


def _read_changes(store: dist.Store, draws: _Draws) -> None:
    """Up to this draw, since the first rank may be ahead."""
    while store.check([_SEED_CHANGE.format(draws.changes)]):
        count, seed = json.loads(store.get(_SEED_CHANGE.format(draws.changes)))
        if count > draws.count:
            return
        draws.changes, draws.first_seed = draws.changes + 1, seed
