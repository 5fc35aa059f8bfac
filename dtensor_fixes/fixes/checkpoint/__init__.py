"""Saving or loading puts rows in the wrong place, loses state, or fails."""
