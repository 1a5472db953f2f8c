import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from . import _core, _dtypes, _frameworks
from ._batch import Batch
from ._error import Error
from ._file import Path, Progress, checked_direct, checked_progress, checked_text
from ._frameworks.base import Framework
from ._frameworks.builtin import OWN
from ._head_start import HeadStart
from ._operands import Operands, frameworks_by_name
from ._streams import parse_device

_CUDA_OUT_OF_MEMORY = 2

_Read = Callable[[Batch, Progress, Sequence[str]], None]


@contextlib.contextmanager
def _reading(group: Any, device: Any) -> Iterator[_Read]:
    if group is None:
        yield Batch.run
        return
    from ._group import GroupLoad  # It imports PyTorch.

    with GroupLoad(group, device) as together:
        yield together.run


def _listed(names: Iterable[str] | None) -> list[str] | None:
    if isinstance(names, str | bytes):
        raise TypeError(f"names is the one string {names!r}. Give a list of them.")
    return None if names is None else [checked_text(name, "A name") for name in names]


def _add_slab(target: Framework, likes: list[_core.View], batch: Batch, arrays: list[Any]) -> None:
    with target.allocating_in(batch.stream) if batch.explicit else contextlib.nullcontext():
        target.add_slab(likes, batch.stream, batch.explicit, arrays, batch.dst)


def _load_new(
    sources: list[_core.View],
    forms: list[_core.View],
    path: Path,
    batch: Batch,
    framework: str | None,
    progress: Progress,
    names: Sequence[str] = (),
    together: _Read | None = None,
) -> list[Any]:
    target = OWN if framework is None else _frameworks.named(framework)
    batch.settle(target)
    batch.src = sources
    sizes = [form.nbytes for form in forms]
    arrays: list[Any] = []
    try:
        with HeadStart(batch, names) as reading:
            for length in _core.slab_lengths(sizes):
                _add_slab(target, forms[len(arrays) : len(arrays) + length], batch, arrays)
                if together is None:
                    reading.offer()
            if together is None:
                reading.run(progress)
            else:
                together(batch, progress, names)
    except BaseException as failure:
        allocating = len(arrays) < len(forms)
        # A traceback that the caller keeps must not keep them.
        arrays.clear()
        batch.dst.clear()
        if not (allocating and isinstance(failure, Exception) and target.is_out_of_memory(failure)):
            raise
    else:
        for array in arrays if batch.explicit else ():
            target.record_stream(array)
        return arrays
    target.release_cache()
    raise Error(
        _core.does_not_fit(os.fsencode(path), sum(sizes), batch.stream.device),
        "out_of_device_memory",
        _CUDA_OUT_OF_MEMORY,
    )


def _fill(
    into: Mapping[str, Any],
    file: _core.TensorFile,
    names: list[str] | None,
    stream: Any,
    read: Callable[[Batch, Sequence[str]], None],
    convert: bool,
) -> None:
    if not isinstance(into, Mapping):
        raise TypeError(f"into is {type(into).__name__}. Give a dict, such as model.state_dict().")
    chosen = into if names is None else {name: into[name] for name in names if name in into}
    operands = Operands(list(chosen.values()), stream, frameworks_by_name(chosen))
    views = {name: operands.writable_view(index) for index, name in enumerate(chosen)}
    batch, matched = operands.batch, file.match_names(views, names)
    for name in matched:
        batch.add(views[name], file.entry(name), convert, f'For "{name}": ')
    read(batch, matched)
    operands.note_writes(len(chosen), None)


def load(
    path: Path,
    *,
    device: Any = None,
    names: Iterable[str] | None = None,
    into: Mapping[str, Any] | None = None,
    framework: str | None = None,
    dtype: Any = None,
    convert: bool = False,
    stream: Any = None,
    progress: Progress = None,
    direct: bool | None = None,
    group: Any = None,
) -> dict[str, Any]:
    """Reads safetensors onto a GPU as one transfer, and returns when they have arrived.

    Args:
        path: A safetensors file, a shard index or a model's folder.
        device: As for `to_device`.
        names: The tensors to read. None is all of them.
        into: Arrays in any memory to fill in place of new ones, such as `model.state_dict()`.
            Every name, shape and type is checked before any is written. It and the file must have
            the same names, or both have all of `names`; but the file may lack an array that is
            tied to one that it has.
        framework: "torch", "cupy" or "jax". None gives `hostlink.Array`s.
        dtype: A float type converts the floats to it, and an integer type the integers.
        convert: Lets the arrays of `into` differ from the file in type, as for `copy`.
        stream: As for `to_device`.
        progress: Called with the bytes that are done and their total, about ten times a second.
        direct: As for `open`.
        group: A `torch.distributed` process group, all of whose ranks make this call for the same
            tensors. Each reads a part, which `progress` counts, and gets the rest from the others.
            If one fails, all raise.

    Returns:
        The arrays by name: new ones in the file's order, or those of `into` that were filled.

    Raises:
        ValueError: The file is malformed, or names or shapes do not match.
        TypeError: Types do not match, or the framework lacks one.
        OSError: The file cannot be read, or a shard is missing.
        hostlink.Error: There is no GPU, or the tensors do not fit it.
    """
    with _reading(group, device) as run:
        wanted, progress = _listed(names), checked_progress(progress)
        file = _core.open_tensors(os.fsencode(path), checked_direct(direct))
        _core.enter()
        if into is not None:
            if device is not None or framework is not None or dtype is not None:
                raise ValueError("The arrays of into have their own device, framework and dtype.")
            _fill(
                into,
                file,
                wanted,
                stream,
                lambda batch, matched: run(batch, progress, matched),
                convert,
            )
            return {name: into[name] for name in (into if wanted is None else wanted)}
        selected = file.select_names(wanted)
        sources = [file.entry(name) for name in selected]
        forms = sources
        if dtype is not None:
            asked = _dtypes.from_argument(dtype)
            forms = [
                _dtypes.form(_core.loaded_type(each.dtype, asked), each.shape) for each in sources
            ]
        arrays = _load_new(
            sources,
            forms,
            file.path,
            Batch(stream, parse_device(device)),
            framework,
            progress,
            selected,
            None if group is None else run,
        )
        return dict(zip(selected, arrays, strict=True))


def load_array(
    path: Path,
    *,
    device: Any = None,
    framework: str | None = None,
    dtype: Any = None,
    stream: Any = None,
    progress: Progress = None,
    direct: bool | None = None,
) -> Any:
    """Reads an .npy file into a new device array, row-major and in the device's byte order.

    The arguments and errors are those of `load`, but `dtype` is as for `to_device`.
    """
    progress = checked_progress(progress)
    source = _core.open_array(os.fsencode(path), checked_direct(direct))
    _core.enter()
    forms = [_dtypes.form_for(source, dtype)]
    batch = Batch(stream, parse_device(device))
    return _load_new([source], forms, path, batch, framework, progress)[0]
