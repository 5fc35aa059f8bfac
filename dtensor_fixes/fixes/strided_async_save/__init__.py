from dtensor_fixes.patching.record import Decorate, Fix, Releases

FIX = Fix(
    id="strided-async-save",
    symptom="async_save fails for a state dict that holds an uneven interleaved shard",
    error="AssertionError",
    cause=(
        "Staging makes its copy of a DTensor with new_empty, which redistributes an uneven source. These releases "
        "cannot redistribute a _StridedShard that no Shard follows."
    ),
    change="A strided DTensor is staged as a copy of its local tensor with the same spec.",
    affected=Releases("2.10", "2.11"),
    patches=(
        Decorate(
            "torch.distributed.checkpoint._state_dict_stager:StateDictStager._offload_tensor",
            by="staging_the_local_tensor",
        ),
    ),
    witnesses=("torch.distributed.tensor._redistribute:_gen_transform_infos_non_cached",),
)
