"""From lines of text to a table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Protocol

from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs.table import ReaderOptions, Table
from rtsid.logs.text.decoration import strip_decoration
from rtsid.logs.text.file import TextFile
from rtsid.logs.text.layout import QUOTED_CHARACTERS
from rtsid.logs.text.recognise import Recognised, Seen, classify, has_all, recognise
from rtsid.logs.text.rows import NOT_TEXT, PROBED_LINES, RowCollector

LONGEST_PREAMBLE = 100_000
"""Lines before the first sample."""

_PROBED_CHARACTERS = 100_000
_CHARACTERS_PER_LINE = 100  # long lines count as several towards `LONGEST_PREAMBLE`
_SNIFFED, _MOST_UNPRINTABLE = 4096, 300  # characters: with more, a file is binary


class Lines(Protocol):
    """As a `TextFile`."""

    unfinished: str
    cut_off: bool
    rereadable: bool

    def __iter__(self) -> Iterator[str]: ...


def read_text(path: StrPath, reading: ReaderOptions) -> Table:
    return read_lines(TextFile(path, reading.encoding, reading.progress), str(path), reading)


def read_lines(lines: Lines, source: str, reading: ReaderOptions) -> Table:
    """Of several kinds of line the commonest is the sample, unless it lacks what is wanted."""
    wanted, decimal = reading.wanted, reading.decimal

    def find(seen: list[Seen]) -> Recognised | None:
        return recognise(seen, wanted, reading.columns, decimal)

    def merit(rows: RowCollector) -> tuple[bool, int]:
        return has_all(rows.layout, wanted), rows.count

    rows = _read(lines, None, find, decimal)
    # The first lines may be a long start-up, with the samples only after it.
    outnumbered = rows.skipped.total() > max(rows.count, PROBED_LINES // 2) or not has_all(rows.layout, wanted)
    if outnumbered and rows.skipped and lines.rereadable:
        probe = _classified(rows.strays, decimal)
        if (other := find(probe)) and other.layout.names:
            rows = max(rows, _read(lines, probe, find, decimal), key=merit)
    return rows.table(source)


def _read(
    file: Lines, probe: list[Seen] | None, find: Callable[[list[Seen]], Recognised | None], decimal: str | None
) -> RowCollector:
    """One pass over the file, in the layout that `find` sees in `probe`, or else in the file's first lines."""
    blocks = iter(file)
    if probe is None:
        probe, rest = _first_lines(blocks, decimal)
        head = probe
    else:
        head, rest = [], []
    found = find(probe)
    if found is None and file.unfinished:
        found = find([*probe, *_classified([file.unfinished], decimal)])
    if found is None:
        raise InputError(_why_empty([line.body for line in probe] + [file.unfinished]))
    rows = RowCollector(found, probe)
    rows.add_head(head)
    for block in chain(["\n".join(rest)], blocks):
        rows.add(block)
    rows.add_unfinished(file.unfinished, file.cut_off)
    return rows


def _first_lines(blocks: Iterator[str], decimal: str | None) -> tuple[list[Seen], list[str]]:
    """Enough lines to tell the layout by, and the rest of their block."""
    seen: list[Seen] = []
    numbered = characters = passed = 0
    for block in blocks:
        lines = block.split("\n")
        for index, text in enumerate(lines):
            line = strip_decoration(text)
            if line.body.strip():
                seen.append(classify(*line, decimal))
                numbered += bool(seen[-1].kind)
                characters += len(text) * bool(seen[-1].kind)
            if numbered >= PROBED_LINES or (characters >= _PROBED_CHARACTERS and numbered > 4):
                return seen, lines[index + 1 :]
        passed += len(lines) + len(block) // _CHARACTERS_PER_LINE
        if passed > LONGEST_PREAMBLE or _binary(block):
            break
    if passed > LONGEST_PREAMBLE and not numbered:
        raise InputError(f"there is no sample in the first {LONGEST_PREAMBLE:,} lines, which is the limit.")
    return seen, []


def _classified(texts: Sequence[str], decimal: str | None) -> list[Seen]:
    return [classify(*strip_decoration(text), decimal) for text in texts]


def _binary(text: str) -> bool:
    return (
        sum(not character.isprintable() for character in text[:_SNIFFED] if character not in "\t\n\x1b")
        > _MOST_UNPRINTABLE
    )


def _why_empty(bodies: Sequence[str]) -> str:
    if not any(bodies):
        return "it is empty."
    if any("\ufffd" in body for body in bodies):
        return NOT_TEXT
    return f'it has no rows of numbers. It begins "{next(body for body in bodies if body)[:QUOTED_CHARACTERS]}".'
