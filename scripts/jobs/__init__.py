"""Draws whole training runs, and compares each with the same run in one process."""
