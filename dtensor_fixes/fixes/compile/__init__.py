"""DTensors under torch.compile raise, or a cache hands one rank another's graph."""
