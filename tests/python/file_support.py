"""Writes and reads files of arrays without the code under test."""

import json
import struct

import numpy as np
import safetensors
from support import device_bytes

import hostlink

STORED_TYPES = {
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "U16": "uint16",
    "I16": "int16",
    "U32": "uint32",
    "I32": "int32",
    "U64": "uint64",
    "I64": "int64",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def with_header(header, data=b""):
    """A safetensors file's bytes, with no padding."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def by_hand(tensors):
    """From names to a stored type, a shape and bytes, in that order and with no padding."""
    header, data = {}, b""
    for name, (kind, shape, raw) in tensors.items():
        header[name] = entry(kind, shape, len(data), len(data) + len(raw))
        data += raw
    return with_header(header, data)


def entry(kind, shape, begin, end):
    return {"dtype": kind, "shape": list(shape), "data_offsets": [begin, end]}


def described(arrays):
    """The type, shape and bytes of each host or device array."""
    return {
        name: (
            str(array.dtype),
            tuple(array.shape),
            array.tobytes() if isinstance(array, np.ndarray) else device_bytes(array),
        )
        for name, array in arrays.items()
    }


def by_reference(path):
    """The same, as safetensors' own parser has them."""
    return {
        name: (STORED_TYPES[tensor["dtype"]], tuple(tensor["shape"]), bytes(tensor["data"]))
        for name, tensor in safetensors.deserialize(path.read_bytes())
    }


def loaded(path, **options):
    return described(hostlink.load(path, **options))
