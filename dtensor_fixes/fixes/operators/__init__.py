"""Losses, convolutions, optimizers and other ops give wrong values or refuse a placement."""
