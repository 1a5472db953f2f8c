"""Checkpoints of nested state: safetensors for its arrays, and JSON for the rest."""
