from .. import _core
from .._base import dtypes
from .._base.dtypes import NumpyType


class Shaped:
    """What arrays on a device and arrays in a file say of themselves alike."""

    __slots__ = ("_view",)

    _view: _core.View

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each dimension."""
        return self._view.shape

    @property
    def dtype(self) -> NumpyType | str:
        """The NumPy type of the elements, or the type's name where NumPy has none."""
        return dtypes.shown(self._view.dtype)

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._view.size

    @property
    def nbytes(self) -> int:
        """The size in bytes."""
        return self._view.nbytes
