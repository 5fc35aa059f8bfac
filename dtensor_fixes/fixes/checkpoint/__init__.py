"""Saving and loading sharded state."""
