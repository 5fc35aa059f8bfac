"""vLLM's graph splitter, torch_checkpointing and structured-data-models, on any torch."""
