"""Turns a fix into an upstream pull request: a diff, a standalone test and a description.

All three are generated from the record, the code that runs here and the installed source, so no fix exists twice.
"""
