"""A differential sweep: random DTensor programs, each compared with the same program on a plain tensor."""
