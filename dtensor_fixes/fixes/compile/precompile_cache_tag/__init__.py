from dtensor_fixes.patching.record import Decorate, Fix, Releases

FIX = Fix(
    id="precompile-cache-tag",
    symptom="With TORCH_CACHING_PRECOMPILE=1, a run loads what was compiled under another cache_key_tag",
    silent=True,
    cause="Dynamo's precompile cache finds a function by its name and its line alone.",
    change="The key includes torch.compiler.config.cache_key_tag, if there is one.",
    affected=Releases("2.9"),
    patches=(Decorate("torch._dynamo.package:CompilePackage.source_id_from_fn", by="with_cache_key_tag"),),
)
