"""The one hook on sharding propagation, the kinds of patch that go through it, and what those share."""
