"""From a few lines to the layout of their samples: the commonest kind of line, and its header."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rtsid.errors import InputError
from rtsid.logs.columns.long_form import find_key
from rtsid.logs.names import distinct, find, listed, unnamed
from rtsid.logs.table import OmissionNote
from rtsid.logs.text.cells import read_cell
from rtsid.logs.text.delimited import SEPARATORS, Delimited, Keyed, RowShape, is_number, number_columns, shape_of, split
from rtsid.logs.text.labelled import Labelled, LineLabels, find_cycle, read_labelled
from rtsid.logs.text.layout import MOST_COLUMNS, Layout
from rtsid.logs.timing.clock import likeness

_COMMENT = re.compile(r"(?:#+|//|%(?= |\w)) *")
# A board that resets sends a few wild bytes, and then its header on the same line.
_GARBAGE = re.compile(r"^(?:[\ufffd⸮ÿþ](?:[^,;\t]*[\ufffd⸮])?[\x80-\xff€]*|[\x80-\xff€]{2,})(?=[A-Za-z])")
_OFTEN_EMPTY = ("", "comment", "comments", "note", "notes", "remark", "event")
_UNIT = re.compile(
    r"|\(.*\)|\[.*\]|[-%1]|°.*|\S{1,4}/\S{1,4}|[mkuµμnc]?(?:v|a|w|s|m|g|n|nm|hz|pa|l)|[cfk]|deg ?[cf]?|degrees?|rad|rpm"
    r"|secs?|seconds?|min|h|volts?|amps?|ampere|bar|psi|counts?|ticks|steps|units?|pcs|eur|usd|text|date",
    re.I,
)
_MOST_WORDS = 4  # in a column's name: more are a sentence


class Seen(NamedTuple):
    body: str
    kind: LineLabels | RowShape | None
    stamp_s: float


class Recognised(NamedTuple):
    layout: Layout
    lines: int
    """How many of the lines are of the sample's kind."""
    headed: bool
    start: int
    """The lines before this one are titles and headers."""


def classify(body: str, stamp_s: float = math.nan, decimal: str | None = None) -> Seen:
    kind: LineLabels | RowShape | None = None
    if not _COMMENT.match(body):
        labelled = read_labelled(body, decimal or ".")
        kind = labelled[0] if labelled else shape_of(body)
    if kind and (kind.width if isinstance(kind, RowShape) else len(kind.names)) > MOST_COLUMNS:
        raise InputError(f"a line has more than {MOST_COLUMNS:,} columns, which is the limit.")
    return Seen(body, kind, stamp_s)


def recognise(
    lines: Sequence[Seen],
    wanted: Sequence[str] = (),
    columns: Sequence[str] = (),
    decimal: str | None = None,
    live: bool = False,
) -> Recognised | None:
    """Of the kinds of line that have all of `wanted`, the commonest. If none has, the commonest of all."""
    counts = Counter(line.kind for line in lines if line.kind)
    options = []
    if kinds := [line.kind for line in lines if isinstance(line.kind, LineLabels)]:
        cycle = find_cycle(kinds, wanted, ends_whole=live)
        options.append(
            Recognised(Labelled(cycle, decimal or ".", columns), min(counts[kind] for kind in cycle), False, 0)
        )
    shapes = [kind for kind, _ in counts.most_common() if isinstance(kind, RowShape)]
    options += filter(None, (_delimited(lines, shape, wanted, columns, decimal, live) for shape in shapes[:3]))

    def merit(option: Recognised) -> tuple[bool, float, int]:
        # In a short file, the details above a table may outnumber its rows.
        return has_all(option.layout, wanted), option.lines * (3 if option.headed else 1), len(option.layout.names)

    return max(options, key=merit, default=None)


def has_all(layout: Layout, wanted: Sequence[str]) -> bool:
    return all(find(name, layout.names) is not None for name in wanted)


