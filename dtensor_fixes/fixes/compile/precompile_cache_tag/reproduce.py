"""What was precompiled under one cache_key_tag is found under that tag, and not under another."""

import torch
from torch._dynamo.package import CompilePackage, DynamoCache
from torch._inductor.utils import fresh_cache

from dtensor_fixes.reproducers.harness import isolated


@isolated()
def reproduce() -> None:
    def function(x: torch.Tensor) -> torch.Tensor:
        return x @ x

    with fresh_cache():
        with torch.compiler.config.patch(cache_key_tag="first"):
            DynamoCache.save(CompilePackage(function))
            assert DynamoCache.load(function) is not None, "the package was not saved"
        with torch.compiler.config.patch(cache_key_tag="second"):
            assert DynamoCache.load(function) is None, "loaded what was compiled under another tag"
        with torch.compiler.config.patch(cache_key_tag=""):
            assert DynamoCache.load(function) is None, "loaded a tagged package without a tag"
        with torch.compiler.config.patch(cache_key_tag="first"):
            assert DynamoCache.load(function) is not None, "the package is lost"
