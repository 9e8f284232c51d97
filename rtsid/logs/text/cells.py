"""One value as people and programs write it: a number with its unit, a missing value, or a time of day."""

from __future__ import annotations

import calendar
import math
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

TIME_OF_DAY = "time of day"
"""The unit of a column of dates. The day counts only if the year comes first: 01/02 could be either month."""

_MISSING = re.compile(
    r"|[-+]?(?:nan(?:\(\w*\))?|ovf|inf(?:inity)?|∞)|n/?a|null|none|err(?:or)?|-+|\?|#\S+|err:\d+", re.I
)
_TRUTH = {"true": 1.0, "false": 0.0, "on": 1.0, "off": 0.0}
_HEXADECIMAL = re.compile(r"0[xX][0-9a-fA-F]{1,16}")
_NUMBER = re.compile(
    r"(?P<digits>[-+]?(?:\d{1,3}(?:[.,'’]\d{3})+(?:[.,]\d+)?(?![\d.,])|\d+(?:[.,]\d*)?|\.\d+))(?P<power>[eE][-+]?\d+)?"
    r" ?(?P<unit>(?:[^\W\d_]|[%°])[^\s,;:=|\d]{0,11}[23]?)?",
)
_THOUSANDS_SPACE = re.compile(r"(?<=\d)[\u00a0\u202f\u2009](?=\d{3})")
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_ACCOUNTANT = re.compile(r"\((\d[\d.,]*)\)|(\d[\d.,]*)-")

_DATE = (
    r"(?:[A-Z][a-z]{2},? )?"
    r"(?:\d{1,4}[-/. ](?:\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{1,4}|[A-Z][a-z]{2,8} +\d{1,2}(?:,? \d{4})?)(?:,? +|[T_])"
)
STAMP = (
    rf"(?P<date>{_DATE})?(?P<hours>\d{{1,2}}):(?P<minutes>\d\d)(?::(?P<seconds>\d\d))?(?:[.,:](?P<fraction>\d+))?"
    r"(?: ?(?P<half>[AaPp])[Mm]\b)?(?:Z| UTC|(?P<zone> ?[-+]\d\d:\d\d|[-+]\d{4}))?"
)
_STAMP = re.compile(STAMP)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d)[-/.](\d\d)")


class Cell(NamedTuple):
    value: float
    unit: str = ""
    mark: str = ""
    """The decimal mark that this spelling proves: "." or ",". It is "?" for `1,250` and "!" for `1.250`."""


def read_cell(text: str, decimal: str = ".") -> Cell | None:
    """None for a word. `decimal` only settles spellings such as `1,250`; if it is empty, they have decimals."""
    text = text.strip()
    if text.isdecimal():
        return Cell(float(text))
    if ":" in text and (stamp := _STAMP.fullmatch(text)):
        return Cell(stamp_seconds(stamp), TIME_OF_DAY)
    if not text.isascii():
        text = _THOUSANDS_SPACE.sub("", text).replace("\u2212", "-")
        text = "".join(unicodedata.normalize("NFKC", c) if c >= "\uff00" or c.isspace() else c for c in text)
    if negative := _ACCOUNTANT.fullmatch(text):
        text = "-" + (negative[1] or negative[2])
    if _HEXADECIMAL.fullmatch(text):
        return Cell(float(int(text, 16)))
    if match := _NUMBER.fullmatch(text):
        return _number(match, decimal)
    if _MISSING.fullmatch(text):
        return Cell(math.nan)
    return Cell(_TRUTH[text.lower()]) if text.lower() in _TRUTH else None


def stamp_seconds(stamp: re.Match[str]) -> float:
    """Since 1970 if the date starts with its year, and otherwise since midnight."""
    hours, minutes, seconds, fraction, half = stamp.group("hours", "minutes", "seconds", "fraction", "half")
    part = float(f"0.{fraction}") if fraction else 0.0
    if seconds is None and fraction:  # a spreadsheet's mm:ss.0
        return int(hours) * 60 + int(minutes) + part
    hour = int(hours) % 12 + 12 * (half in "Pp") if half else int(hours)
    return _midnight(stamp["date"], stamp["zone"]) + hour * 3600 + int(minutes) * 60 + int(seconds or 0) + part


@lru_cache(16)
def _midnight(date: str | None, zone: str | None) -> int:
    match = _YEAR_FIRST.match(date or "")
    year, month, day = map(int, match.groups()) if match else (0, 0, 0)
    if not (year and 1 <= month <= 12):
        return 0
    hours, minutes = divmod(abs(ahead := int((zone or "0").replace(":", ""))), 100)
    return calendar.timegm((year, month, day, 0, 0, 0)) - (3600 * hours + 60 * minutes) * (1 if ahead > 0 else -1)


def _number(match: re.Match[str], decimal: str) -> Cell | None:
    """The value of a match of `_NUMBER`, with the decimal mark that its spelling proves."""
    digits = match["digits"].replace("'", "").replace("’", "")
    marks = [character for character in digits if character in ".,"]
    if not marks:
        mark = ""
    elif _EITHER_MARK.fullmatch(digits) and not match["power"]:
        mark, decimal = "?" if marks[0] == "," else "!", decimal or marks[0]
    elif marks.count(marks[-1]) > 1:
        mark = decimal = "," if marks[-1] == "." else "."
    else:
        mark = decimal = marks[-1]
    digits = digits.replace("." if decimal == "," else ",", "").replace(",", ".")
    try:
        return Cell(float(digits + (match["power"] or "")), match["unit"] or "", mark)
    except ValueError:
        return None
