"""The one walk over containers."""
