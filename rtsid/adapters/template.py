"""The line of text that sets a sketch's inputs."""

from __future__ import annotations

import math
import re
import string
from collections.abc import Sequence
from fractions import Fraction

from rtsid.errors import InputError
from rtsid.rig import Signal

# Serial.parseInt reads "127.9" as two commands, 127 and 9. A range that may be a count therefore gets whole numbers.
WHOLE_FROM_SPAN = 50
_FORMAT = re.compile(r"(?P<pad>[+ ]?\d{0,2})(?:(?P<whole>[dxX])|(?:\.(?P<decimals>\d))?f)")


def line_bytes(text: str) -> bytes:
    r"""A line as typed in a shell, where `\r`, `\n` and `\t` are two characters. It ends in a newline unless told."""
    text = text.replace(r"\r", "\r").replace(r"\n", "\n").replace(r"\t", "\t")
    return (text if text.endswith(("\r", "\n")) else text + "\n").encode(errors="surrogateescape")


class _Field:
    """Rounds one input to what its format can print, without leaving the limits for anything but the safe value."""

    def __init__(self, signal: Signal, spec: str) -> None:
        self._trim = not spec
        match = _FORMAT.fullmatch(spec or f".{_default_decimals(signal)}f")
        if not match:
            raise InputError(f'--command: "{signal.name}" cannot be printed as "{spec}". Use d, 03d, x or .2f.')
        self.decimals = 0 if match["whole"] else int(match["decimals"] or 6)
        self._spec, self._whole = match[0], bool(match["whole"])
        self._scale, self._safe = 10**self.decimals, signal.safe
        self._least = math.ceil(Fraction(str(signal.low)) * self._scale)
        self._most = math.floor(Fraction(str(signal.high)) * self._scale)
        if self._least >= self._most:
            raise InputError(f'--command: "{spec}" is too coarse for {signal.name}={signal.low:g}:{signal.high:g}.')
        if signal.safe is not None and not math.isclose(self.round(signal.safe), signal.safe, rel_tol=1e-6):
            raise InputError(f'--command cannot print the safe value of "{signal.name}", {signal.safe:g}, exactly.')

    def round(self, value: float) -> float:
        steps = round(value * self._scale)
        return (steps if value == self._safe else min(max(steps, self._least), self._most)) / self._scale

    def print(self, rounded: float) -> str:
        text = format(int(rounded) if self._whole else rounded, self._spec)
        return text.rstrip("0").rstrip(".") if self._trim and self.decimals else text


def _default_decimals(signal: Signal) -> int:
    span, marks = signal.high - signal.low, (signal.low, signal.high, signal.safe_value)
    if span >= WHOLE_FROM_SPAN and all(mark == int(mark) for mark in marks):
        return 0
    enough = range(min(max(4 - math.floor(math.log10(span)), 0), 9), 10)
    return next((decimals for decimals in enough if round(signal.safe_value, decimals) == signal.safe_value), 9)


class CommandTemplate:
    """`M{pwm:d}`, or by default the values in order with commas between."""

    def __init__(self, template: str | None, driven: Sequence[Signal]) -> None:
        text = ",".join("{}" for _ in driven) if template is None else template
        try:
            parts = list(string.Formatter().parse(line_bytes(text).decode(errors="replace")))
        except ValueError as error:
            raise InputError(f'--command "{text}": {error}. Write a literal brace twice.') from error
        names = [signal.name.casefold() for signal in driven]
        unnamed = iter(names)
        self._fields: dict[int, _Field] = {}
        self._parts: list[str | int] = []
        for literal, name, spec, _ in parts:
            self._parts.append(literal)
            if name is None:
                continue
            key = name.strip().casefold() or next(unnamed, "")
            if key not in names:
                raise InputError(f'--command has "{{{name}}}", which is not an input with limits. Check --inputs.')
            index = names.index(key)
            self._fields.setdefault(index, _Field(driven[index], spec or ""))
            self._parts.append(index)
        if left_out := [signal.name for index, signal in enumerate(driven) if index not in self._fields]:
            raise InputError(f'--command "{text}" leaves out "{left_out[0]}". Add {{{left_out[0]}}} to it.')

    def format(self, command: Sequence[float]) -> tuple[bytes, list[float]]:
        """The line, and the values that it carries."""
        fields = self._fields
        sent = [fields[index].round(value) for index, value in enumerate(command)]
        line = "".join(part if isinstance(part, str) else fields[part].print(sent[part]) for part in self._parts)
        return line.encode(), sent
