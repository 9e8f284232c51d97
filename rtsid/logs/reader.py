"""From a log file to a table."""

from __future__ import annotations

import math
from array import array
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs.cells import TIME_OF_DAY
from rtsid.logs.cuts import ends_whole, starts_whole
from rtsid.logs.decoration import undress
from rtsid.logs.delimited import Delimited
from rtsid.logs.layout import NoSample
from rtsid.logs.names import unnamed
from rtsid.logs.recognise import Recognised, Seen, classify, has_all, recognise
from rtsid.logs.table import Floats, Table
from rtsid.logs.text import TextFile

MOST_VALUES = 100_000_000
LONGEST_PREAMBLE = 100_000
"""Lines before the first sample."""

_PROBED_LINES, _PROBED_CHARACTERS = 200, 100_000
_FEW_LINES = 128
_NOT_TEXT = "If it is a spreadsheet, save it as CSV. If it is a capture, check the baud rate."


def read_table(
    path: StrPath,
    *,
    columns: Sequence[str] = (),
    decimal: str | None = None,
    encoding: str | None = None,
    wanted: Sequence[str] = (),
    progress: Callable[[float], None] = lambda share: None,
) -> Table:
    """Read a log as it was saved. Of several kinds of line the commonest is the sample, unless it lacks `wanted`.

    `columns` names bare values in order. `decimal` is "." or ",", for files whose numbers could be read either way.
    """

    def read(probe: list[Seen] | None) -> _Rows:
        return _read(
            TextFile(path, encoding, progress), probe, lambda seen: recognise(seen, wanted, columns, decimal), decimal
        )

    def merit(rows: _Rows) -> tuple[bool, int]:
        return has_all(rows.layout, wanted), rows.count

    try:
        rows = read(None)
        # The first lines may be a long start-up, with the samples only after it.
        outnumbered = rows.skipped.total() > max(rows.count, _PROBED_LINES // 2) or not has_all(rows.layout, wanted)
        if outnumbered and rows.skipped and Path(path).is_file():
            probe = _classified(rows.strays, decimal)
            if (other := recognise(probe, wanted, columns, decimal)) and other.layout.names:
                rows = max(rows, read(probe), key=merit)
        return rows.table(str(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except MemoryError:
        raise InputError(f"{path}: its numbers do not fit in this computer's memory. Split it.") from None


def _read(
    file: TextFile, probe: list[Seen] | None, find: Callable[[list[Seen]], Recognised | None], decimal: str | None
) -> _Rows:
    blocks = iter(file)
    if probe is None:
        probe, rest = _first_lines(blocks, decimal)
        head = probe
    else:
        head, rest = [], []
    found = find(probe)
    if found is None and file.unfinished:
        found = find([*probe, *_classified([file.unfinished], decimal)])
    if found is None:
        raise InputError(_why_empty([line.body for line in probe] + [file.unfinished]))
    rows = _Rows(found, probe)
    rows.add_head(head)
    for lines in chain([rest], (block.split("\n") for block in blocks)):
        rows.add(lines)
    rows.add_unfinished(file.unfinished, file.cut_off)
    return rows


def _first_lines(blocks: Iterator[str], decimal: str | None) -> tuple[list[Seen], list[str]]:
    """Enough lines to tell the layout by, and the rest of their block."""
    seen: list[Seen] = []
    numbered = characters = passed = 0
    for block in blocks:
        lines = block.split("\n")
        for index, text in enumerate(lines):
            line = undress(text)
            if line.body.strip():
                seen.append(classify(*line, decimal))
                numbered += bool(seen[-1].kind)
                characters += len(text) * bool(seen[-1].kind)
            if numbered >= _PROBED_LINES or (characters >= _PROBED_CHARACTERS and numbered > 4):
                return seen, lines[index + 1 :]
        passed += len(lines) + len(block) // 100
        if passed > LONGEST_PREAMBLE or _binary(block):
            break
    if passed > LONGEST_PREAMBLE and not numbered:
        raise InputError(f"there is no sample in the first {LONGEST_PREAMBLE:,} lines, which is the limit.")
    return seen, []


def _classified(texts: Sequence[str], decimal: str | None) -> list[Seen]:
    return [classify(*undress(text), decimal) for text in texts]


def _binary(text: str) -> bool:
    return sum(not character.isprintable() for character in text[:4096] if character not in "\t\n\x1b") > 300


def _why_empty(bodies: Sequence[str]) -> str:
    if not any(bodies):
        return "it is empty."
    return f'no line holds a sample. It begins "{next(body for body in bodies if body)[:60]}". {_NOT_TEXT}'


class _Rows:
    """Collects the samples of a file, row after row in one growing buffer."""

    def __init__(self, found: Recognised, probe: Sequence[Seen]) -> None:
        self.layout, self._start = found.layout, found.start
        self.count = 0
        self.skipped: Counter[str] = Counter()
        self.strays: list[str] = []
        """Lines that were no sample: the latest run of them that is long enough to tell a layout by."""
        self._values = array("d")
        numbered = [line for line in probe if line.kind]
        self._stamped = 2 * sum(not math.isnan(line.stamp_s) for line in numbered) > len(numbered)
        self._stamps = array("d")
        self._gaps: list[int] = []
        self._examples: dict[str, str] = {}
        self._latest: deque[str] = deque(maxlen=_FEW_LINES)
        self._notes: list[str] = []
        self._garbled = 0
        self._bulk = self.layout if isinstance(self.layout, Delimited) and not self._stamped else None

    def add_head(self, lines: Sequence[Seen]) -> None:
        for line in lines[: self._start]:
            if not (isinstance(self.layout, Delimited) and line.body in self.layout.header):
                self._skip("lines above the header", line.body)
        rows = [line for line in lines if isinstance(self.layout, Delimited) and line.kind == self.layout.shape]
        cut = rows[0] if rows and not starts_whole([row.body for row in rows], self.layout) else None
        for line in lines[self._start :]:
            if line is cut:
                self._skip(NoSample.DAMAGED.value, line.body)
            else:
                self._add_line(line.body, line.stamp_s)

    def add(self, lines: Sequence[str]) -> None:
        if (bulk := self._bulk.read_many(lines) if self._bulk else None) is not None:
            self._values.frombytes(bulk.data.cast("B"))
            self.count += len(bulk)
            self._latest.extend(filter(None, lines[-_FEW_LINES:]))
        elif self._bulk and len(lines) > _FEW_LINES:
            for start in range(0, len(lines), _FEW_LINES):
                self.add(lines[start : start + _FEW_LINES])
        else:
            for text in filter(None, lines):
                self._add_line(*undress(text))
        if len(self._values) > MOST_VALUES:
            raise InputError(f"it has more than {MOST_VALUES:,} values, which is the limit. Split it.")

    def add_unfinished(self, text: str, cut_off: bool) -> None:
        body, stamp_s = undress(text)
        if cut_off:
            self._notes.append("The compressed file is cut off. The rows before the cut are whole.")
        if not body.strip():
            return
        if not cut_off and ends_whole(body, self._latest, self.layout):
            self._add_line(body, stamp_s)
        else:
            self.skipped[NoSample.DAMAGED.value] += 1
            self._notes.append(
                f'The last line, "{body[:60]}", has no line end and may be cut short, so it is left out.'
            )

    def _add_line(self, body: str, stamp_s: float) -> None:
        values = self.layout.read(body)
        if isinstance(values, list):
            self._values.extend(values)
            self._latest.append(body)
            self.count += 1
            if self._stamped:
                self._stamps.append(stamp_s)
        elif values.skipped:
            self._skip(values.value, body)
            if values.gap and self.count and self._gaps[-1:] != [self.count]:
                self._gaps.append(self.count)

    def _skip(self, why: str, body: str) -> None:
        self.skipped[why] += 1
        self._garbled += "\ufffd" in body
        self._examples.setdefault(why, body[:60])
        if len(self.strays) >= 2 * _PROBED_LINES:  # keep the first, among which may be a header
            del self.strays[_PROBED_LINES]
        self.strays.append(body)

    def table(self, source: str) -> Table:
        if self._garbled > max(self.count, 3):
            raise InputError(f"it is not text. {_NOT_TEXT}")
        if not self.count:
            raise InputError(" ".join(["no line holds a whole sample.", *self._notes]))
        values = np.frombuffer(self._values).reshape(self.count, -1)
        for start in range(0, self.count, 65536):
            block = values[start : start + 65536]
            block[np.isinf(block)] = math.nan
        columns, units, dates = {}, {}, {}
        for name, unit, column in zip(self.layout.names, self.layout.units, values.T, strict=True):
            if unit == TIME_OF_DAY:
                dates[name] = column
            elif not (math.isnan(column[0]) and np.isnan(column).all()):
                columns[name], units[name] = column, unit
        if not columns:
            raise InputError("no column holds numbers.")
        gaps = np.zeros(self.count, bool)
        gaps[[row for row in self._gaps if row < self.count]] = True
        stamps_name, stamps_s = self._stamps_among(dates)
        notes = [*self.layout.notes, *self._what_was_skipped(), *self._notes]
        if unnamed(0) in columns:
            notes.append("The columns have no header. --columns names them in order.")
        return Table(source, columns, units, gaps, stamps_s, stamps_name, dict(self.skipped), notes)

    def _stamps_among(self, dates: dict[str, Floats]) -> tuple[str, Floats | None]:
        if dates:
            return max(dates.items(), key=lambda item: len(np.unique(item[1][:_PROBED_LINES])))
        return "time stamps", np.frombuffer(self._stamps) if self._stamped else None

    def _what_was_skipped(self) -> Iterator[str]:
        for why, example in self._examples.items():
            count = self.skipped[why]
            what = (
                f"{count:,} {why}, such as"
                if count > 1
                else f"1 {why.replace('lines', 'line').replace('headers', 'header')}:"
            )
            yield f'Skipped {what} "{example}".'
