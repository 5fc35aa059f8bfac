"""Saving or loading sharded state puts rows in the wrong place, or fails."""
