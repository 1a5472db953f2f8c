"""The outline of a pickle raises nothing, and calls no pickle plain that would grow a storage."""

import pickle
import sys
import warnings

import atheris
from pickle_support import grows_a_storage

from hostlink.torch._loading import pickle_outline


def check(pickled):
    if pickle_outline.outline_of(pickled).is_plain:
        assert not grows_a_storage(pickled)


def instrument(*owners):
    """Importing PyTorch under `instrument_imports` would take minutes."""
    for owner in owners:
        for each in vars(owner).values():
            if hasattr(each, "__code__"):
                atheris.instrument_func(each)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    instrument(pickle_outline, pickle_outline._Outliner, pickle._Unpickler)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
