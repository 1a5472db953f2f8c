"""Whole jobs on PyTorch's models. `park(model)` frees a model's GPU memory until `resume()`."""

from ._park import Parked, park

__all__ = ["Parked", "park"]
