"""MATLAB's Level 5 MAT-file, with text in UTF-16 as MATLAB writes it. Octave cuts the UTF-8 that SciPy writes."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

_INT8, _INT32, _UINT32, _DOUBLE, _MATRIX, _UTF16 = 1, 5, 6, 9, 14, 17
_CELL_CLASS, _CHAR_CLASS, _DOUBLE_CLASS = 1, 4, 6
_LAST_OF_ONE_UNIT = "\uffff"


def encode(variables: Mapping[str, Any]) -> bytes:
    """A list becomes a column of cells, and an array of one axis a column."""
    header = b"MATLAB 5.0 MAT-file, written by rtsid".ljust(116) + bytes(8) + struct.pack("<H", 0x100) + b"IM"
    return header + b"".join(_matrix(name, value) for name, value in variables.items())


def _matrix(name: str, value: Any) -> bytes:
    """One variable: a text, a list or an array of doubles."""
    if isinstance(value, str):
        # Readers disagree on the length of a character that takes two units.
        text = "".join(c if c <= _LAST_OF_ONE_UNIT else "\ufffd" for c in value)
        kind, shape, data = _CHAR_CLASS, (min(len(text), 1), len(text)), _element(_UTF16, text.encode("utf-16-le"))
    elif isinstance(value, list):
        kind, shape, data = _CELL_CLASS, (len(value), 1), b"".join(_matrix("", item) for item in value)
    else:
        array = np.asarray(value, "<f8")
        kind, shape = _DOUBLE_CLASS, array.shape if array.ndim == 2 else (array.size, 1)
        data = _element(_DOUBLE, array.tobytes("F"))
    head = _element(_UINT32, struct.pack("<II", kind, 0)) + _element(_INT32, struct.pack("<ii", *shape))
    return _element(_MATRIX, head + _element(_INT8, name.encode()) + data)


def _element(kind: int, data: bytes) -> bytes:
    return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)
