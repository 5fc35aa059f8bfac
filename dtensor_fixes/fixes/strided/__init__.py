"""Strided and uneven shards, as in FSDP + TP, get each other's rows."""
