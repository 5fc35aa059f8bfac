"""The pipeline that an op goes through, the steps and table entries that fixes add, and what those share."""
