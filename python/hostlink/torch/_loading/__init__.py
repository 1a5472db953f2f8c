"""Starting models from their files."""
