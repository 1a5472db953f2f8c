"""Random trees give what `.to()` gives, leaf by leaf."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import EMULATED, framework, is_on_device
from test_tensor_kinds import Quantized, Tagged
from test_trees import CONTAINERS, Pair

import hostlink

torch, pd, pa = framework("torch"), framework("pandas"), framework("pyarrow")
tv_tensors = framework("torchvision.tv_tensors")


class Movable:
    def __init__(self, moving, staying):
        self.moving, self.staying = moving, staying

    def to(self, device):
        return Movable(self.moving.to(device), self.staying)


class Node:
    def __init__(self, children):
        self.children = children


torch.utils._pytree.register_pytree_node(Node, lambda n: (n.children, None), lambda c, _: Node(c))


def tagged(tensor):
    made = tensor.as_subclass(Tagged)
    made.unit = "m"
    return made


# How each leaf is made from a matrix, and its tensors with whether `.to()` moves each.
LEAVES = {
    "tensor": (lambda t: t, lambda t: [(t, True)]),
    "transposed": (lambda t: t.t(), lambda t: [(t, True)]),
    "sliced": (lambda t: t[:, ::2], lambda t: [(t, True)]),
    "subclass": (tagged, lambda t: [(t, True)]),
    "boxes": (
        lambda t: tv_tensors.BoundingBoxes(t, format="XYXY", canvas_size=(2, 3)),
        lambda t: [(t, True)],
    ),
    "sparse": (lambda t: (t + 1).to_sparse(), lambda t: [(t.indices(), True), (t.values(), True)]),
    "wrapper": (lambda t: Quantized(t, t[0]), lambda q: [(q.codes, True), (q.scale, True)]),
    "method": (lambda t: Movable(t, t + 1), lambda m: [(m.moving, True), (m.staying, False)]),
    "packed": (
        lambda t: torch.nn.utils.rnn.pack_sequence([t[:1], t], enforce_sorted=False),
        lambda p: list(zip(p, [True, False, True, True], strict=True)),
    ),
}
COLUMNS = {
    "numpy": lambda t: t.numpy(),
    "series": lambda t: pd.Series(t.numpy()[:, 0]),
    "chunks": lambda t: pa.chunked_array(list(t.numpy())),
}
OTHERS = [None, 3, "text", b"bytes", np.array(["a.png"]), range(3), np.float32(1), Pair(1, 2)]
HOLDERS = {
    "dict": (lambda xs: dict(enumerate(xs)), lambda c: list(c.values())),
    "plain list": (list, list),
    "plain tuple": (tuple, list),
    "pytree": (Node, lambda c: c.children),
    "named tuple": (lambda xs: Pair(xs, 7), lambda c: c.image),
    **{
        name: (make, lambda c, reach=reach: reach(c)[-1])
        for name, (make, reach) in CONTAINERS.items()
    },
}

types = st.sampled_from([torch.float32, torch.int64, torch.uint8, torch.float16])
leaves = st.tuples(
    st.sampled_from([*LEAVES, *COLUMNS, *range(len(OTHERS))]), st.integers(1, 5), types
)
recipes = st.recursive(
    leaves, lambda inner: st.tuples(st.sampled_from([*HOLDERS]), st.lists(inner, max_size=4))
)


def build(recipe):
    kind, *rest = recipe
    if kind in HOLDERS:
        return HOLDERS[kind][0]([build(each) for each in rest[0]])
    if isinstance(kind, int):
        return OTHERS[kind]
    matrix = torch.randint(100, (rest[0], 4)).to(rest[1])
    return COLUMNS[kind](matrix) if kind in COLUMNS else LEAVES[kind][0](matrix)


def compare(recipe, source, result, uploaded):
    kind, *rest = recipe
    if kind in HOLDERS:
        assert type(result) is type(source)
        reach = HOLDERS[kind][1]
        for each in zip(rest[0], reach(source), reach(result), strict=True):
            compare(*each, uploaded)
    elif isinstance(kind, int):
        assert type(result) is type(source)
        assert np.array_equal(result, source)
    elif kind in COLUMNS:
        assert isinstance(result, hostlink.Array if uploaded else np.ndarray)
        np.testing.assert_array_equal(hostlink.to_host(result), np.array(source), strict=True)
    else:
        # The wrapper has no `to`, and the emulated device is none that PyTorch knows.
        expected = source if EMULATED or kind == "wrapper" or not uploaded else source.to("cuda")
        assert type(result) is type(expected)
        if kind in ("subclass", "boxes"):
            assert vars(result) == vars(source)
        tensors = LEAVES[kind][1]
        for (got, moves), (wanted, _) in zip(tensors(result), tensors(expected), strict=True):
            assert is_on_device(got) == (moves and uploaded)
            assert got.device == wanted.device or kind == "wrapper"
            assert got.dtype == wanted.dtype
            assert 1 in got.shape or got.stride() == torch.empty_like(wanted).stride()
            assert torch.equal(got.cpu(), wanted.cpu())


@pytest.mark.filterwarnings("error:hostlink")
@settings(max_examples=300)
@given(st.lists(recipes, max_size=3))
def test_random_trees_give_what_to_gives(parts):
    torch.manual_seed(0)
    recipe = ("plain list", parts)
    tree = build(recipe)
    moved = hostlink.to_device(tree)
    compare(recipe, tree, moved, True)
    compare(recipe, tree, next(hostlink.prefetch([tree])), True)
    compare(recipe, tree, hostlink.to_host(moved), False)