def _delimited(
    lines: Sequence[Seen], shape: RowShape, wanted: Sequence[str], given: Sequence[str], decimal: str | None, live: bool
) -> Recognised | None:
    """The layout of the lines of this shape, with their header. None if they are no rows of numbers."""
    cells = {i: split(line.body, shape.separator) for i, line in enumerate(lines) if line.kind == shape}
    numeric = [
        position
        for position, texts in enumerate(zip(*cells.values(), strict=True))
        if 2 * sum(map(is_number, texts)) > sum(bool(text.strip()) for text in texts)
    ]
    sentence = shape.separator == " " and 2 * len(numeric) < shape.width
    if not numeric or (sentence and given):
        return None
    # Details above a table, such as `Sample rate,50`, and names such as `1` can have the shape of a row.
    whole = [i for i, row in cells.items() if all(read_cell(row[position]) for position in numeric)] or list(cells)
    header = _find_header(lines, whole, shape, numeric, wanted)
    alike = [*map(is_number, cells[whole[0]])] == [*map(is_number, cells[whole[-1]])]
    start = 0 if whole[0] < header.end and alike and not live else header.end  # a capture that was joined late
    rows = [row for i, row in cells.items() if i >= start]
    if not rows:
        return None
    names, notes = list(header.names or _names_in_rows(rows, numeric)), list(header.notes)
    if given:
        names, notes = _given_names(given, shape.width, numeric), []
        if not names:
            return Recognised(_Misfit(given, shape), len(rows), False, 0)
    names = [new if old else "" for old, new in zip(names, distinct(names), strict=True)]
    found = number_columns(rows, names, header.units or [""] * shape.width, shape.separator, decimal)
    kept = {column.position for column in found}
    texts = {name: [row[i].strip() for row in rows] for i, name in enumerate(names) if name and i not in kept}
    key = None if live else find_key(texts, [column.name for column in found])
    if header.names and (skipped := [name for name in texts if name != key]):
        notes.append(OmissionNote(f"Skipped the text in {listed(skipped)}.", skipped))
    heading = [_GARBAGE.sub("", line.body) for line in lines[header.start : header.end] if line.body]
    layout = Delimited(shape, found, heading, notes)
    if key:
        layout = Keyed(layout, names.index(key), key)
    headed = bool(header.names) or len(given) == len(numeric) == shape.width
    return Recognised(layout, len(rows), headed, start) if found else None


class _Misfit(Layout):
    """Rows that `--columns` does not fit: an error, if they turn out to be the samples."""

    names = units = ()

    def __init__(self, given: Sequence[str], shape: RowShape) -> None:
        self.notes = (f"--columns names {len(given)} columns, but the rows have {shape.width}.",)

    def read(self, body: str) -> list[float]:
        raise InputError(self.notes[0])


class _Header(NamedTuple):
    names: Sequence[str] = ()
    units: Sequence[str] = ()
    start: int = 0
    end: int = 0
    notes: Sequence[str] = ()


def _find_header(
    lines: Sequence[Seen], rows: Sequence[int], shape: RowShape, numeric: Sequence[int], wanted: Sequence[str]
) -> _Header:
    """The nearest line of names above the rows. A capture that was joined late may have it further down."""
    first, taken = rows[0], set(rows)
    stamped = not math.isnan(lines[first].stamp_s)

    def names_at(index: int) -> list[str] | None:
        line = lines[index]
        if index in taken:
            return None
        names = _names(_GARBAGE.sub("", line.body), shape, numeric, spare=2 * (stamped and math.isnan(line.stamp_s)))
        settings = isinstance(line.kind, LineLabels) and 2 * len(line.kind.names) > shape.width  # as in `Kp=2,Ki=1`
        return None if settings else names

    def merit(choice: tuple[int, list[str]]) -> tuple[bool, int, int, bool]:
        names = choice[1]
        worded = not any(is_number(names[i]) for i in numeric)  # and not a row with a word for one of its numbers
        found = sum(find(name, names) is not None for name in wanted)
        return worded, found, _tidiness(names), any(map(likeness, names))

    above = [(i, names) for i in range(first - 1, -1, -1) if (names := names_at(i))]
    if above and (top := above[0][0] - 1) >= 0:
        names = names_at(top) or _channel_numbers(lines[top].body, shape)
        if names and _are_units(above[0][1], names):
            return _Header(names, [unit.strip("()[]") for unit in above[0][1]], top, top + 2)
    later = [(i, names) for i in range(first, len(lines)) if shape.width > 1 and (names := names_at(i))]
    # `Ready, go!` has as many cells as `pwm,speed`, but is less like names.
    choices = above + [(i, names) for i, names in later if _tidiness(names) == 1 and shape.separator != " "]
    if choices:
        index, names = max(choices, key=merit)
        return _Header(names, (), index, index + 1)
    count = len(split(lines[first - 1].body.rstrip(shape.separator), shape.separator)) if first else 0
    if count > 1 and not lines[first - 1].kind and shape.separator != " ":
        note = OmissionNote(f"The line above the rows has {count} names, but the rows have {shape.width} values.")
        return _Header(notes=[note])
    return _Header()


