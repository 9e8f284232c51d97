"""Rigol's oscilloscopes number their rows, and give the start and the step of time in their second header row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rtsid.logs.formats.messages import topic_table
from rtsid.logs.table import ReaderOptions, Table
from rtsid.logs.text.file import TextFile
from rtsid.logs.text.reader import read_lines


class _Rows(TextFile):
    """With one plain header in the place of the two."""

    def __iter__(self) -> Iterator[str]:
        blocks = super().__iter__()
        names, second, rows = next(blocks).split("\n", 2)
        header, below = names.split(","), second.split(",")
        width = header.index("Start")
        self.units = dict(zip(header[1:width], below[1:width], strict=True))
        self.start_s, self.step_s = map(float, below[width : width + 2])
        yield f"{','.join(header[:width])}\n{rows}"
        yield from blocks


def read(path: Path, reading: ReaderOptions) -> list[Table]:
    rows = _Rows(path, reading.encoding, reading.progress)
    table = read_lines(rows, str(path), replace(reading, columns=()))
    channels = {name: values for name, values in table.columns.items() if name != "X"}
    timed = topic_table(str(path), rows.start_s + rows.step_s * table["X"], channels, rows.units)
    return [replace(timed, skipped=table.skipped, notes=table.notes)]
