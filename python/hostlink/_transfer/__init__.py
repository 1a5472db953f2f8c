"""Copies, rows, moves of whole trees, prefetching and pipelines."""
