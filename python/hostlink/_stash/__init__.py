"""Trees of arrays in the store."""
