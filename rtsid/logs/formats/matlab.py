"""MATLAB's files up to version 7, through SciPy: vectors, matrices, and structures of them."""

from __future__ import annotations

import io
import struct
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatlabOpaque, matfile_version

from rtsid.errors import InputError
from rtsid.logs.formats.arrays import Array, tables_of
from rtsid.logs.formats.limits import check_bytes, check_nesting, check_signals
from rtsid.logs.table import ReaderOptions, Table

_HEADER_BYTES = 128
_COMPRESSED = 15  # the data type miCOMPRESSED
_OBJECTS = (
    "A MATLAB table, timetable or timeseries opens only in MATLAB. Save its columns as arrays, or use writetable."
)


def read(path: Path, reading: ReaderOptions) -> list[Table]:
    source = _unpacked(path) if matfile_version(path)[0] == 1 else path
    with warnings.catch_warnings(action="ignore"):  # several objects in a file all get one name
        variables = {name: item for name, item in loadmat(source, appendmat=False).items() if name[:2] != "__"}
    objects = any(isinstance(item, MatlabOpaque) for item in variables.values())
    if len(variables) == 1 and (item := next(iter(variables.values()))).dtype.names:
        variables = {"": item}  # the name of a lone structure would only lengthen every other
    if "tout" in variables and "time" not in variables:  # Simulink's
        variables["time"] = variables.pop("tout")
    try:
        tables = tables_of((each for item in variables.items() for each in _arrays(*item, 0)), str(path), reading)
    except InputError as error:
        raise InputError(f"{error} {_OBJECTS}" if objects else str(error)) from None
    tables[0].notes.extend([_OBJECTS] * objects)
    return tables


def _unpacked(path: Path) -> Path | io.BytesIO:
    """SciPy sets no limit on what a variable unpacks to. Each declares its size in its first eight bytes."""
    plain, variables = io.BytesIO(), []
    with path.open("rb") as file:
        plain.write(header := file.read(_HEADER_BYTES))
        tag = struct.Struct("<II" if header.endswith(b"IM") else ">II")
        while len(head := file.read(tag.size)) == tag.size:
            variables.append((head, file.tell()))
            file.seek(tag.unpack(head)[1], io.SEEK_CUR)
        if all(tag.unpack(head)[0] != _COMPRESSED for head, _ in variables):
            return path
        for head, start in variables:
            kind, size = tag.unpack(head)
            file.seek(start)
            body = file.read(size)
            plain.writelines(_inflated(body, tag, plain.tell()) if kind == _COMPRESSED else [head, body])
    return plain


def _inflated(packed: bytes, tag: struct.Struct, bytes_before: int) -> list[bytes]:
    stream = zlib.decompressobj()
    size = tag.unpack(head := stream.decompress(packed, tag.size))[1]
    check_bytes(bytes_before + size)
    if len(body := stream.decompress(stream.unconsumed_tail, size + 1)) != size:
        raise ValueError("a variable has another size than it declares")
    return [head, body]


def _arrays(name: str, item: Any, depth: int) -> Iterator[tuple[str, Array]]:
    """Each array of numbers in a variable, through its structures and cells."""
    check_nesting(depth)
    if not isinstance(item, np.ndarray) or isinstance(item, MatlabOpaque):
        return
    if not item.dtype.hasobject:
        yield name, item
        return
    check_signals(item.size)
    for place, element in enumerate(item.flat, 1):
        stem = f"{name}{place}" if item.size > 1 else name
        for field in item.dtype.names or ():
            yield from _arrays(f"{stem}.{field}" if stem else field, element[field], depth + 1)
        if not item.dtype.names:
            yield from _arrays(stem, element, depth + 1)
