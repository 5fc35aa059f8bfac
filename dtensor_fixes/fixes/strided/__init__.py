"""Strided and uneven shards: which rows a rank holds, and moving them between placements."""
