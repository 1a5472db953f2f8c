"""Whole jobs on PyTorch's models.

`park(model)` frees a model's GPU memory until `resume()`. `offload(model)` runs one that does not
fit.
"""

from ._offload import Offloaded, OffloadReport, offload
from ._park import Parked, park

__all__ = ["OffloadReport", "Offloaded", "Parked", "offload", "park"]
