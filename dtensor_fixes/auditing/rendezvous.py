"""Finds out, through the store, whether every rank of a mesh has come to the same op.

A collective cannot ask that: an op under `if rank == 0` would leave it waiting for good. The first rank to see that all
have come, or to run out of patience, writes the verdict, and the others abide by it however late they are.
"""

import collections
import hashlib
import time

import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

_ALL_CAME, _GAVE_UP = b"all came", b"gave up"
# Ops that one rank runs alone tend to come in a row, so after the first of them it waits only this share of the time.
_PATIENCE_AFTER_A_MISS = 0.05

# A verdict stays in the store, so a later audit of the same op needs another key.
_meetings: collections.Counter[str] = collections.Counter()


class Rendezvous:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._missed_last: set[tuple[int, ...]] = set()

    def all_ranks_came(self, mesh: DeviceMesh, signature: str) -> bool:
        ranks = tuple(mesh.mesh.flatten().tolist())
        if len(ranks) == 1 or is_fake(mesh):
            return True
        digest = hashlib.sha256(f"{ranks} {signature}".encode()).hexdigest()[:24]
        _meetings[digest] += 1
        patience = self._timeout * (_PATIENCE_AFTER_A_MISS if ranks in self._missed_last else 1)
        # The rank that works alone is usually the first. The others wait at their next op, and should outlast it.
        patience *= 1 if dist.get_rank() == ranks[0] else 2
        came = _meet(f"dtensor-fixes/audit/{digest}/{_meetings[digest]}", len(ranks), patience)
        (self._missed_last.discard if came else self._missed_last.add)(ranks)
        return came


def is_fake(mesh: DeviceMesh) -> bool:
    return dist.get_backend(mesh.get_group(0)) == "fake"


def _meet(key: str, expected: int, patience: float) -> bool:
    store, verdict = dist.distributed_c10d._get_default_store(), f"{key}/verdict"
    if store.add(key, 1) == expected:
        return store.compare_set(verdict, "", _ALL_CAME) == _ALL_CAME
    started = time.monotonic()
    # The store's own `wait` logs an error when it times out.
    while not store.check([verdict]) and (waited := time.monotonic() - started) < patience:
        time.sleep(min(max(waited / 4, 2e-4), 0.1))
    return store.compare_set(verdict, "", _GAVE_UP) == _ALL_CAME
