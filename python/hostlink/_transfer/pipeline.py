import contextlib
import dataclasses
import operator
from collections.abc import Callable
from typing import SupportsIndex

from .. import _core
from .._arrays import registry
from .._arrays.array import Array
from .._arrays.builtin import NUMPY
from .._arrays.operands import Operands, finish_writing
from .._arrays.streams import Stream, parse_device

_IN, _OUT, _INOUT = range(3)


@dataclasses.dataclass(frozen=True)
class Chunk:
    """The rows that one call of a pipeline's body works on.

    Attributes:
        offset: The first row, without halos.
        size: The number of rows, without halos.
        halo_before: The rows that each input has before those: the halo, less at the start.
        halo_after: The rows that each input has after those: the halo, less at the end.
        stream: The handle of the stream that the body's work goes in.
    """

    __module__ = "hostlink"

    offset: int
    size: int
    halo_before: int
    halo_after: int
    stream: int


def _listed(arrays: object) -> list[object]:
    return list(arrays) if isinstance(arrays, list | tuple) else [arrays]


def _count(name: str, value: SupportsIndex, least: int) -> int:
    count = operator.index(value)
    if not least <= count < 2**63:
        raise ValueError(f"{name} is {count}, but must be from {least} to 2**63 - 1.")
    return count


def pipeline(
    body: Callable[..., object],
    inputs: object,
    outputs: object,
    *,
    inouts: object = (),
    device_budget: int | str | None = None,
    framework: str | None = None,
    device: object = None,
    stream: object = None,
    halo: int = 0,
    chunk_rows: int | None = None,
    zero_copy: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> _core.PipelineReport:
    """Passes arrays through the GPU in chunks of rows, with upload, compute and download at once.

    It returns when every output has arrived. If the body raises, work in flight drains first.

    Args:
        body: Called as `body(chunk, *inputs, *outputs, *inouts)` for each chunk in order, with the
            chunk's stream current. It writes outputs and in-outs in place, and must not keep its
            arrays, whose memory serves later chunks.
        inputs: An array in any memory, or a list of them. All arrays have the same first extent.
        outputs: An array or a list of them, which the body writes in full.
        inouts: An array or a list of them, which the body changes.
        device_budget: The most device memory for chunks, in bytes or as text such as "256MiB".
            None is 1 GiB. What the body allocates comes on top.
        framework: "torch" or "cupy", for the body's arrays. None is that of the first array that
            has one, and otherwise gives `hostlink.Array`s.
        device: As for `to_device`.
        stream: The run begins after the work now in it. None is the framework's current stream.
        halo: Rows that each input gets on either side of a chunk, for stencils.
        chunk_rows: A fixed chunk size, for results that must repeat bit for bit. None tunes it.
        zero_copy: Hands the body pinned host memory in place, for kernels that touch bytes once.
        progress: Called with the rows that are finished and the total, after each chunk.

    Raises:
        ValueError: Row counts differ, an output overlaps another array, or the budget is too small.
    """
    _core.enter()
    if not callable(body) or not (progress is None or callable(progress)):
        raise TypeError("body and progress must be callable.")
    if isinstance(device_budget, str):
        device_budget = _core.parse_size(device_budget, "device_budget")
    groups = {_IN: _listed(inputs), _OUT: _listed(outputs), _INOUT: _listed(inouts)}
    uses = [use for use, arrays in groups.items() for _ in arrays]
    whole_arrays = [array for arrays in groups.values() for array in arrays]
    owners = [registry.of(array) for array in whole_arrays]
    if framework is None:
        target = next((own for own in owners if own.name is not None), NUMPY)
    else:
        target = registry.named(framework)
    if target.name == "jax":
        raise ValueError(
            'A body writes in place, which JAX cannot. Give framework="cupy" or framework="torch".'
        )

    operands = Operands(
        whole_arrays, stream, frameworks=owners, device=parse_device(device), target=target
    )
    if operands.track_gradients():
        raise ValueError(
            "A tensor requires grad, and a pipeline carries no gradient. Give tensor.detach(), or "
            "run it under torch.no_grad()."
        )
    views = [
        operands.view(index) if use == _IN else operands.writable_view(index, use == _INOUT)
        for index, use in enumerate(uses)
    ]
    order = operands.order.ready()

    with contextlib.ExitStack() as contexts:

        def call_body(
            offset: int,
            size: int,
            before: int,
            after: int,
            handle: int,
            parts: list[tuple[_core.DeviceMemory, int]],
        ) -> None:
            if offset == 0:  # Every chunk has the same stream.
                contexts.enter_context(target.allocating_in(Stream(order.device, handle)))
            arrays = [
                target.adopt(Array._over(memory, (rows, *whole.shape[1:]), whole.dtype))
                for (memory, rows), whole in zip(parts, views, strict=True)
            ]
            body(Chunk(offset, size, before, after, handle), *arrays)

        report = _core.run_pipeline(
            call_body,
            views,
            uses,
            order.device,
            order.handle,
            None if device_budget is None else _count("device_budget", device_budget, 0),
            None if chunk_rows is None else _count("chunk_rows", chunk_rows, 1),
            _count("halo", halo, 0),
            bool(zero_copy),
            progress,
            operands.written,
        )
    finish_writing([operands])
    return report
