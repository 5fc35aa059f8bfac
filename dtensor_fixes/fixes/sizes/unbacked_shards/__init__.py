from dtensor_fixes.fixes.sizes.calls import GUARD_ERROR
from dtensor_fixes.patching.record import Fix, Releases, Wrap

FIX = Fix(
    id="unbacked-shards",
    symptom="Scattering or gathering a DTensor along a data-dependent dimension does not compile",
    errors=(GUARD_ERROR,),
    cause=("Shard asks whether the size divides by the number of ranks, to decide if it must pad for the collective."),
    change=("For an unbacked size, always pad to whole chunks before the collective and cut the result afterwards."),
    affected=Releases("2.9", "2.11"),
    patches=(
        Wrap("torch.distributed.tensor.placement_types:Shard._reduce_shard_tensor", by="reducing_any_length"),
        Wrap("torch.distributed.tensor.placement_types:Shard._to_replicate_tensor", by="gathering_any_length"),
        Wrap("torch.distributed.tensor.placement_types:Shard._replicate_to_shard", by="selecting_any_length"),
        Wrap("torch.distributed.tensor.placement_types:Shard._to_new_shard_dim", by="resharding_any_length"),
        Wrap(
            "torch.distributed.tensor.placement_types:Shard.local_shard_size_and_offset",
            by="measuring_any_length",
            releases=Releases("2.10", "2.11"),
        ),
        Wrap(
            "torch.distributed.tensor.placement_types:Shard._local_shard_size_and_offset",
            by="measuring_any_length",
            releases=Releases("2.9", "2.9"),
        ),
    ),
)
