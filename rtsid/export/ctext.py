"""Numbers and users' text, as C source."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable

import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError

_SMALLEST, _LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
_WITHIN_A_TOKEN = re.compile(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)")
_COLUMNS = 116


def number(value: float, double: bool = False) -> str:
    """The fewest digits that give the same float, or double."""
    if double:
        return repr(float(value))
    if not abs(value) <= _LARGEST:
        raise InputError(f"this model needs the number {value:.3g}, which a float cannot hold. Fit it in other units.")
    return f"{np.float32(value)!s}f" if abs(value) >= _SMALLEST else "0.0f"


def row(values: Floats, double: bool = False) -> str:
    return "{" + ", ".join(number(value, double) for value in values.tolist()) + "}"


def initialiser(rows: Floats, double: bool = False) -> str:
    return "\n".join(_wrapped(f"    {row(each, double)},") for each in rows)


def strings(texts: Iterable[str]) -> str:
    """UTF-8 literals, with every byte that could end one or a comment, or start a trigraph, in octal."""
    spelled = (re.sub(rb'[^ -~]|["\\?*]', lambda byte: b"\\%03o" % byte[0][0], text.encode()) for text in texts)
    return "{" + ", ".join(f'"{each.decode()}"' for each in spelled) + "}"


def comment(text: str) -> str:
    """One line that cannot end, nest or continue a comment."""
    printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return _WITHIN_A_TOKEN.sub(r"\\", printable)


def comment_lines(lines: Iterable[str]) -> str:
    return "\n".join(_wrapped(f" * {comment(line)}".rstrip(), " *" + 15 * " ") for line in lines)


def _wrapped(line: str, indent: str = 5 * " ") -> str:
    if len(line) <= _COLUMNS:
        return line
    return textwrap.fill(line, _COLUMNS, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
