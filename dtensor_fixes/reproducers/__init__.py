"""One module per fix. Its `reproduce()` raises where the fault is present; `check`, the tests and `export` run it."""
