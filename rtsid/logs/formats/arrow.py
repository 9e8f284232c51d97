"""Parquet and Arrow (Feather), through pyarrow."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import dataset, ipc, parquet

from rtsid.logs.formats.arrays import Array, tables_of
from rtsid.logs.formats.limits import check_bytes, check_nesting, check_signals, check_values
from rtsid.logs.table import ReaderOptions, Table


def read(path: Path, reading: ReaderOptions) -> list[Table]:
    with pa.OSFile(str(path)) as file:
        table = _read_parquet(file) if file.read(4) == b"PAR1" else _read_arrow(file)
    return tables_of(_arrays(table), str(path), reading)


def _read_parquet(file: pa.NativeFile) -> pa.Table:
    """Read the file, once its metadata shows it to be within the limits."""
    about = parquet.read_metadata(file)
    check_signals(about.num_columns)
    groups = [about.row_group(group) for group in range(about.num_row_groups)]
    check_values(sum(group.column(place).num_values for group in groups for place in range(about.num_columns)))
    check_bytes(sum(group.total_byte_size for group in groups))
    # A long text that many rows repeat is stored once, and is to stay so.
    texts = [column.path for column in about.schema if column.physical_type == "BYTE_ARRAY"]
    return parquet.ParquetFile(file, metadata=about, read_dictionary=texts).read()


def _read_arrow(file: pa.NativeFile) -> pa.Table:
    """A batch declares its rows but not its bytes, so those are counted as they come."""
    reader, batches, size = ipc.open_file(file), [], 0
    check_values(dataset.IpcFileFormat().make_fragment(file).count_rows() * len(reader.schema))
    for place in range(reader.num_record_batches):
        batches.append(reader.get_batch(place))
        check_bytes(size := size + batches[-1].nbytes)
    return pa.Table.from_batches(batches, reader.schema)


def _arrays(table: pa.Table) -> Iterator[tuple[str, Array]]:
    """Each column, with structures flattened and lists left out."""
    depth = 0
    while any(pa.types.is_struct(field.type) for field in table.schema):
        check_nesting(depth := depth + 1)
        table = table.flatten()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            coded = column.combine_chunks()
            values = np.array([*coded.dictionary.to_pylist(), None], object)
            yield name, values[coded.indices.fill_null(-1).to_numpy()]
        elif not pa.types.is_nested(column.type):
            yield name, column.to_numpy()
