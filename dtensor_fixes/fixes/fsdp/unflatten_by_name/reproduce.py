"""A mesh dimension is split in two by its name."""

from dtensor_fixes.reproducers.harness import NotApplicable, isolated, make_mesh


@isolated(fake=4)
def reproduce() -> None:
    mesh = make_mesh(4, names=("world",))
    if not hasattr(mesh, "_unflatten"):
        raise NotApplicable("a mesh cannot be unflattened")
    assert mesh._unflatten("world", (2, 2), ("dp", "tp")).mesh.tolist() == [[0, 1], [2, 3]]
