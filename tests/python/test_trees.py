import argparse
import collections
import collections.abc
import dataclasses
import sys
import types
import warnings

import numpy as np
import pytest
from support import device_bytes, framework, random_array

import hostlink

Pair = collections.namedtuple("Pair", ["image", "label"])


def test_containers_keep_their_types_and_other_leaves_pass_through():
    values = np.arange(6)
    state = collections.OrderedDict(weight=values * 2)
    state._metadata = {"version": 1}
    others = ["text", b"name", None, 3, 2.5, np.float32(1), {1, 2}, np.ndarray, object()]
    tree = {
        "pair": Pair(values, 7),
        "state": state,
        "defaults": collections.defaultdict(list, a=[(values + 1,)]),
        "user": collections.UserDict(ids=values + 2),
        "others": others,
    }
    moved = hostlink.to_device(tree)
    assert list(moved) == list(tree)
    assert [type(each) for each in moved.values()] == [type(each) for each in tree.values()]
    assert device_bytes(moved["pair"].image) == values.tobytes()
    assert moved["pair"].label == 7
    assert moved["state"]._metadata == {"version": 1}
    assert moved["defaults"].default_factory is list
    assert all(new is old for new, old in zip(moved["others"], others, strict=True))
    assert isinstance(tree["user"]["ids"], np.ndarray), "the input is left alone"

    back = hostlink.to_host(moved)
    assert back["state"]["weight"].tolist() == (values * 2).tolist()
    assert back["defaults"]["a"][0][0].tolist() == (values + 1).tolist()
    assert back["user"]["ids"].tolist() == (values + 2).tolist()


def test_an_array_that_occurs_twice_stays_one_array():
    tied = np.arange(3)
    moved = hostlink.to_device([tied, {"again": tied}, tied.copy()])
    assert moved[0] is moved[1]["again"]
    assert moved[0] is not moved[2]


def test_an_array_that_is_in_place_is_returned_as_it_is():
    on_host = np.arange(3)
    on_device = hostlink.to_device(on_host)
    assert hostlink.to_device(on_device) is on_device
    assert hostlink.to_host(on_host) is on_host


def test_thousands_of_leaves_of_every_size():
    sizes = [*range(2500), 3_000_001, 1]
    tree = {index: random_array(size, np.uint8, index) for index, size in enumerate(sizes)}
    moved = hostlink.to_device(tree)
    back = hostlink.to_host(moved)
    for key, source in tree.items():
        assert device_bytes(moved[key]) == back[key].tobytes() == source.tobytes()


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    image: object
    scale: dataclasses.InitVar[int]
    doubled: object = dataclasses.field(init=False)

    def __post_init__(self, scale):
        object.__setattr__(self, "doubled", self.image * scale)


class Point(tuple):
    def __new__(cls, x, y, name):
        made = super().__new__(cls, (x, y))
        made.name, made.first = name, x
        return made


class Sized(list):
    def __init__(self, count, item):
        super().__init__([item] * count)


class Mirrored(dict):
    """Stores each item twice, as EasyDict and Transformers' outputs do."""

    def __init__(self, image):
        super().__init__(image=image)
        self.image = image


