"""Any JSON in a checkpoint's state gives a value or a ValueError, and imports nothing."""

import contextlib
import json
import sys
import warnings

import atheris
import torch  # noqa: F401
from pickle_fuzz import instrument

from hostlink._checkpoints import atoms, decoding


def check(text):
    try:
        json.loads(text := text.decode())
    except (ValueError, RecursionError):  # The library refuses those before Python sees them.
        return
    imported = len(sys.modules)
    with contextlib.suppress(ValueError):
        decoding.Decoder("", f'{{"arrays": [], "python": {text}}}', {}, "").state(["array"])
    assert len(sys.modules) == imported


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    instrument(atoms, decoding, decoding._Builder, decoding.Decoder)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
