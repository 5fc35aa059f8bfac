"""Partial placements: which ops may leave a reduction pending, and how it is carried out."""
