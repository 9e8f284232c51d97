"""HDF5, which MATLAB writes from version 7.3, through h5py."""

from __future__ import annotations

from pathlib import Path

import h5py

from rtsid.logs.formats.arrays import tables_of
from rtsid.logs.formats.limits import check_bytes, check_nesting, check_signals, check_values
from rtsid.logs.table import ReaderOptions, Table

_MATLAB_NUMBERS = (b"double", b"single", b"int", b"uint", b"logical")


def read(path: Path, reading: ReaderOptions) -> list[Table]:
    """Each dataset of numbers is a signal, named by its path with dots."""
    datasets = {}

    def visit(name: str, item: h5py.HLObject) -> None:
        check_nesting(name.count("/"))
        # MATLAB keeps the insides of its objects under #refs#. A dataset may also point into other files.
        own = isinstance(item, h5py.Dataset) and not (name.startswith("#") or item.external or item.is_virtual)
        if own and item.size and bytes(item.attrs.get("MATLAB_class", b"double")).startswith(_MATLAB_NUMBERS):
            datasets[name.replace("/", ".")] = item
            check_signals(len(datasets))

    with h5py.File(path, "r") as file:
        file.visititems(visit)
        check_values(sum(dataset.size for dataset in datasets.values()))
        check_bytes(sum(dataset.nbytes for dataset in datasets.values()))
        return tables_of(((name, dataset[...]) for name, dataset in datasets.items()), str(path), reading)
