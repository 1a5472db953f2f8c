"""What is told of a pickle before PyTorch unpickles it."""

import argparse
import collections
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")
from pickle_support import Unpickler, grows_a_storage, pickle_of  # noqa: E402

from hostlink.torch._loading.pickle_outline import outline_of  # noqa: E402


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


def test_a_tensor_that_pytorch_would_grow_a_storage_for_is_not_plain():
    overrun = pickle_of(torch.ones(100)).replace(b"K\x00Kd", b"K\x01Kd")
    assert grows_a_storage(overrun)
    assert not outline_of(overrun).is_plain


BASE = torch.zeros(6, 8)
PICKLED = pickle_of([BASE[1:, ::2], torch.nn.Parameter(BASE), torch.zeros(5, dtype=torch.int16)])
NUMBERS = [at + 1 for at, byte in enumerate(PICKLED) if byte == pickle.BININT1[0]]
PLACES = st.sampled_from(NUMBERS) | st.integers(2, len(PICKLED) - 1)


def test_the_undamaged_pickle_is_plain_and_loads_whole():
    assert outline_of(PICKLED).is_plain
    assert [each.shape for each in Unpickler(PICKLED).load()] == [(5, 4), (6, 8), (5,)]
    assert not grows_a_storage(PICKLED)


@settings(max_examples=300)
@given(st.dictionaries(PLACES, st.integers(0, 9) | st.integers(0, 255), max_size=3))
def test_no_storage_grows_under_a_damaged_pickle_that_counts_as_plain(changes):
    pickled = bytes(changes.get(at, byte) for at, byte in enumerate(PICKLED))
    assert not (outline_of(pickled).is_plain and grows_a_storage(pickled))
