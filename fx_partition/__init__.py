"""Cut FX graphs into pieces and tensors into chunks, without needless guards or size-only inputs."""

from fx_partition.chunks import split_size, split_tensor
from fx_partition.sizes import hoist_sym_sizes
from fx_partition.split import Piece, split_graph
from fx_partition.table import describe

__all__ = ["Piece", "describe", "hoist_sym_sizes", "split_graph", "split_size", "split_tensor"]
