import contextlib
import functools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .. import _core
from .._arrays.operands import Operands, finish_writing, frameworks_by_name, views_by_name
from .._base import dtypes
from .._base.arguments import Path, Progress, checked_progress, checked_text
from .._base.messages import shown
from .file import checked_direct, open_tensors
from .new_arrays import NewArrays

if TYPE_CHECKING:
    from .group import GroupLoad


def _together(
    group: object, device: object
) -> contextlib.AbstractContextManager["GroupLoad | None"]:
    if group is None:
        return contextlib.nullcontext()
    from .group import GroupLoad

    return GroupLoad(group, device)


def _listed(names: Iterable[str] | None) -> list[str] | None:
    if isinstance(names, str | bytes):
        raise TypeError(f"names is the one string {shown(names)}. Give a list of them.")
    return None if names is None else [checked_text(name, "A name") for name in names]


def load(
    path: Path,
    *,
    device: object = None,
    names: Iterable[str] | None = None,
    into: Mapping[str, Any] | None = None,
    framework: str | None = None,
    dtype: object = None,
    convert: bool = False,
    stream: object = None,
    progress: Progress = None,
    direct: bool | None = None,
    group: object = None,
    variant: str | None = None,
) -> dict[str, Any]:
    """Reads named arrays onto a GPU as one transfer, and returns when they have arrived.

    Args:
        path: A safetensors file, a shard index, a model's folder or an .npz file.
        device: As for `to_device`, or "cpu" for arrays on the host, which needs no GPU.
        names: The tensors to read. None is all of them.
        into: Arrays in any memory to fill in place of new ones. For a model, use
            `hostlink.torch.load_model`, since hooks may put copies into its `state_dict()`.
            Every name, shape and type is checked before any is written. It and the file must have
            the same names, or both have all of `names`; but the file may lack an array that is
            tied to one that it has.
        framework: "torch", "cupy" or "jax". None gives `hostlink.Array`s, or NumPy's on the host.
        dtype: A float type converts the floats to it, and an integer type the integers.
        convert: Lets the arrays of `into` differ from the file in type, as for `copy`.
        stream: As for `to_device`.
        progress: Called with the bytes that are done and their total, about ten times a second.
        direct: As for `open`.
        group: A `torch.distributed` process group, all of whose ranks make this call for the same
            tensors. Each reads a part, which `progress` counts, and gets the rest from the others.
            If one fails, all raise.
        variant: As for `open`.

    Returns:
        The arrays by name: new ones in the file's order, or those of `into` that were filled.

    Raises:
        ValueError: The file is malformed, or names or shapes do not match.
        TypeError: Types do not match, or the framework lacks one.
        OSError: The file cannot be read, or a shard is missing.
        hostlink.Error: There is no GPU, or the tensors do not fit it.
    """
    with _together(group, device) as together:
        wanted, progress = _listed(names), checked_progress(progress)
        element = dtypes.wanted(dtype)
        file = open_tensors(path, direct, variant, element)
        if into is None:
            new = NewArrays(device, framework, stream)
            return new.tensors(file, wanted, element, progress, together)
        _core.enter()
        if device is not None or framework is not None or dtype is not None:
            raise ValueError("The arrays of into have their own device, framework and dtype.")
        if not isinstance(into, Mapping):
            raise TypeError(
                f"into is {type(into).__name__}. Give a dict of arrays, such as a state_dict(). "
                "hostlink.torch.load_model takes a model."
            )
        chosen = into if wanted is None else {name: into[name] for name in wanted if name in into}
        operands = Operands(list(chosen.values()), stream, frameworks=frameworks_by_name(chosen))
        views = views_by_name(chosen, operands.writable_view)
        order = operands.order.ready()
        read = functools.partial(together.run, order, progress) if together else None
        _core.load_into(
            views, file, wanted, bool(convert), *order, progress, operands.written, read
        )
        finish_writing([operands])
        return {name: into[name] for name in (into if wanted is None else wanted)}


def load_array(
    path: Path,
    *,
    device: object = None,
    framework: str | None = None,
    dtype: object = None,
    stream: object = None,
    progress: Progress = None,
    direct: bool | None = None,
) -> Any:
    """Reads an .npy file into a new array, row-major and little-endian.

    The arguments and errors are those of `load`, but `dtype` is as for `to_device`. NumPy saves
    bfloat16 and float8 without their type, so such a file needs it as `dtype`.
    """
    progress, element = checked_progress(progress), dtypes.wanted(dtype)
    source = _core.open_array(os.fsencode(path), checked_direct(direct), element)
    return NewArrays(device, framework, stream).array(source, element, progress)
