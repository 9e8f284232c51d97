"""How large a file may be. Each reader checks what the file declares, before it unpacks that."""

from __future__ import annotations

import zipfile
from pathlib import Path

from rtsid.errors import InputError
from rtsid.logs.table import MOST_SIGNALS, MOST_VALUES
from rtsid.logs.text.layout import DEEPEST_NESTING

MOST_BYTES = 1_000_000_000
"""Of what is loaded whole, once it is unpacked."""
_LONGEST_CAUSE = 200  # characters
LONGEST_ARRAY = 64
"""In a message, a longer array is an image or a scan, and no set of signals."""


def brief_cause(error: Exception) -> str:
    """A library's message on one line. It may quote much of the file, so it is cut short."""
    return " ".join(str(error).split())[:_LONGEST_CAUSE]


def check_bytes(count: int, most: int = MOST_BYTES) -> None:
    if count > most:
        raise InputError(f"it holds more than {most // 10**6:,} MB, which is the limit. Save only what is needed.")


def check_zip(path: Path) -> None:
    """Python unpacks no member to more than it declares."""
    with zipfile.ZipFile(path) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()))


def check_values(count: int) -> None:
    if count > MOST_VALUES:
        raise InputError(f"it has more than {MOST_VALUES:,} values, which is the limit. Split it.")


def check_signals(count: int) -> None:
    if count > MOST_SIGNALS:
        raise InputError(f"it has more than {MOST_SIGNALS:,} signals, which is the limit.")


def check_nesting(depth: int) -> None:
    if depth > DEEPEST_NESTING:
        raise InputError(f"it is nested more than {DEEPEST_NESTING} deep, which is the limit.")
