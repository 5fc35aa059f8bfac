from typing import Any

from dtensor_fixes.patching.effects import note_effect


def position_of_name(self: Any, dim: int | str) -> None:
    if isinstance(dim, str):
        dim = self._get_mesh_dim_by_name(dim)
        note_effect("unflatten-by-name", "_unflatten", "a dimension is found by its name")
