"""Opening, loading and saving files of arrays."""
