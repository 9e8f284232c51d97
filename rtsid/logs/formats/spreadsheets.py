"""Excel and OpenDocument sheets, through calamine. Each is read as its CSV would be, with titles and units."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum

from rtsid.errors import InputError
from rtsid.logs.columns.naming import told_apart
from rtsid.logs.formats.limits import check_values, check_zip
from rtsid.logs.table import OmissionNote, ReaderOptions, Table
from rtsid.logs.text.reader import read_lines

_ROW = re.compile(rb'<row r="(\d{1,9})"')
_WIDE_CELL = re.compile(rb'<c r="([A-Z]{2,3})')
_BLOCK_ROWS = 4096
_BLOCK_BYTES = 1 << 20
_LONGEST_TAG = 32  # bytes by which blocks overlap
_JSON = msgspec.json.Encoder()
_ESCAPE, _UNESCAPED = re.compile(r"\\(u....|.)"), {'"': '""', "\\": "\\"}
_DURATION = re.compile(r'"P(?=\d+D|T\d)(?:(\d+)D)?(?:T([\d.]+)S)?"')


def read(path: Path, reading: ReaderOptions) -> list[Table]:
    if zipfile.is_zipfile(path):
        check_zip(path)
        check_values(sum(_spanned_cells(path)))
    sheets, refusals = {}, {}
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        for about in (about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet):
            if (sheet := book.get_sheet_by_name(about.name, load_merged_cells=False)).height:
                try:
                    sheets[about.name] = read_lines(_Sheet(sheet), str(path), reading)
                except InputError as error:
                    refusals[about.name] = OmissionNote(f'In sheet "{about.name}", {error}', [about.name])
    if not sheets:
        raise InputError(" ".join(["no sheet has a table.", *refusals.values()]))
    tables = told_apart([(name, [table]) for name, table in sheets.items()])
    tables[0].notes.extend(refusals.values())
    return tables


def _spanned_cells(path: Path) -> Iterator[int]:
    """One stray cell in a far corner makes the library set aside every cell up to it.

    It heeds no size that the file declares. So all is unpacked here first, which fails if a size is false.
    """
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            rows, letters, tail = 0, {b"Z"}, b""
            with archive.open(name) as member:
                while block := member.read(_BLOCK_BYTES):
                    block, tail = tail + block, block[-_LONGEST_TAG:]
                    letters.update(_WIDE_CELL.findall(block))
                    rows = max([rows, *map(int, _ROW.findall(block))])
            yield rows * max(map(_column_number, letters))


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * int(26**place) for place, letter in enumerate(letters[::-1]))


class _Sheet:
    """A sheet as the `Lines` of a CSV file."""

    unfinished, cut_off, rereadable = "", False, True

    def __init__(self, sheet: CalamineSheet) -> None:
        self._sheet = sheet

    def __iter__(self) -> Iterator[str]:
        rows = self._sheet.iter_rows()
        while block := list(islice(rows, _BLOCK_ROWS)):
            # A row as JSON is a row of CSV in brackets, and is written far faster than by the csv module.
            text = _JSON.encode_lines(block).decode()[1:-2].replace("]\n[", "\n")
            yield _DURATION.sub(_in_seconds, _ESCAPE.sub(lambda found: _UNESCAPED.get(found[1], " "), text))


def _in_seconds(duration: re.Match[str]) -> str:
    return f"{86400 * int(duration[1] or 0) + float(duration[2] or 0)}s"
