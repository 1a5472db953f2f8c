import functools
from collections.abc import Sequence

from .streams import HOST, LEGACY, Order, Stream, StreamSource, parse_stream

Place = tuple[StreamSource, int]
"""An array's framework, and its device or HOST."""

_NO_STREAMS = StreamSource()

UNORDERED = Order(Stream(0, LEGACY), _NO_STREAMS, explicit=True)
"""For looking at an array's memory, with no copy."""

_stream = functools.lru_cache(maxsize=256)(Stream)


def choose_order(
    target: StreamSource | None = None,
    places: Sequence[Place] = (),
    stream: object = None,
    device: int | None = None,
) -> Order:
    """Chooses the stream of every call.

    That is the caller's `stream` if there is one. Otherwise it is the current stream of `target`,
    which makes the results, or else of the first array's framework that has streams, with arrays on
    a device first. The current streams of the other arrays are then followed. The device is the
    caller's, the stream's, the first array's or the framework's current one, in that order.
    """
    handle = None
    if stream is not None:
        handle, own = parse_stream(stream)
        if device is None:
            device = own
        elif own not in (None, device):
            raise ValueError(f"The stream is on device {own}, not device {device}.")
    leader = target
    if len(places) > 2:
        places = list(dict.fromkeys(places))
    for framework, where in places:
        if where != HOST:
            device = where if device is None else device
            if leader is None and framework.has_streams():
                leader = framework
    if leader is None:
        leader = _NO_STREAMS
        for framework, _ in reversed(places):
            leader = framework if framework.has_streams() else leader
    if device is None:
        device = leader.current_device()
    chosen = _stream(device, handle or leader.current_stream(device))
    order = Order(chosen, leader, handle is not None)
    for framework, where in places:
        order.follow(framework, where)
    return order


def usual_order(framework: StreamSource, device: int | None = None) -> Order:
    """`choose_order` for one array of a framework, remembered. The result must not be changed."""
    if device is None:
        device = framework.current_device()
    return _remembered(framework, device, framework.current_stream(device))


@functools.lru_cache(maxsize=256)
def _remembered(framework: StreamSource, device: int, current_stream: int) -> Order:
    return choose_order(framework, (), None, device)
