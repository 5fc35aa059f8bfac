import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor.placement_types import Shard

from dtensor_fixes.patching.effects import note_effect
from meta_overrides.unbacked import Size, is_unbacked, is_undecided

Method = Callable[..., torch.Tensor]


def reducing_any_length(original: Method) -> Method:
    @functools.wraps(original)
    def _reduce_shard_tensor(
        self: Shard, tensor: torch.Tensor, mesh: DeviceMesh, reduce_op: str, mesh_dim: int
    ) -> torch.Tensor:
        length, ranks = tensor.size(self.dim), mesh.size(mesh_dim)
        if not _needs_general_path(self, length, ranks) or mesh.get_coordinate() is None:
            return original(self, tensor, mesh, reduce_op, mesh_dim)
        note_effect(
            "unbacked-shards", "redistribute", f"to {self!r}: a data-dependent length is padded for a reduce-scatter"
        )
        padded = _rows_padded_to(tensor.movedim(self.dim, 0), _chunk_length(length, ranks) * ranks)
        chunk = original(Shard(0), padded, mesh, reduce_op, mesh_dim)
        own_length, _ = _shard_span(length, ranks, mesh.get_local_rank(mesh_dim))
        return _cut(chunk, 0, 0, own_length).movedim(0, self.dim).contiguous()

    return _reduce_shard_tensor


def gathering_any_length(original: Method) -> Method:
    @functools.wraps(original)
    def _to_replicate_tensor(
        self: Shard, local_tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int, current_logical_shape: list[Size]
    ) -> torch.Tensor:
        length, ranks = current_logical_shape[self.dim], mesh.size(mesh_dim)
        if not _needs_general_path(self, length, ranks):
            return original(self, local_tensor, mesh, mesh_dim, current_logical_shape)
        note_effect(
            "unbacked-shards", "redistribute", f"from {self!r}: a data-dependent length is padded for an all-gather"
        )
        chunk = _rows_padded_to(local_tensor.movedim(self.dim, 0), _chunk_length(length, ranks))
        padded = original(Shard(0), chunk, mesh, mesh_dim, [chunk.size(0) * ranks, *chunk.shape[1:]])
        return _cut(padded, 0, 0, length).movedim(0, self.dim).contiguous()

    return _to_replicate_tensor


def selecting_any_length(original: Method) -> Method:
    @functools.wraps(original)
    def _replicate_to_shard(
        self: Shard, local_tensor: torch.Tensor, mesh: DeviceMesh, mesh_dim: int, shard_index: int
    ) -> torch.Tensor:
        length, ranks = local_tensor.size(self.dim), mesh.size(mesh_dim)
        # Even a length that divides is a problem here: torch.chunk asks whether it is 0.
        if type(self) is not Shard or not (is_undecided(length == 0) or _needs_general_path(self, length, ranks)):
            return original(self, local_tensor, mesh, mesh_dim, shard_index)
        own_length, start = _shard_span(length, ranks, shard_index)
        return _cut(local_tensor, self.dim, start, own_length).clone()

    return _replicate_to_shard


def resharding_any_length(original: Method) -> Method:
    @functools.wraps(original)
    def _to_new_shard_dim(
        self: Shard,
        local_tensor: torch.Tensor,
        mesh: DeviceMesh,
        mesh_dim: int,
        current_logical_shape: list[Size],
        new_shard_dim: int,
    ) -> torch.Tensor:
        lengths = current_logical_shape[self.dim], current_logical_shape[new_shard_dim]
        is_general = any(_needs_general_path(self, length, mesh.size(mesh_dim)) for length in lengths)
        if not is_general or mesh.get_coordinate() is None:
            return original(self, local_tensor, mesh, mesh_dim, current_logical_shape, new_shard_dim)
        # The all-to-all op cuts with torch.chunk, which guards, so this gathers and selects as it does on a CPU.
        whole = self._to_replicate_tensor(local_tensor, mesh, mesh_dim, current_logical_shape)
        return Shard(new_shard_dim)._replicate_to_shard(whole, mesh, mesh_dim, mesh.get_local_rank(mesh_dim))

    return _to_new_shard_dim


def measuring_any_length(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def local_shard_size_and_offset(curr_local_size: Size, num_chunks: int, rank: int) -> tuple[Size, Size]:
        if is_undecided(curr_local_size % num_chunks == 0):
            return _shard_span(curr_local_size, num_chunks, rank)
        return original(curr_local_size, num_chunks, rank)

    return local_shard_size_and_offset


def _needs_general_path(placement: Shard, length: Size, ranks: int) -> bool:
    return is_unbacked(length) and type(placement) is Shard and is_undecided(length % ranks == 0)


def _chunk_length(length: Size, ranks: int) -> Size:
    return (length + ranks - 1) // ranks


def _shard_span(length: Size, ranks: int, rank: int) -> tuple[Size, Size]:
    """The length and the start of a rank's shard, as `torch.chunk` cuts."""
    chunk = _chunk_length(length, ranks)
    start = torch.sym_min(chunk * rank, length)
    note_effect("unbacked-shards", "shard size", f"the length {length} is cut without a guard")
    return torch.sym_max(torch.sym_min(chunk, length - chunk * rank), 0), start


def _rows_padded_to(tensor: torch.Tensor, rows: Size) -> torch.Tensor:
    missing = rows - tensor.size(0)
    torch._check(missing >= 0)
    return torch.cat([tensor, tensor.new_zeros(missing, *tensor.shape[1:])])


def _cut(tensor: torch.Tensor, dim: int, start: Size, length: Size) -> torch.Tensor:
    # The shape solver cannot prove these, and without them the result would get a new unbacked size.
    torch._check(start <= tensor.size(dim))
    torch._check(start + length <= tensor.size(dim))
    return tensor.narrow(dim, start, length)
