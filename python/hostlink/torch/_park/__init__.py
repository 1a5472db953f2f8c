"""Giving a model's GPU memory back until it is needed, and keeping its addresses meanwhile."""
