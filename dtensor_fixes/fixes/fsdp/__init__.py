"""Training with FSDP2 or tensor parallelism loses gradients, or fails with mixed precision or accumulation."""
