from typing import Any

import torch

from dtensor_fixes.patching.effects import note_effect


def append_tag(original: str) -> str:
    return original + f":{torch.compiler.config.cache_key_tag}"


def hash_tag_too(sha256_hash: Any) -> None:
    sha256_hash.update(f":{torch.compiler.config.cache_key_tag}".encode())


def note_tag() -> None:
    if torch.compiler.config.cache_key_tag:
        note_effect("precompile-cache-tag", "torch.compile", "precompiled code is looked up under the cache key tag")
