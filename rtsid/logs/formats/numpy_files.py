"""NumPy's `.npy` and `.npz`. An array of objects is a pickle, and is never loaded."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from rtsid.errors import InputError
from rtsid.logs.formats.arrays import tables_of
from rtsid.logs.formats.limits import check_signals, check_zip
from rtsid.logs.table import ReaderOptions, Table


def read(path: Path, reading: ReaderOptions) -> list[Table]:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return tables_of([("", loaded)], str(path), reading)
            check_zip(path)
            check_signals(len(loaded))
            return tables_of(loaded.items(), str(path), reading)
    except ValueError as error:
        if "allow_pickle" in str(error):
            raise InputError("it holds Python objects, and loading those can run code. Save plain arrays.") from None
        raise
