"""Whether the first and the last line of a file are whole: a capture starts and stops anywhere."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from rtsid.logs.text.cells import read_cell
from rtsid.logs.text.delimited import Delimited, split
from rtsid.logs.text.layout import Layout

_NUMBER = re.compile(r"[-+]?(?P<whole>\d{1,18})(?:[.,](?P<decimals>\d+))?(?P<power>[eE][-+]?\d+)?")
_RARE = 0.05  # if a smaller share of the earlier values has as few decimals, the last was cut
_FAR = 10  # times the longest later step: a first value that is so far off has lost a digit


def starts_whole(bodies: Sequence[str], layout: Layout) -> bool:
    """False if the first value of a file without a header is shorter than the next, and far from all that follow."""
    if not isinstance(layout, Delimited) or layout.header or layout.columns[0].position:
        return True
    texts = [split(body, layout.shape.separator)[0].strip() for body in bodies]
    first, *later = [cell.value if (cell := read_cell(text)) else math.nan for text in texts]
    steps = [abs(b - a) for a, b in pairwise(later) if math.isfinite(b - a)]
    return not (steps and len(texts[0]) < len(texts[1]) and abs(later[0] - first) > _FAR * max(steps))


def ends_whole(body: str, earlier: Sequence[str], layout: Layout) -> bool:
    """For a line without a line end, which editors leave too.

    True if its last value ends as those of the `earlier` lines do, and a longer number would fit them worse.
    """
    if isinstance(layout, Delimited) and layout.columns[-1].position < layout.shape.width - 1:
        return True
    if body.count('"') % 2:
        return False
    last, before = _last_value(body, layout), [_last_value(line, layout) for line in earlier]
    numbers = [match for text in before if (match := _NUMBER.fullmatch(text))]
    match = _NUMBER.fullmatch(last)
    if not match:
        return any(_closing(last) == _closing(text) for text in before) and bool(_closing(last))
    if not numbers:
        return False
    if match["power"]:
        return len(match["power"]) >= 4 or any(len(match["power"]) == len(n["power"] or "") for n in numbers)
    decimals = len(match["decimals"] or "")
    as_short = sum(not number["power"] and len(number["decimals"] or "") <= decimals for number in numbers)
    if as_short < _RARE * len(numbers):
        return False
    return decimals > 0 or _whole_number_fits(int(match["whole"]), [int(number["whole"]) for number in numbers])


def _whole_number_fits(value: int, earlier: Sequence[int]) -> bool:
    """A cut takes a digit or more, which leaves a number at least ten times too small."""
    miss = abs(value - earlier[-1])
    usual_step = median([abs(b - a) for a, b in pairwise(earlier)] or [0])
    long_enough = len(str(value)) >= len(str(max(earlier))) or value == 0
    return (value == 0 or miss < abs(10 * value - earlier[-1])) and (long_enough or miss <= 3 * usual_step)


def _last_value(body: str, layout: Layout) -> str:
    if isinstance(layout, Delimited):
        return "".join(split(body, layout.shape.separator)[-1:]).strip()
    return re.split(r"[:=,;\t]", body)[-1].strip()


def _closing(value: str) -> str:
    """What follows the digits: a unit or a brace."""
    return re.sub(r"^[-+]?[\d.,]*", "", value)
