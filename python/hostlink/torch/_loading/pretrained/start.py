"""One call of from_pretrained, as the hooks in either library see it."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import torch

from .... import _core
from ...._base.patches import Function
from ...._transfer.move import to_device
from .read_ahead import ReadAhead, fits

Index = Mapping[str, Mapping[str, str]]
"""What either library makes of a shard index. Its "weight_map" has each tensor's file."""


class Reading(Protocol):
    """The safetensors files of one model.

    Attributes:
        fits: Whether all of their tensors are being read to the GPU at once.
    """

    entries: dict[str, dict[str, _core.View]]
    fits: bool

    def take(self, file: str, name: str, dtype: torch.dtype | None) -> torch.Tensor:
        """A tensor on the GPU that has that type, or else the one that it is stored in."""

    def close(self) -> None: ...


class NotOnOneGpuError(Exception):
    """Ends a call whose `device_map` leaves the library to place a model that hostlink cannot."""


class Start(contextlib.ExitStack):
    """Reads the files that the library chooses, or notes why it leaves them to the library.

    Attributes:
        reading: What reads the files of the model that is being loaded, if they are safetensors.
        is_serving: Whether hostlink brings that model's weights to the GPU.
        reasons: Why it has not, for each model that it left to the library.
    """

    takes_turns = False
    """Whether the library must take each tensor only when it is about to assign it."""

    def __init__(self, device: int, is_automatic: bool) -> None:
        super().__init__()
        self.device, self._is_automatic = device, is_automatic
        self.reading: Reading | None = None
        self.is_serving = self.has_served = False
        self.reasons: list[str] = []
        self._weight_map: Mapping[str, str] = {}

    def _end_model(self) -> None:
        if self.reading:
            self.reading.close()
        self.reading, self.is_serving, self._weight_map = None, False, {}

    def decline(self, reason: str) -> None:
        self._end_model()
        if self._is_automatic:
            raise NotOnOneGpuError(reason)
        self.reasons.append(reason)

    def is_stale(self, file: str, name: str) -> bool:
        """Whether the index puts the tensor in another of the model's files."""
        shard = self._weight_map.get(name)
        return shard is not None and Path(shard).name != Path(file).name

    def begin_model(self, index: Index | None) -> None:
        self._end_model()
        self._weight_map = (index or {}).get("weight_map", {})
        self.is_serving = self.has_served = True

    def read(
        self, files: list[str], dtype: torch.dtype | None, index: Index | None, is_quantized: bool
    ) -> None:
        """Begins on a model whose floats are likely to be of that type."""
        if is_quantized:
            self.decline("it is quantized")
            return
        self.begin_model(index)
        ahead = None
        if all(file.endswith(".safetensors") for file in files):
            ahead = self.reading = ReadAhead(files, dtype, self.device, self.is_stale)
            self.callback(ahead.close)
        # A pickle's floats may double in size.
        roomy = ahead.fits if ahead else fits(2 * sum(map(os.path.getsize, files)), self.device)
        if self._is_automatic and not roomy:
            self.decline("it may not fit one GPU")
        if ahead:
            ahead.start()

    def filling(self, model: torch.nn.Module) -> None:
        """Hears of the model that the library is about to give weights to."""

    def upload(self, tensor: torch.Tensor) -> torch.Tensor:
        """Moves a tensor that the library has unpickled, which is a map of its file."""
        moved: torch.Tensor = to_device(tensor.detach(), device=self.device)
        return moved

    def warm_up(self, original: Function, *args: object, **kwargs: object) -> None:
        """Stands in for the call with which a library reserves the model's size a second time."""
        if not (self.reading and self.reading.fits):
            original(*args, **kwargs)
