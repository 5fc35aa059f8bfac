import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from dtensor_fixes.reproducers.harness import isolated, make_mesh


@isolated(fake=4)
def reproduce() -> None:
    """Only plans are checked: a CPU has no kernel for blocks, and gloo cannot gather float8."""
    mesh, float8 = make_mesh(2, 2), torch.float8_e4m3fn

    def matrix(rows: int, columns: int, dtype: torch.dtype, placement: Placement) -> DTensor:
        local = torch.empty(rows, columns, dtype=dtype, device="meta")
        return DTensor.from_local(local, mesh, [Replicate(), placement])

    x, weight = matrix(16, 128, float8, Replicate()), matrix(224, 128, float8, Shard(0))
    scale, pending = matrix(1, 1, torch.float32, Replicate()), matrix(1, 1, torch.float32, Partial("max"))
    # CommDebugMode would need numpy.
    with torch.autograd.profiler.profile() as profile:
        torch._scaled_mm(x, weight.t(), scale, pending, out_dtype=torch.bfloat16)
    is_reduced = any("all_reduce" in event.name for event in profile.function_events)
    assert is_reduced, "silently wrong: each rank scales by its own maximum"

    if torch.__version__ >= "2.10":  # which has scales by blocks
        # The second rank's rows of the weight start at 224, and its scales are those from row 256 on.
        by_row, by_block = matrix(16, 1, torch.float32, Replicate()), matrix(2, 1, torch.float32, Shard(0))
        got = torch._scaled_mm(x, weight.t(), by_row, by_block.t(), out_dtype=torch.bfloat16)
        assert got.placements[1] != Shard(1), "silently wrong: the weight is cut inside a block"
