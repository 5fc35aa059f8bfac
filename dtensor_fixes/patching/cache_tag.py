"""Keeps compile caches written with different fixes apart. Torch keys them on its files, which patches leave alone."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from types import ModuleType

from dtensor_fixes.patching.own_code import source_digest

_OUR_SUFFIX = re.compile(r"\+?dtensor-fixes-[0-9a-f]{16}")


def extend_cache_key_tag(config: ModuleType, enabled_fixes: Callable[[], list[str]]) -> None:
    """Makes `config.cache_key_tag` read as the user's tag followed by a digest of the fixes.

    The digest is added on reading. An assigned value would be lost when the user sets a tag later, and on recent
    releases other threads would not see it.
    """

    def read_tag(config: ModuleType) -> str:
        # The user may have read the tag and written it back.
        tag = _OUR_SUFFIX.sub("", config.__getattr__("cache_key_tag") or "")
        fixes = enabled_fixes()
        if not fixes:
            return tag
        digest = hashlib.sha256(" ".join([source_digest(), *fixes]).encode()).hexdigest()[:16]
        return f"{tag}{'+' if tag else ''}dtensor-fixes-{digest}"

    # Each of torch's config modules has a class of its own, whose __setattr__ goes past this property.
    type(config).cache_key_tag = property(read_tag)  # type: ignore[attr-defined]
