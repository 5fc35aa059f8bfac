import functools
import hashlib
from collections.abc import Callable
from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect


def with_cache_key_tag(original: Callable[..., str]) -> Callable[..., str]:
    @functools.wraps(original)
    def source_id_from_fn(fn: Callable[..., Any]) -> str:
        source_id = original(fn)
        tag = torch.compiler.config.cache_key_tag
        if tag:
            note_effect(
                "precompile-cache-tag", "torch.compile", "precompiled code is looked up under the cache key tag"
            )
        return hashlib.sha256(f"{source_id}:{tag}".encode()).hexdigest() if tag else source_id

    return source_id_from_fn
