"""What is told of a pickle before PyTorch unpickles it."""

import argparse
import collections
import contextlib
import io
import pickle
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")
from torch import _weights_only_unpickler  # noqa: E402

from hostlink.torch._pickle_outline import outline_of  # noqa: E402


def pickle_of(value):
    torch.save(value, file := io.BytesIO())
    return zipfile.ZipFile(file).read("archive/data.pkl")


def test_the_locations_are_found_past_objects_of_any_class():
    others = [argparse.Namespace(a=1), collections.Counter("ab"), collections.deque([1, 2]), {3}]
    outline = outline_of(pickle_of([torch.ones(1), others, torch.ones(2)]))
    assert outline == ({"0": "cpu", "1": "cpu"}, False)


def test_a_tensor_that_is_given_a_state_is_not_plain():
    plain = pickle_of(torch.ones(1))
    assert outline_of(plain).is_plain
    assert not outline_of(plain[:-1] + pickle.EMPTY_TUPLE + pickle.BUILD + pickle.STOP).is_plain


@pytest.mark.parametrize(
    "claim", [b"Nr\xff\xff\xff\xff", b"\x96" + (1 << 40).to_bytes(8, "little")]
)
def test_nothing_is_allocated_on_the_pickles_word(claim):
    assert outline_of(b"\x80\x02" + claim) == ({}, False)


class Unpickler(_weights_only_unpickler.Unpickler):
    def persistent_load(self, saved):
        _, kind, key, _, count = saved
        dtype = kind.dtype if kind is not torch.UntypedStorage else torch.uint8
        raw = torch.UntypedStorage(count * dtype.itemsize, device="meta")
        raw, _, dtype = self.storages.setdefault(key, (raw, raw.nbytes(), dtype))
        return torch.storage.TypedStorage(wrap_storage=raw, dtype=dtype, _internal=True)


BASE = torch.zeros(6, 8)
PICKLED = pickle_of([BASE[1:, ::2], torch.nn.Parameter(BASE), torch.zeros(5, dtype=torch.int16)])
NUMBERS = [at + 1 for at, byte in enumerate(PICKLED) if byte == pickle.BININT1[0]]
PLACES = st.sampled_from(NUMBERS) | st.integers(2, len(PICKLED) - 1)


@settings(max_examples=300)
@given(st.dictionaries(PLACES, st.integers(0, 9) | st.integers(0, 255), max_size=3))
def test_no_storage_grows_under_a_damaged_pickle_that_counts_as_plain(changes):
    pickled = bytes(changes.get(at, byte) for at, byte in enumerate(PICKLED))
    unpickler = Unpickler(io.BytesIO(pickled))
    unpickler.storages = {}
    if outline_of(pickled).is_plain or not changes:
        with contextlib.suppress(*[Exception] * bool(changes)):
            unpickler.load()
    assert all(raw.nbytes() == size for raw, size, _ in unpickler.storages.values())
