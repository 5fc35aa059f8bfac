from dtensor_fixes.patching.anchors import END, argument_of, call_of, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_SOURCE_ID = "torch._dynamo.package:CompilePackage.source_id_from_fn"

FIX = Fix(
    id="rank-cache-key",
    symptom="Where ranks share a cache folder, one runs the graph that another compiled, with the wrong offsets",
    silent=True,
    cause=(
        "Tracing through a DTensor writes the rank's offsets, sizes and process groups into the graph, but the key "
        "under which that graph is cached is the same on every rank."
    ),
    change=(
        "AOTAutograd's key includes the rank if the graph uses a DTensor. Dynamo's precompile key is needed before "
        "that is known, so it includes the rank in every job of several ranks, from the RANK variable if there is no "
        "process group yet. Neither does under compile_on_one_rank. A restart finds each rank's own entry."
    ),
    affected=Releases("2.10"),
    reports=("pytorch/pytorch#188390",),
    patches=(
        Edit(_SOURCE_ID, "hash_rank_too", Releases("2.10", "2.15"), before=return_of()),
        Edit(_SOURCE_ID, "append_rank", Releases("2.16"), replace=argument_of(call_of("_hash_source"), 0)),
        Edit(
            "torch._functorch._aot_autograd.autograd_cache:AOTAutogradCacheDetails.__init__",
            "add_rank_to_details",
            Releases("2.12"),
            after=END,
        ),
    ),
    # Before it, a DTensor went into the key with its whole mesh, coordinate included.
    landmarks=("torch.distributed.tensor._api:DTensor._stable_hash_for_caching",),
)
