"""Running a model whose weights do not fit the GPU."""
