"""From what a user names as a log to its tables: a file of any format, a folder, several files or a DataFrame."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs.columns.long_form import by_signal
from rtsid.logs.columns.naming import told_apart
from rtsid.logs.formats import dataframes
from rtsid.logs.formats.catalogue import format_of, read_format
from rtsid.logs.formats.limits import check_values
from rtsid.logs.names import distinct, find
from rtsid.logs.table import ReaderOptions, Table, has_columns
from rtsid.logs.text.reader import read_text
from rtsid.logs.timing.clock import only_time
from rtsid.logs.timing.merging import MergeRequest, merge

if TYPE_CHECKING:
    from pandas import DataFrame

Source: TypeAlias = "StrPath | DataFrame"

MOST_FILES = 1_000
_NO_LOGS = (".md", ".html", ".png", ".jpg", ".pdf", ".py", ".m", ".ino", ".yaml", ".toml", ".dbc", ".model")


def read_table(
    path: Source,
    *,
    columns: Sequence[str] = (),
    decimal: str | None = None,
    encoding: str | None = None,
    dbc: StrPath | None = None,
    wanted: Sequence[str] = (),
    progress: Callable[[float], None] = lambda share: None,
) -> Table:
    """Read a log as it was saved. Of several kinds of line the commonest is the sample, unless it lacks `wanted`.

    `columns` names bare values in order. `decimal` is "." or ",", for files whose numbers could be read either way.
    Topics that have their own times come on one grid: those of `wanted`, or else all.
    """
    tables = read_tables([path], ReaderOptions(wanted, columns, decimal, encoding, dbc, progress))
    return tables[0] if len(tables) == 1 else merge(tables, MergeRequest(wanted)).table


def as_sources(paths: Source | Sequence[Source]) -> list[Source]:
    return [paths] if isinstance(paths, str | os.PathLike) or hasattr(paths, "iloc") else list(paths)


def name_of(source: Source) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else dataframes.SOURCE


def read_tables(sources: Sequence[Source], reading: ReaderOptions) -> list[Table]:
    """The sources hold the signals of one experiment."""
    parts, values = [], 0
    for source in sources:
        try:
            parts.append(_read_source(source, reading, alone=len(sources) == 1))
            check_values(values := values + sum(table.rows * len(table.columns) for table in parts[-1]))
        except InputError as error:
            raise InputError(f"{name_of(source)}: {error}") from None
        except MemoryError:
            raise InputError(f"{name_of(source)}: its numbers do not fit in memory. Split it.") from None
    stems = distinct(Path(name_of(source).removesuffix(".gz")).stem for source in sources)
    return told_apart(list(zip(stems, parts, strict=True)))


def _read_source(source: Source, reading: ReaderOptions, alone: bool) -> list[Table]:
    """The tables of one DataFrame, file or folder. It is `alone` if no other source may hold a wanted signal."""
    if not isinstance(source, str | os.PathLike):
        tables = dataframes.read(source, reading)
    elif known := format_of(path := Path(source)):
        tables = read_format(known, path, reading)
        if reading.wanted and not (tables and (not alone or has_columns(tables, reading.wanted))):
            tables = read_format(known, path, replace(reading, wanted=()))  # to tell what there is
    elif path.is_dir():
        tables = _read_folder(path, reading)
    else:
        tables = _read_kinds_of_line(source, reading)
    if not tables:
        raise InputError("it has no series of numbers.")
    return [part for table in tables for part in by_signal(table)]


def _read_folder(folder: Path, reading: ReaderOptions) -> list[Table]:
    files = sorted(path for path in folder.glob("[!.]*") if path.is_file() and path.suffix not in _NO_LOGS)
    if not 0 < len(files) <= MOST_FILES:
        raise InputError(f"it is a folder of {len(files):,} logs. One with 1 to {MOST_FILES:,} is read as one log.")
    return read_tables(files, reading)


def _read_kinds_of_line(path: StrPath, reading: ReaderOptions) -> list[Table]:
    """Signals that are printed at different rates are on different kinds of line, each read in its own pass."""
    tables = [read_text(path, reading)]
    if tables[0].labels or not tables[0].skipped or not Path(path).is_file():
        return tables
    for name in (name for name in reading.wanted if not has_columns(tables, [name])):
        other = read_text(path, replace(reading, wanted=[name]))
        if find(name, list(other.columns)) is not None:
            new = {n: values for n, values in other.columns.items() if only_time(n) or not has_columns(tables, [n])}
            tables.append(replace(other, columns=new))
    # What one pass skipped, another read.
    return tables if len(tables) == 1 else [replace(table, skipped={}, notes=[]) for table in tables]
