"""Opening files of arrays."""

import os
from collections.abc import Iterator, Mapping

from .. import _core
from .._arrays.entry import Entry
from .._base.arguments import Path, checked_text
from .._base.messages import quoted, shown, some_of, warn


def checked_direct(direct: object) -> bool | None:
    if direct is not None and not isinstance(direct, bool):
        raise TypeError(f"direct is {direct!r}, but must be True, False or None.")
    return direct


def _checked_variant(variant: object) -> str:
    return "" if variant is None else checked_text(variant, "variant")


def _warn_of_omissions(file: _core.TensorFile) -> None:
    files, tensors = [], []
    for path, tensor, cause in file.passed_over():
        if cause:
            continue
        name = quoted(os.path.relpath(path, os.path.dirname(file.path) or "."))
        if tensor:
            tensors.append(f"{quoted(tensor)} in {name}")
        else:
            files.append(name)
    if files:
        warn(
            f"hostlink opened {shown(file.path)}, and passed over {some_of(files)} in its folder. "
            "Give the path of a file or an index to choose."
        )
    if tensors:
        warn(f"hostlink passed over {some_of(tensors)}, which {shown(file.path)} does not list.")


def open_tensors(
    path: Path, direct: object = None, variant: object = None, dtype: int | None = None
) -> _core.TensorFile:
    """Opens named tensors, and warns of any other weights that were passed over."""
    file = _core.open_tensors(
        os.fsencode(path), checked_direct(direct), _checked_variant(variant), dtype
    )
    _warn_of_omissions(file)
    return file


class File(Mapping[str, Entry]):
    """What `open` returns: the entries of a file by name, in the order in which they are stored.

    Attributes:
        path: The file that was opened; for a folder, its weights or their index.
        metadata: The file's strings, or those of all its shards.
    """

    __module__ = "hostlink"

    def __init__(self, opened: _core.TensorFile) -> None:
        self.path: str = opened.path
        self.metadata: dict[str, str] = opened.metadata
        self._file: _core.TensorFile | None = opened

    def _opened(self) -> _core.TensorFile:
        if self._file is None:
            raise ValueError(f"{self.path} has been closed.")
        return self._file

    def __getitem__(self, name: str) -> Entry:
        file = self._opened()
        view = file.find(name.encode(errors="surrogatepass")) if isinstance(name, str) else None
        if view is None:
            raise KeyError(name if len(repr(name)) <= len(shown(name)) else shown(name))
        return Entry(view)

    def __iter__(self) -> Iterator[str]:
        return iter(self._opened().names())

    def __len__(self) -> int:
        return self._opened().count

    def close(self) -> None:
        """Lets go of the file, which stays open for as long as one of its entries is kept."""
        self._file = None

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self._file is None else f"{len(self)} entries"
        return f"<hostlink.File {self.path!r}, {state}>"


def open(path: Path, *, direct: bool | None = None, variant: str | None = None) -> File:
    """Reads and checks a file's header, and none of its arrays. It needs no GPU.

    Args:
        path: A safetensors file, a shard index, a model's folder or an .npz file; or an .npy
            file, whose one entry is "array". A file's content tells its format.
        direct: Whether large reads bypass the page cache, where the file system allows it. With
            None, those do that would have to wait for a local disk anyway.
        variant: Chooses among the sets of weights in a folder, as "fp16" does
            `model.fp16.safetensors`. A warning names any other weights that were passed over.

    Raises:
        ValueError: The file is malformed. The message names it and the cause.
        OSError: It cannot be read, or a shard is missing.
    """
    file = _core.open_any(os.fsencode(path), checked_direct(direct), _checked_variant(variant))
    _warn_of_omissions(file)
    for path, tensor, cause in file.passed_over():
        if cause:
            warn(f"hostlink passed over {quoted(tensor)} in {shown(path)}. {cause}")
    return File(file)
