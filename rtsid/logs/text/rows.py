"""Collects the samples of a file, row after row in one growing buffer."""

from __future__ import annotations

import math
import re
from array import array
from collections import Counter, deque
from collections.abc import Iterator, Sequence

import numpy as np

from rtsid._scan import scan
from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.logs.names import unnamed
from rtsid.logs.table import MOST_VALUES, Table
from rtsid.logs.text.cells import TIME_OF_DAY
from rtsid.logs.text.cuts import ends_whole, starts_whole
from rtsid.logs.text.decoration import strip_decoration
from rtsid.logs.text.delimited import Delimited, Keyed
from rtsid.logs.text.labelled import PLAIN_VALUE, Labelled
from rtsid.logs.text.layout import QUOTED_CHARACTERS, NoSample
from rtsid.logs.text.recognise import Recognised, Seen

PROBED_LINES = 200
"""How many lines a layout is told by."""
_BLOCK_ROWS = 65_536
NOT_TEXT = "it is not text or a known format. For a serial capture, check the baud rate. Otherwise give --encoding."


class RowCollector:
    """The samples read so far in one layout, and the count of the lines that were none."""

    def __init__(self, found: Recognised, probe: Sequence[Seen]) -> None:
        self.layout, self._start = found.layout, found.start
        self._headed = found.headed or not isinstance(found.layout, Delimited)
        self.count = 0
        self.skipped: Counter[str] = Counter()
        self.strays: list[str] = []
        """Lines that were no sample: the first and the latest, enough to tell a layout by."""
        self._values = array("d")
        numbered = [line for line in probe if line.kind]
        self._stamped = 2 * sum(not math.isnan(line.stamp_s) for line in numbered) > len(numbered)
        self._stamps = array("d")
        self._gaps: list[int] = []
        self._examples: dict[str, str] = {}
        self._latest: deque[str] = deque(maxlen=PROBED_LINES)
        self._notes: list[str] = []
        self._garbled = 0
        self._scanned = ""
        self._marks = self.layout.marks if isinstance(self.layout, Delimited) and not self._stamped else None

    def add_head(self, lines: Sequence[Seen]) -> None:
        """Take the lines by which the layout was told."""
        for line in lines[: self._start]:
            if not (isinstance(self.layout, Delimited) and line.body.endswith(self.layout.header)):
                self._skip("lines above the header", line.body)
        rows = [line for line in lines if isinstance(self.layout, Delimited) and line.kind == self.layout.shape]
        cut = rows[0] if rows and not starts_whole([row.body for row in rows], self.layout) else None
        for line in lines[self._start :]:
            if line is cut:
                self._skip(NoSample.DAMAGED.value, line.body)
            else:
                self._add_line(line.body, line.stamp_s)

    def add(self, block: str) -> None:
        """Take a block of whole lines, by the quickest way that the layout allows."""
        if isinstance(self.layout, Delimited) and self._marks:
            self._scan(block, self.layout.shape.separator.encode(), self._marks)
        elif isinstance(self.layout, Labelled) and self._latest and not self._stamped:
            self._add_labelled(block, self.layout.plain_runs(self._latest[-1]))
        else:
            self._add_lines(block)
        if len(self._values) > MOST_VALUES:
            raise InputError(f"it has more than {MOST_VALUES:,} values, which is the limit. Split it.")

    def add_unfinished(self, text: str, cut_off: bool) -> None:
        """Take what follows the last line end, if it looks whole."""
        body, stamp_s = strip_decoration(text)
        if cut_off:
            self._notes.append("The compressed file is cut off. The rows before the cut are whole.")
        if not body.strip():
            return
        bodies = [strip_decoration(line).body for line in self._scanned.split("\n")[-PROBED_LINES:]]
        earlier = [*self._latest, *(line for line in bodies if isinstance(self.layout.read(line), list))]
        if not cut_off and ends_whole(body, earlier, self.layout):
            self._add_line(body, stamp_s)
        else:
            self.skipped[NoSample.DAMAGED.value] += 1
            self._notes.append(
                f'The last line, "{body[:QUOTED_CHARACTERS]}", has no line end and may be cut short, so it is left out.'
            )

    def _scan(self, block: str, separator: bytes, marks: bytes) -> None:
        """Read a block with the compiled scanner. It leaves odd lines to Python, and the last: that may be totals."""
        text, at = block.rstrip("\n").encode(errors="replace"), 0
        values = np.empty(len(text) // 2 + len(marks))
        while at < len(text):
            count, at = scan(text, at, separator, marks, values)
            self._values.frombytes(values[:count].data.cast("B"))
            self.count += count // len(self.layout.names)
            end = text.find(b"\n", at) % (len(text) + 1)
            self._add_line(*strip_decoration(text[at:end].decode()))
            at = end + 1
        self._scanned = block

    def _add_labelled(self, block: str, plain_runs: re.Pattern[str] | None) -> None:
        """Takes each run of plain lines at once, which is several times quicker than line by line."""
        at = 0
        for run in plain_runs.finditer(block) if plain_runs else ():
            self._add_lines(block[at : run.start()])
            self._values.extend(map(float, PLAIN_VALUE.findall(run[0])))
            self._latest.extend(run[0].rsplit("\n", PROBED_LINES + 1)[-PROBED_LINES - 1 : -1])
            self.count, at = self.count + run[0].count("\n"), run.end()
        self._add_lines(block[at:])

    def _add_lines(self, block: str) -> None:
        for text in filter(None, block.split("\n")):
            self._add_line(*strip_decoration(text))

    def _add_line(self, body: str, stamp_s: float) -> None:
        values = self.layout.read(body)
        if isinstance(values, list):
            self._values.extend(values)
            self._latest.append(body)
            self.count += 1
            if self._stamped:
                self._stamps.append(stamp_s)
        elif values is NoSample.NEW_HEADER:
            raise InputError(
                f'after {self.count:,} rows, the header changes to "{body[:QUOTED_CHARACTERS]}". Split the file there.'
            )
        elif values.skipped:
            self._skip(values.value, body)
            if values.gap and self.count and self._gaps[-1:] != [self.count]:
                self._gaps.append(self.count)

    def _skip(self, why: str, body: str) -> None:
        self.skipped[why] += 1
        self._garbled += "\ufffd" in body
        self._examples.setdefault(why, body[:QUOTED_CHARACTERS])
        if len(self.strays) >= 2 * PROBED_LINES:  # keep the first, among which may be a header
            del self.strays[PROBED_LINES]
        self.strays.append(body)

    def table(self, source: str) -> Table:
        """The columns that hold numbers. A column of dates becomes the time stamps."""
        if self._garbled > max(self.count, 3):
            raise InputError(NOT_TEXT)
        if self.count < (1 if self._headed or not self.skipped else 2):  # a title such as `Run 3` is no table
            raise InputError(" ".join(["it has no rows of numbers.", *self._what_was_skipped(), *self._notes]))
        values = np.frombuffer(self._values).reshape(self.count, -1)
        for start in range(0, self.count, _BLOCK_ROWS):
            block = values[start : start + _BLOCK_ROWS]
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
        labels = {self.layout.names[-1]: list(self.layout.keys)} if isinstance(self.layout, Keyed) else {}
        return Table(source, columns, units, gaps, stamps_s, stamps_name, dict(self.skipped), notes, labels)

    def _stamps_among(self, dates: dict[str, Floats]) -> tuple[str, Floats | None]:
        if dates:
            return max(dates.items(), key=lambda item: len(np.unique(item[1][:PROBED_LINES])))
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
