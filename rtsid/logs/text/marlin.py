"""Marlin's temperature reports: `ok T:200.1 /200.0 B:59.8 /60.0 @:54 B@:127`."""

from __future__ import annotations

import re

_NUMBER = r"-?\d+(?:\.\d+)?"
# The target after the slash tells these lines from a sketch's own `T:21.5 H:40`.
_REPORT = re.compile(rf"(?:^|[ >]|ok)(?=(?:T\d?|B): ?{_NUMBER} ?/{_NUMBER}(?: |$))")
_FIELD = re.compile(rf"([A-Z@][\w@]*): ?(?:({_NUMBER})(?: ?/({_NUMBER}))?(?: \([\d.]+\))?|\?)(?: +|$)")
_ONLY_WHILE_WAITING = ("W", "E")


def read_report(body: str) -> list[tuple[str, str, float]] | None:
    """Each value's name and unit, and the value. What a host puts before the report, such as `Recv:`, is passed."""
    start = _REPORT.search(body)
    if start is None or any(map(str.isdigit, body[: start.end()])):
        return None
    fields, at = [], start.end()
    while field := _FIELD.match(body, at):
        (name, value, target), at = field.groups(), field.end()
        if value and name not in _ONLY_WHILE_WAITING:
            fields.append((name, "°C" if target else "", float(value)))
        if target:
            fields.append((f"{name}_target", "°C", float(target)))
    return fields if at == len(body) else None
