"""Background checkpoints in training frameworks, which go on writing their own files."""
