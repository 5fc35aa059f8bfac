from dtensor_fixes.patching.anchors import START, argument_of, call_of, return_of
from dtensor_fixes.patching.record import Edit, Fix, Releases

_SOURCE_ID = "torch._dynamo.package:CompilePackage.source_id_from_fn"

FIX = Fix(
    id="precompile-cache-tag",
    symptom="With TORCH_CACHING_PRECOMPILE=1, a run loads what was compiled under another cache_key_tag",
    silent=True,
    cause="The key of Dynamo's precompile cache is made from the function's qualified name and first line alone.",
    change="The key includes torch.compiler.config.cache_key_tag, as those of Inductor and AOTAutograd do.",
    affected=Releases("2.9"),
    patches=(
        Edit(_SOURCE_ID, "hash_tag_too", Releases("2.9", "2.15"), before=return_of()),
        Edit(_SOURCE_ID, "append_tag", Releases("2.16"), replace=argument_of(call_of("_hash_source"), 0)),
        Edit(_SOURCE_ID, "note_tag", before=START),
    ),
)