class OwnDict(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Forwarding(dict):
    __getattr__ = dict.__getitem__


class Wrapping(collections.abc.Mapping):
    def __init__(self, name, image):
        self.name, self._items = name, {"image": image}

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return len(self._items)


class Row(collections.abc.Sequence):
    def __init__(self, first, second):
        self._both = first, second

    def __getitem__(self, index):
        return self._both[index]

    def __len__(self):
        return 2


CONTAINERS = {
    "dataclass": (lambda x: Frozen(x, 1), lambda c: [c.image]),
    "namespace": (lambda x: types.SimpleNamespace(image=x), lambda c: [c.image]),
    "arguments": (lambda x: argparse.Namespace(image=x), lambda c: [c.image]),
    "tuple": (lambda x: Point(x, 2, "p"), lambda c: [c[0], c.first]),
    "list": (lambda x: Sized(2, x), list),
    "mirrored": (Mirrored, lambda c: [c["image"], c.image]),
    "own dict": (lambda x: OwnDict(image=x), lambda c: [c["image"], c.image]),
    "forwarding": (lambda x: Forwarding(image=x), lambda c: [c["image"], c.image]),
    "mapping": (lambda x: Wrapping("w", x), lambda c: [c["image"]]),
    "sequence": (lambda x: Row(x, "text"), lambda c: [c[0]]),
    "proxy": (lambda x: types.MappingProxyType({"image": x}), lambda c: [c["image"]]),
    "chain": (lambda x: collections.ChainMap({}, {"image": x}), lambda c: [c["image"]]),
    "deque": (lambda x: collections.deque([x], 3), lambda c: [c[c.maxlen - 3]]),
    "user list": (lambda x: collections.UserList([x]), lambda c: [c[0], c.data[0]]),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_way_to_a_leaf_gives_the_moved_array_whatever_the_constructor(name):
    make, leaves = CONTAINERS[name]
    values = np.arange(5)
    given = make(values)
    for moved in (hostlink.to_device(given), next(hostlink.prefetch([given]))):
        assert type(moved) is type(given)
        assert len({id(each) for each in leaves(moved)}) == 1
        assert device_bytes(leaves(moved)[0]) == values.tobytes()
        assert all(each is values or name == "dataclass" for each in leaves(given))
    back = hostlink.to_host([moved])[0]
    assert type(back) is type(given)
    assert all(each.tolist() == values.tolist() for each in leaves(back))


def test_a_reordered_ordered_dict_keeps_its_order():
    state = collections.OrderedDict(a=np.ones(1), b=np.ones(2))
    state.move_to_end("a")
    assert [(key, each.size) for key, each in hostlink.to_device(state).items()] == [
        ("b", 2),
        ("a", 1),
    ]


def test_a_new_kind_of_container_with_no_array_passes_through():
    settings = types.SimpleNamespace(sizes=[1, 2], inner=Wrapping("w", [3]))
    settings.itself = settings
    assert hostlink.to_device({"settings": settings, "x": np.ones(1)})["settings"] is settings
    assert hostlink.to_device(settings) is settings


def test_a_file_that_reads_its_arrays_on_demand_gives_a_dict(tmp_path):
    np.savez(tmp_path / "saved.npz", a=np.arange(3))
    hostlink.save(tmp_path / "saved", {"a": np.arange(3)})
    for opened in (np.load(tmp_path / "saved.npz"), hostlink.open(tmp_path / "saved")):
        with opened:
            moved = hostlink.to_device(opened)
        assert type(moved) is dict
        assert device_bytes(moved["a"]) == np.arange(3).tobytes()


def test_a_tree_may_be_deeper_than_pythons_stack_and_may_have_cycles():
    tree = np.arange(3)
    for _ in range(3 * sys.getrecursionlimit()):
        tree = [tree]
    moved = hostlink.to_device(tree)
    while isinstance(moved, list):
        (moved,) = moved
    assert device_bytes(moved) == np.arange(3).tobytes()

    parent = types.SimpleNamespace(x=np.arange(3))
    parent.child = types.SimpleNamespace(parent=parent)
    moved = hostlink.to_device(parent)
    assert moved.child.parent is moved
    assert isinstance(moved.x, hostlink.Array)

    knot = (np.arange(3), [])
    knot[1].append(knot)
    with pytest.raises(ValueError, match=r"For \[1\]: .* immutable"):
        hostlink.to_device(knot)


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_class_that_is_registered_as_a_pytree_is_entered_by_its_own_rules(name):
    class Registered:
        def __init__(self, moving, static):
            self.moving, self.static = moving, static

    library = framework(name)
    if name == "jax":
        library.tree_util.register_pytree_node(
            Registered, lambda r: ([r.moving], r.static), lambda static, c: Registered(*c, static)
        )
    else:
        library.utils._pytree.register_pytree_node(
            Registered, lambda r: ([r.moving], r.static), lambda c, static: Registered(*c, static)
        )
    static = np.zeros(1)
    moved = hostlink.to_device([Registered({"x": np.arange(3)}, static)])[0]
    assert (type(moved), moved.static) == (Registered, static)
    assert device_bytes(moved.moving["x"]) == np.arange(3).tobytes()


class Opaque:
    def __init__(self, held):
        self.held = held


def test_a_leaf_that_holds_an_array_passes_through_with_one_warning():
    tree = {"a": [Opaque({"x": np.ones(1)})], "b": Opaque(np.ones(1)), "c": Opaque("text")}
    with pytest.warns(UserWarning, match=r'\["a"\]\[0\] \(Opaque\), \["b"\] \(Opaque\)\.') as seen:
        assert hostlink.to_device(tree)["b"] is tree["b"]
    assert [each.filename for each in seen] == [__file__]
    with pytest.warns(UserWarning, match="Opaque") as seen:
        assert len(list(hostlink.prefetch([tree] * 5))) == 5
    assert len(seen) == 1

    on_device = [Opaque(hostlink.to_device(np.ones(1)))]
    with pytest.warns(UserWarning, match=r"\[0\] \(Opaque\)"):
        hostlink.to_host(on_device)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # These are where they should be.
        hostlink.to_host(tree)
        hostlink.to_device(on_device)


@pytest.mark.parametrize("kind", [str, bytes, object])
def test_an_array_of_text_passes_through_a_tree(kind):
    names = np.array(["a.png", "b.png"], kind)
    assert hostlink.to_device({"names": names, "x": np.ones(2)})["names"] is names
    kept = next(hostlink.prefetch([[names]]))[0]
    names[0] = "c.png"
    assert kept.tolist() == np.array(["a.png", "b.png"], kind).tolist()


@pytest.mark.parametrize(
    ("leaf", "options", "error"),
    [
        (np.array([1, None]), {}, TypeError),
        (np.ma.array([1]), {}, TypeError),
        (np.ones(2, bool), {"dtype": "int8"}, TypeError),
        (np.array([300]), {"dtype": "int8"}, ValueError),
    ],
)
def test_an_error_gives_its_leafs_path(leaf, options, error):
    tree = {
        "fine": np.arange(3),
        "targets": [Pair(types.SimpleNamespace(boxes=leaf), np.arange(2))],
    }
    with pytest.raises(error, match=r'^For \["targets"\]\[0\]\.image\.boxes: [A-Za-z]'):
        hostlink.to_device(tree, **options)


@pytest.mark.parametrize("move", ["to_device", "to_host", "prefetch"])
def test_float_dtype_converts_only_floats(move):
    tree = {
        "ids": np.array([50257]),
        "mask": np.array([True]),
        "wave": np.array([1 + 2j]),
        "x": np.array([1 / 3]),
    }
    if move == "prefetch":
        (moved,) = hostlink.prefetch([tree], float_dtype="float16")
    else:
        given = hostlink.to_device(tree) if move == "to_host" else tree
        moved = getattr(hostlink, move)(given, float_dtype="float16")
    for name, each in hostlink.to_host(moved).items():
        expected = tree[name].astype(np.float16) if name == "x" else tree[name]
        np.testing.assert_array_equal(each, expected, strict=True)


def test_float_dtype_must_be_a_float_and_alone():
    with pytest.raises(TypeError, match="float_dtype is int8"):
        hostlink.prefetch([], float_dtype="int8")
    with pytest.raises(ValueError, match="not both"):
        hostlink.to_device(np.ones(1), dtype="float16", float_dtype="float16")


def test_dtype_warns_where_it_rounds_a_trees_integers():
    tree = {"ids": np.array([50257]), "pixels": np.array([255], np.uint8), "x": np.ones(1)}
    with pytest.warns(UserWarning, match=r'integers of \["ids"\], and .* float_dtype='):
        moved = hostlink.to_device(tree, dtype="bfloat16")
    assert hostlink.to_host(moved, dtype="float32")["ids"].tolist() == [50176]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        hostlink.to_device([tree["pixels"], tree["x"]], dtype="bfloat16")
        hostlink.to_device([np.ones(1, np.int16)], dtype="float32")
        hostlink.to_device(tree["ids"], dtype="bfloat16")


def test_to_host_copies_what_is_on_the_host_if_asked():
    step = np.array(1.0)
    state = {"step": step, "again": step, "moment": hostlink.to_device(np.ones(2))}
    shared, own = hostlink.to_host(state), hostlink.to_host(state, copy=True)
    step += 1
    assert (shared["step"], own["step"], own["moment"].tolist()) == (2, 1, [1, 1])
    assert own["again"] is own["step"]
