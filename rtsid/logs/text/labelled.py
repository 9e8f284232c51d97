"""Lines that name their values: `speed:12.5,pwm:80`, `Fan speed = 300 rpm`, JSON, or one value a line."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from rtsid.errors import InputError
from rtsid.logs.names import distinct, find, split_unit, unnamed
from rtsid.logs.text.cells import read_cell
from rtsid.logs.text.decoration import printable
from rtsid.logs.text.layout import DEEPEST_NESTING, Layout, NoSample
from rtsid.logs.text.marlin import read_report

_VALUE = (
    r"[-+−]?+(?:0x[0-9a-fA-F]++|(?:\d++\.?+\d*+|\.\d++)(?:[eE][-+]?\d++)?+(?![.:\d]|[-/]\d)"
    r"|(?i:nan|ovf|inf|null|none|true|false)\b)"
)
_NOT_IN_A_TIME = r"(?<!\d:(?=\d\d:))(?<!\d:\d\d:)(?<!\d[-+]\d\d:)"
_VALUES = re.compile(rf"(?:[:=]{_NOT_IN_A_TIME}|^)[ \t(\[]*+({_VALUE}(?:[,;\t ]++{_VALUE}(?! *+[:=]))*+)")
_BETWEEN_VALUES = re.compile(r"[,;\t ]+")
_DELIMITER = re.compile(r"[,;\t|]| {2,}| [-/] ")
_TEXT_FIELD = re.compile(r"^.*[:=] *(?:\S+ +)?", re.S)
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")
_NOT_JSON = re.compile(r"(?<=[:,\[]) *-?(?:nan|ovf|inf)\b")
_JSON = json.JSONDecoder(parse_int=float)
_LAST_COMMA = re.compile(r",(?= *[]}])")
_UNIT = re.compile(r"[%°].*|[mkuµ]?(?:V|A|W|s|m|g|N|Nm|Hz|Pa)|C|F|K|cm|hPa|bar|rpm|RPM|deg|rad|sec|\w+/s\S*")
_MOST_REMEMBERED = 256  # kinds of line
_NEARLY_ALWAYS = 0.8  # share of the samples in which a kind of line must come, to be a part of them
# A plain line has only one-word names and decimal numbers, as in `speed:312.5,pwm:98` or flat JSON.
_PLAIN_NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?+"
_PLAIN_FIELD = rf'"?[A-Za-z_]\w*"?[:=] ?{_PLAIN_NUMBER}'
_PLAIN_LINE = re.compile(rf"\{{?{_PLAIN_FIELD}(?:(?:, ?|[ \t]){_PLAIN_FIELD})*\}}?")
PLAIN_VALUE = re.compile(r"[:=] ?([-.0-9]++)")


class LineLabels(NamedTuple):
    names: tuple[str, ...]
    units: tuple[str, ...]


def read_labelled(body: str, decimal: str = ".") -> tuple[LineLabels, list[float]] | None:
    """None unless at least half of the values on the line have a name."""
    if body.startswith(('{"', '{ "', '[{"')):
        return _read_json(body.strip("[],\t "))
    if ":" not in body and "=" not in body:
        return None
    if "/" in body and (report := read_report(body)):
        names, units, numbers = zip(*report, strict=True)
        return LineLabels(distinct(names), units), list(numbers)
    pieces = _VALUES.split(_DECIMAL_COMMA.sub(".", body) if decimal == "," else body)
    try:
        values, counts = [float(piece) for piece in pieces[1::2]], None
    except ValueError:
        runs = [_BETWEEN_VALUES.split(piece) for piece in pieces[1::2]]
        cells = [read_cell(text) for run in runs for text in run]
        values, counts = [cell.value if cell else math.nan for cell in cells], tuple(map(len, runs))
    kind = _kind(tuple(pieces[::2]), counts) if values else None
    return (kind, values) if kind else None


class Labelled(Layout):
    """A sample is one line of each kind in `cycle`, in that order."""

    def __init__(self, cycle: Sequence[LineLabels], decimal: str, columns: Sequence[str]) -> None:
        self._labels = distinct(name for kind in cycle for name in kind.names)
        bare = len(columns) > 1 and self._labels == _numbered(self._labels[0][:-1], len(columns))  # `DATA: 1,2,3`
        self.names = distinct(columns) if bare else self._labels
        self.units = tuple(unit for kind in cycle for unit in kind.units)
        self._cycle, self._decimal = cycle, decimal
        self._place = lru_cache(_MOST_REMEMBERED)(self._find_place)
        self._expected = 0
        self._values: list[float] = []

    def read(self, body: str) -> list[float] | NoSample:
        parsed = read_labelled(body, self._decimal)
        place = self._place(parsed[0]) if parsed else None
        if parsed is None or place is None:
            return self._why_not(body, parsed[0].names if parsed else ())
        part, picks = place
        values = parsed[1] if picks is None else [parsed[1][pick] for pick in picks]
        in_turn = part == self._expected
        self._values = self._values + values if part else values
        self._expected = (part + 1) % len(self._cycle) if in_turn or part == 0 else 0
        if not in_turn:
            return NoSample.DAMAGED
        return NoSample.PART if self._expected else self._values

    def plain_runs(self, body: str) -> re.Pattern[str] | None:
        """If this line is plain and a whole sample, a pattern for runs of lines that differ from it only in numbers."""
        parsed = _PLAIN_LINE.fullmatch(body) and read_labelled(body, self._decimal)
        if not parsed or [parsed[0]] != list(self._cycle) or len(PLAIN_VALUE.findall(body)) != len(self.names):
            return None
        texts = PLAIN_VALUE.sub(lambda value: value[0].removesuffix(value[1]) + "\n", body).split("\n")
        return re.compile(rf"^(?:{_PLAIN_NUMBER.join(map(re.escape, texts))}\n)++", re.M)

    def _find_place(self, kind: LineLabels) -> tuple[int, list[int] | None] | None:
        """Which part of the cycle a line is, and which of its values count if it has more or another order."""
        if kind in self._cycle:
            return self._cycle.index(kind), None
        where = {field: index for index, field in enumerate(zip(*kind, strict=True))}
        for part, known in enumerate(self._cycle):
            picks = [where.get(field, -1) for field in zip(*known, strict=True)]
            extras = set(kind.names) - set(known.names)
            run_together = any(extra.removesuffix(".1").endswith(known.names) for extra in extras)
            if -1 not in picks and not run_together:
                return part, picks
        return None

    def _why_not(self, body: str, names: Sequence[str]) -> NoSample:
        if not body.strip():
            return NoSample.BLANK
        start = body.lstrip('{">')
        ours = any(name in self._labels for name in names) or "\ufffd" in body
        cut = start and (self._labels[0].startswith(start) or re.match(rf'{re.escape(self._labels[0])}"? ?[:=]', start))
        return NoSample.DAMAGED if ours or cut else NoSample.OTHER


def find_cycle(kinds: Sequence[LineLabels], wanted: Sequence[str], ends_whole: bool) -> list[LineLabels]:
    """The commonest kind, with those that nearly always come once between two of its lines.

    A stream is joined anywhere, but a burst of lines ends with a sample: that is `ends_whole`.
    """
    counts = Counter(kinds)
    main = max(counts, key=lambda k: (any(find(n, k.names) is not None for n in wanted), counts[k], len(k.names)))
    turns = [kinds[a:b] for a, b in pairwise(i for i, kind in enumerate(kinds) if kind == main)]
    steady = Counter(kind for turn in turns for kind, count in Counter(turn).items() if count == 1)
    members = {main}
    for kind, count in steady.items():
        if count >= max(2, _NEARLY_ALWAYS * len(turns)) and not any(
            set(kind.names) & set(other.names) for other in members
        ):
            members.add(kind)
    order = [kind for kind in kinds if kind in members]
    return list(dict.fromkeys(order[::-1]))[::-1] if ends_whole else list(dict.fromkeys(order))


@lru_cache(_MOST_REMEMBERED)
def _kind(texts: tuple[str, ...], counts: tuple[int, ...] | None) -> LineLabels | None:
    """`texts` is what stands before, between and after the runs of values, whose lengths are `counts`."""
    counts = counts or (1,) * (len(texts) - 1)
    between = [_unit_and_label(text) for text in texts[1:-1]]
    labels = [_label(texts[0]), *(label for _, label in between)]
    after = [*(unit for unit, _ in between), _last_unit(texts[-1])]
    bare = 0 if texts[0] else counts[0]
    if 2 * bare > sum(counts) or not all(any(map(str.isalpha, label)) for label in labels[1 if bare else 0 :]):
        return None
    names: list[str] = []
    units: list[str] = []
    for label, unit, count in zip(labels, after, counts, strict=True):
        names += _numbered(label, count) if label else map(unnamed, range(count))
        units += [unit or split_unit(label)[1]] * count
    return LineLabels(distinct(names), tuple(units))


def _numbered(label: str, count: int) -> tuple[str, ...]:
    return tuple(f"{label}{i + 1}" for i in range(count)) if count > 1 else (label,)


def _unit_and_label(text: str) -> tuple[str, str]:
    """Parts `V, Fan speed` or ` V Fan speed`. A first word that stands apart is a unit only if it is a usual one."""
    text = text.rstrip()
    if delimiter := _DELIMITER.search(text):
        return _last_unit(text[: delimiter.start()]), _label(text[delimiter.end() :])
    first, _, rest = text.lstrip().partition(" ")
    if rest and (not text.startswith(" ") or _UNIT.fullmatch(first)):
        return first.strip(")]"), _label(rest)
    return "", _label(text)


def _label(text: str) -> str:
    label = _TEXT_FIELD.sub("", _DELIMITER.split(text.rstrip())[-1], count=1)
    return label.strip(" >{'\"")


def _last_unit(text: str) -> str:
    field = _DELIMITER.split(text)[0]
    if ":" in field or "=" in field:
        return _unit_and_label(re.split("[:=]", field)[0])[0]
    return field.strip(" ()[]}.")


def _read_json(body: str) -> tuple[LineLabels, list[float]] | None:
    """The numbers of one JSON object. Arduino's `nan` and `ovf`, and a trailing comma, are allowed."""
    try:
        if "nan" in body or "ovf" in body or "inf" in body:
            body = _NOT_JSON.sub("NaN", body)
        item = _JSON.decode(_LAST_COMMA.sub("", body))
    except RecursionError:
        raise _too_deep() from None
    except json.JSONDecodeError:
        return None
    escaped = "\\" in body  # JSON can spell the control characters that were taken off the line
    if not escaped and all(type(value) is float for value in item.values()):
        return LineLabels(tuple(item), ("",) * len(item)), list(item.values())
    if not (fields := list(_flatten(item, "", 0))):
        return None
    names, units, values = zip(*fields, strict=True)
    if escaped:
        names, units = tuple(map(printable, names)), tuple(map(printable, units))
    return LineLabels(distinct(names), units), list(values)


def _flatten(item: Any, path: str, depth: int) -> Iterator[tuple[str, str, float]]:
    """The name, unit and value of each number in nested objects and lists."""
    if depth >= DEEPEST_NESTING:
        raise _too_deep()
    for key, value in item.items() if isinstance(item, dict) else enumerate(item, 1):
        name = f"{path}.{key}" if path and isinstance(key, str) else f"{path}{key}"
        if isinstance(value, dict | list):
            yield from _flatten(value, name, depth + 1)
        elif not isinstance(value, str):
            yield name, "", math.nan if value is None else float(value)
        elif value and (cell := read_cell(value)):
            yield name, cell.unit, cell.value


def _too_deep() -> InputError:
    return InputError(f"a JSON line is nested more than {DEEPEST_NESTING} deep, which is the limit.")
