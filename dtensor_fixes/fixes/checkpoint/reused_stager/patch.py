from typing import Any

from dtensor_fixes.patching.effects import note_effect


def drop_only_the_buffers(self: Any) -> None:
    note_effect("reused-stager", "async_save", "the stager stays usable")
    self._state_dict_stager._cached_storage_mapping.clear()
