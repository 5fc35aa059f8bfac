"""Cut FX graphs into pieces and tensors into chunks, without needless guards or size-only inputs."""

from fx_partition.chunks import split_size, split_tensor

__all__ = ["split_size", "split_tensor"]
