"""Arrays held on the host, packed without loss."""

from collections import defaultdict
from typing import Any, NoReturn

from .. import _core
from .._arrays.framework import Framework
from .._arrays.operands import Operands, finish_writing
from .._arrays.order import choose_order
from .._arrays.stored import elements_of
from .._base.arguments import parse_memory
from .._base.messages import TreePath, naming
from .._transfer.transfer import Transfer
from .restore import restore_new, restores_into
from .stashed_tree import StashedArray, walk


class Stash:
    """The values of a tree's arrays in host memory, as `stash` returns. Thread-safe.

    Index it as you would the tree, as in `kept["layers"][3]`, to get a stash of that part. The
    memory goes back to the system with the last of them, which may be dropped during a restore.
    """

    __module__ = "hostlink"
    __slots__ = ("__weakref__", "_tree")
    __iter__ = None

    def __init__(self, tree: object) -> None:
        self._tree: Any = tree

    def _arrays(self) -> list[StashedArray]:
        return [each for each, _, _ in walk(self._tree).arrays]

    @property
    def nbytes(self) -> int:
        """The size of the arrays' elements. Tied arrays count once."""
        return sum(each.form.nbytes for each in self._arrays())

    @property
    def held_bytes(self) -> int:
        """The host memory that it keeps, which for a part is that of the whole."""
        return sum(each.held_bytes for each in {array.stash for array in self._arrays()})

    @property
    def memory(self) -> str:
        """Whether that memory is "pinned" or "pageable"."""
        return "pinned" if any(each.stash.pinned for each in self._arrays()) else "pageable"

    def __getitem__(self, key: object) -> "Stash":
        if isinstance(self._tree, StashedArray):
            raise TypeError("A stash is indexed down to its arrays, and not within one.")
        return Stash(self._tree[key])

    def __repr__(self) -> str:
        return f"hostlink.Stash(nbytes={self.nbytes}, held_bytes={self.held_bytes})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A hostlink.Stash lives in memory alone. Restore it, and save the arrays.")

    def restore(self, *, into: object = None, stream: object = None) -> Any:
        """Gives the values back, bit for bit, and returns when they have arrived.

        Args:
            into: Arrays to write, of the same shapes and types, at the same paths as in the
                stashed tree. It may leave any out. None makes new arrays, of the same frameworks
                and on the same devices.
            stream: The stream that orders the restore, and the only one. New device arrays go to
                its device. None is the current stream of the arrays' framework.

        Returns:
            `into`, or a new tree.

        Raises:
            TypeError, ValueError: An array of `into` does not match. Then none has been written.
            hostlink.Error: The GPU failed, or the stream is capturing a graph.
        """
        _core.enter()
        if into is None:
            return restore_new(self._tree, stream)
        restores = restores_into(into, self._tree, stream)
        for each in restores:
            each.run()
        finish_writing([each.operands for each in restores])
        return into

    def restore_async(self, *, into: object, stream: object = None) -> Transfer:
        """Starts `restore`, after earlier work in the stream and before later work.

        You need keep neither the stash nor the arrays alive. Where no kernel can unpack an array,
        as with kernels off or in host memory, the call unpacks it and waits for the stream.
        """
        _core.enter()
        if into is None:
            raise TypeError("restore_async needs arrays to write, as into. restore makes new ones.")
        restores = restores_into(into, self._tree, stream)
        order = restores[0].order if restores else choose_order(stream=stream)
        started = [each.start() for each in restores]
        finish_writing([each.operands for each in restores], *started)
        return Transfer(order, *started)


def _hold(
    members: list[tuple[object, Framework, TreePath]], memory: int, pack: bool, stream: object
) -> list[StashedArray]:
    """Puts arrays in one of the library's stashes. Tied arrays become one."""
    operands = Operands([array for array, _, _ in members], stream)
    keys, distinct = [], {}
    for index, (array, framework, path) in enumerate(members):
        with naming(path):
            view = operands.view(index)
        keys.append((framework, elements_of(view) if view.size else index))
        distinct[keys[-1]] = view, framework, framework.device_of(array), array
    held = _core.Stash(
        [each[0] for each in distinct.values()], memory, pack, *operands.order.ready()
    )
    stashed = {
        key: StashedArray(held, index, framework, device, framework.template(view, array))
        for index, (key, (view, framework, device, array)) in enumerate(distinct.items())
    }
    return [stashed[key] for key in keys]


def stash(tree: object, *, memory: str = "auto", pack: bool = True, stream: object = None) -> Stash:
    """Holds the values of a tree's arrays in host memory, and returns when it has them.

    The arrays are left as they are, and are not kept alive. Drop them to free their memory.

    Args:
        tree: An array of any type and strides, or any nesting of containers. Its host arrays are
            held too, and its other leaves are kept as they are.
        memory: "pageable", "pinned", or "auto", which pins only where the CPUs cannot fill the link
            and the pinned limit allows it.
        pack: Packs floats of up to 32 bits on the GPU, without loss. With kernels off, or no room
            on the GPU for packing, they are held raw.
        stream: The stream that orders the reading, and the only one. None is the current stream of
            the arrays' framework.

    Raises:
        TypeError: The tree has a module, a tensor subclass, or arrays that cannot be reached.
        hostlink.Error: There is too little host or pinned memory, or the GPU failed.
    """
    _core.enter()
    kind, found = parse_memory(memory), walk(tree)
    groups = defaultdict(list)
    for array, framework, path in found.arrays:
        with naming(path):
            device = framework.device_of(array)
        groups[device if stream is None else None].append((array, framework, path))
    stashed: dict[int, StashedArray] = {}
    for members in groups.values():
        held = _hold(members, kind, bool(pack), stream)
        stashed |= {id(array): each for (array, _, _), each in zip(members, held, strict=True)}
    return Stash(found.rebuild([stashed[id(array)] for array, _, _ in found.arrays]))
