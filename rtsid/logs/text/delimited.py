"""Lines of values between separators, and the header that names them."""

from __future__ import annotations

import csv
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rtsid.errors import InputError
from rtsid.logs.names import find, split_unit
from rtsid.logs.table import MOST_SIGNALS
from rtsid.logs.text.cells import TIME_OF_DAY, Cell, read_cell
from rtsid.logs.text.layout import Layout, NoSample

SEPARATORS = ("\t", ";", "|", ",", " ")
"""In order of preference. A space stands for any run of white space."""
_FEWEST_AMBIGUOUS = 5  # numbers such as `1,250` that it takes to infer a thousands mark
_NOT_A_ROW = re.compile(
    r'#(?!N/A|[A-Z/0]+[!?])|//|%|[+|:,; \t]*[-=][-=+|:,; \t]+$|"?(?i:total|sum|mean|average)"?[,;\t]'
)


class RowShape(NamedTuple):
    separator: str
    width: int


class Column(NamedTuple):
    position: int
    name: str
    unit: str
    suffix: str
    """The unit as it is written after each value."""
    decimal: str


def split(body: str, separator: str) -> list[str]:
    if '"' in body:
        try:
            return next(csv.reader([body], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return [body]
    return body.split(None if separator == " " else separator)


def is_number(text: str) -> bool:
    return bool(text.strip()) and read_cell(text) is not None


def shape_of(body: str) -> RowShape | None:
    """By the separator that leaves most of the line's digits in numbers. None if there is no number."""
    best, most = None, 0
    for separator in SEPARATORS:
        if separator in body or separator == " ":
            cells = split(body, separator)
            digits = sum(sum(map(str.isdigit, cell)) for cell in cells if read_cell(cell))
            if digits > most:
                best, most = RowShape(separator, len(cells)), digits
    return best


class Delimited(Layout):
    """Rows of one shape, of which `columns` hold the numbers."""

    def __init__(self, shape: RowShape, columns: Sequence[Column], header: Sequence[str], notes: Sequence[str]) -> None:
        self.shape, self.columns, self.notes = shape, columns, tuple(notes)
        self.names = tuple(column.name for column in columns)
        self.units = tuple(column.unit for column in columns)
        self.header = tuple(header)
        self._plain = len(columns) == shape.width and all(c.decimal != "," and not c.suffix for c in columns)

    def read(self, body: str) -> list[float] | NoSample:
        cells = split(body, self.shape.separator)
        if self._plain and len(cells) == self.shape.width and "_" not in body:
            try:
                return [float(cell) for cell in cells]
            except ValueError:
                pass
        if not any(cell.strip() for cell in cells):
            return NoSample.BLANK
        if body.endswith(self.header):
            return NoSample.HEADER
        if _NOT_A_ROW.match(body):
            return NoSample.OTHER
        # A remark may follow the values. More numbers are two lines run together.
        fits = len(cells) >= self.shape.width and not any(map(is_number, cells[self.shape.width :]))
        return (self._values(cells) if fits else None) or self._why_not(body, cells)

    @property
    def marks(self) -> bytes | None:
        """What `scan` must know of each column. None if rows have units, which it does not read."""
        marks = {column.position: ":" if column.suffix else column.decimal or "." for column in self.columns}
        if any(c.suffix not in ("", TIME_OF_DAY) or c.decimal == self.shape.separator for c in self.columns):
            return None
        return "".join(marks.get(position, "-") for position in range(self.shape.width)).encode()

    def _values(self, cells: Sequence[str]) -> list[float] | None:
        """A stray word is a missing value. A line that starts with one, or is half words, is a message."""
        values, words = [], 0
        for column in self.columns:
            cell = read_cell(cells[column.position], column.decimal)
            readable = cell is not None and (cell.unit in ("", column.suffix))
            if cell is None and column.position == 0:
                return None
            words += not readable
            values.append(cell.value if cell and readable else math.nan)
        empty = not any(cells[column.position].strip() for column in self.columns)
        return None if empty or 2 * words > len(values) else values

    def _why_not(self, body: str, cells: Sequence[str]) -> NoSample:
        """Tell a header, a damaged row and a message apart."""
        numbers = sum(read_cell(cell) is not None for cell in cells)
        if self.header and len(cells) == self.shape.width and not any(map(is_number, cells)):
            places = [find(cells[column.position].strip(), self.names) for column in self.columns]
            if places == list(range(len(places))):
                return NoSample.HEADER
            if 2 * places.count(None) <= len(places):
                return NoSample.NEW_HEADER
        first = cells[0].strip()
        worded = first[:1].isalpha() and not first[-1].isdigit() and self.columns[0].position == 0
        return NoSample.DAMAGED if "\ufffd" in body or (2 * numbers >= len(cells) and not worded) else NoSample.OTHER


class Keyed(Delimited):
    """Rows that say in a column of text which signal they are of. Its texts are counted, as a last column."""

    def __init__(self, plain: Delimited, position: int, name: str) -> None:
        super().__init__(plain.shape, plain.columns, plain.header, plain.notes)
        self.names, self.units = (*self.names, name), (*self.units, "")
        self.keys: dict[str, int] = {}
        self._position = position

    def read(self, body: str) -> list[float] | NoSample:
        values = super().read(body)
        if not isinstance(values, list):
            return values
        key = split(body, self.shape.separator)[self._position].strip()
        if key not in self.keys and len(self.keys) >= MOST_SIGNALS:
            raise InputError(f'"{self.names[-1]}" names more than {MOST_SIGNALS:,} signals, which is the limit.')
        return [*values, self.keys.setdefault(key, len(self.keys))]

    @property
    def marks(self) -> None:
        return None


def number_columns(
    rows: Sequence[Sequence[str]], names: Sequence[str], units: Sequence[str], separator: str, decimal: str | None
) -> list[Column]:
    """The columns of `rows` that hold numbers, or nothing yet."""
    read = [[read_cell(text) for text in texts if text.strip()] for texts in zip(*rows, strict=True)]
    marks = [_evidence(cells) for cells in read]
    overall = sum(marks, Counter[str]())
    columns = []
    for position, (cells, name) in enumerate(zip(read, names, strict=True)):
        numbers = [cell for cell in cells if cell]
        if 2 * len(numbers) < len(cells) or not name:
            continue
        suffix = _usual_unit(numbers)
        mark = decimal or _decimal_mark(marks[position], overall, separator)
        if mark is None:
            example = next(row[position] for row in rows if "," in row[position]).strip()
            raise InputError(
                f'the comma of {example} in "{name}" could mark decimals or thousands. '
                "Say which mark is the decimal one, with --decimal comma or --decimal point."
            )
        unit = suffix if suffix == TIME_OF_DAY else split_unit(name)[1] or units[position] or suffix
        columns.append(Column(position, unicodedata.normalize("NFC", name), unit, suffix, mark))
    return columns


def _usual_unit(numbers: Sequence[Cell]) -> str:
    units = Counter(cell.unit for cell in numbers if not math.isnan(cell.value))
    return units.most_common(1)[0][0] if units else ""


def _evidence(cells: Sequence[Cell | None]) -> Counter[str]:
    """How many of a column's numbers speak for each decimal mark."""
    marks = Counter(cell.mark for cell in cells if cell and (cell.mark or abs(cell.value) >= 10))
    if not marks["."] and not marks[","] and marks[""] and max(marks["?"], marks["!"]) >= _FEWEST_AMBIGUOUS:
        # Decimals come in all lengths or in every number. Always three, and only in some, they are thousands.
        marks["." if marks["?"] > marks["!"] else ","] += 1
    return marks


def _decimal_mark(own: Counter[str], overall: Counter[str], separator: str) -> str | None:
    """A column's own numbers decide, then the other columns', then the separator. Empty if nothing tells yet."""
    for marks in (own, overall):
        if marks["."] != marks[","]:
            return "." if marks["."] > marks[","] else ","
    if own["?"]:
        return "," if separator == ";" else None
    return "." if own["!"] or separator == "," else ""
