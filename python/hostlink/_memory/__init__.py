"""Pinned, managed, shared and mapped memory, and the settings."""