def _names(body: str, shape: RowShape, numeric: Sequence[int], spare: int) -> list[str] | None:
    """The first `spare` names may belong to a date that was taken off each row as its stamp."""
    comment = _COMMENT.match(body)
    text = body[comment.end() :] if comment and body[comment.end() :][:1] != shape.separator else body
    for separator in (shape.separator, *(other for other in SEPARATORS[:-1] if other in text)):
        names = [name.strip().strip("'") for name in split(text, separator)]
        if separator == " " and len(names) > shape.width + spare:
            names = re.split(r"\s{2,}|\t|\s(?![(\[])" if "  " not in text else r"\s{2,}|\t", text.strip())
        while len(names) > shape.width and names[-1].lower() in _OFTEN_EMPTY:
            names.pop()
        if 0 < len(names) - shape.width <= spare:
            names = names[-shape.width :]
        if numeric[-1] < len(names) < shape.width:
            names += [""] * (shape.width - len(names))
        if len(names) == shape.width:
            words = sum(any(map(str.isalpha, names[i])) and not is_number(names[i]) for i in numeric)
            lettered = all(not names[i] or "\ufffd" not in names[i][:1] for i in numeric)
            return names if 2 * words >= len(numeric) and lettered else None
    return None


def _channel_numbers(body: str, shape: RowShape) -> list[str]:
    """An oscilloscope may name its channels by number, as in `x-axis,1,2`."""
    names = [name.strip() for name in split(body, shape.separator)]
    return names if len(names) == shape.width and likeness(names[0]) else []


def _are_units(cells: Sequence[str], above: Sequence[str]) -> bool:
    units = sum(bool(_UNIT.fullmatch(cell)) for cell in cells)
    return 2 * units > len(cells) and sum(map(bool, above)) >= sum(map(bool, cells))


def _tidiness(names: Sequence[str]) -> int:
    """1 for names, and 0 for the parts of a sentence."""
    return int(not any(name.endswith(("!", ".", ":")) or len(name.split()) > _MOST_WORDS for name in names))


def _names_in_rows(rows: Sequence[Sequence[str]], numeric: Sequence[int]) -> list[str]:
    """In `speed 12 pwm 80`, the word before each number names it."""
    words = [{row[position - 1].strip(" :=") for row in rows} if position else set() for position in numeric]
    names = [unnamed(position) for position in range(len(rows[0]))]
    if all(len(word) == 1 and position - 1 not in numeric for word, position in zip(words, numeric, strict=True)):
        for word, position in zip(words, numeric, strict=True):
            names[position] = word.pop() or names[position]
    return names


def _given_names(given: Sequence[str], width: int, numeric: Sequence[int]) -> list[str]:
    """A name for every column, or for every column of numbers."""
    if len(given) == width:
        return list(given)
    by_position = dict(zip(numeric, given, strict=False))
    return [by_position.get(position, "") for position in range(width)] if len(given) == len(numeric) else []
