"""What terminals, loggers and plotters put around a line: time stamps, levels, colours and brackets."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from rtsid.logs.text.cells import STAMP, stamp_seconds

_INVISIBLE = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|[\ufeff\u200b\u202a-\u202e\u2066-\u2069]"
)  # colours, and text direction
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]+")
_LEVEL = r"(?:DEBUG|INFO|WARN(?:ING)?|ERROR|<(?:dbg|inf|wrn|err)>)"
_STAMPED = re.compile(
    # Unbracketed, a stamp needs its seconds, and the comma in `10:15:00,123 4` may be a separator.
    rf"(?:(?P<open>\[)|(?=[^,;]{{0,24}}\d:\d\d:\d\d(?!,(?!\d{{3}} +(?:[-|\[]+ |\[?{_LEVEL}))))){STAMP}"
    r"(?(open)(?:,\d{3})?(?: \d{4})?\] ?|(?: ?-> ?| [->|] |[:>] |\t| +(?![ ,;|])))"
    rf"(?:(?:[\w.]+ - )?\[?{_LEVEL}\]?(?: [-|] |:? +))?"
)
_UPTIME = re.compile(r"[DIWEV] \((?P<ms>\d{1,12})\) [\w.-]+: |\[ *(?P<s>\d{1,12}\.\d+)\] (?=\S)")
_TELEPLOT = re.compile(r">([^:]+):(?:(\d{1,16}(?:\.\d+)?):)?([^:;|§]+)(?:§([^|]*))?(?:\|.*)?")
_BRACKETED = re.compile(r"b'(.*?)(?:\\r)?(?:\\n)?'|\[([^][]*)\],?|\(([^()]*)\)|<([^<>]*)>|/\*(.*)\*/|\$(.*);")
_STAMP_REACH = 32  # characters within which a time stamp has its first colon


class Line(NamedTuple):
    body: str
    stamp_s: float = math.nan


def printable(text: str) -> str:
    """A name or a unit from a device, without colours and with nothing else that a terminal would act on."""
    return "".join(character if character.isprintable() else "\ufffd" for character in _INVISIBLE.sub("", text))


def strip_decoration(text: str) -> Line:
    """The line without its decoration, and the seconds of its time stamp if it had one."""
    if not text.isprintable():
        # Around a line, control characters are framing. Inside it, they stand where something was lost.
        text = "\ufffd".join(filter(None, _CONTROL.split(_INVISIBLE.sub("", text))))
    text = text.strip(" ")
    stamp_s = math.nan
    if ":" in text[:_STAMP_REACH] and (match := _STAMPED.match(text)):
        stamp_s, text = stamp_seconds(match), text[match.end() :].lstrip(" ")
    if not text or text[0] not in "DIWEV[>b(</$":
        return Line(text, stamp_s)
    if match := _UPTIME.match(text):
        return Line(text[match.end() :], float(match["s"] or int(match["ms"]) / 1000))
    if match := _TELEPLOT.fullmatch(text):
        return Line(f"{match[1]}:{match[3]}{match[4] or ''}", float(match[2]) / 1000 if match[2] else stamp_s)
    match = _BRACKETED.fullmatch(text)
    return Line(match[match.lastindex or 0] if match else text, stamp_s)
