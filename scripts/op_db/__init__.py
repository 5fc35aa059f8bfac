"""Torch's own operator samples on DTensors, each compared with the same call on plain tensors."""
