"""Samples from a live stream of text, in bounded memory."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from rtsid.errors import InputError
from rtsid.logs.text.decoration import strip_decoration
from rtsid.logs.text.layout import Layout, NoSample
from rtsid.logs.text.recognise import Recognised, Seen, classify, has_all, recognise

LONGEST_LIVE_LINE = 4096
_MOST_HELD = 64  # lines, while the layout is not known
_MESSAGES_KEPT = 8
_PATIENCE = 24
"""After this many lines in a row that are no sample, the layout is sought again."""


class Record(NamedTuple):
    names: tuple[str, ...]
    """The same object from record to record, until the rig prints another kind of line."""
    values: list[float]
    """NaN or infinite where the rig printed `nan`, `ovf` or `inf`."""
    gap: bool
    """A sample was damaged before this one, or the rig was reset."""


class LineReader:
    """Give it bytes as they arrive. `wanted` are names that a sample must have; `columns` names bare values.

    The first line may be the end of one, so it is never a sample. Later lines are held until their layout is
    plain, which takes a header or two lines of a kind, and then come out together.
    """

    def __init__(self, wanted: Sequence[str] = (), columns: Sequence[str] = ()) -> None:
        self.names: tuple[str, ...] = ()
        """What the commonest lines carry, even if they lack a wanted name."""
        self.units: tuple[str, ...] = ()
        self.headed = False
        """The names come from a header or from `columns`, and not from each line."""
        self.notes: tuple[str, ...] = ()
        """Sentences on how the lines are understood, or on why they are not."""
        self.skipped: Counter[str] = Counter()
        self.messages: deque[str] = deque(maxlen=_MESSAGES_KEPT)
        """The latest lines that were no sample."""
        self._wanted, self._columns = wanted, columns
        self._layout: Layout | None = None
        self._held: deque[Seen] = deque()
        self._tail = b""
        self._whole = False
        self._first: Seen | None = None
        self._strays: list[str] = []
        self._gap = False

    def restart(self) -> None:
        """Bytes were lost, or the port was opened again. What is known of the layout stays."""
        self._tail, self._whole, self._gap = b"", False, True

    def feed(self, data: bytes) -> list[Record]:
        """The samples that these bytes complete."""
        *lines, self._tail = (self._tail + data).replace(b"\r", b"\n").split(b"\n")
        records: list[Record] = []
        for line in lines:
            whole, self._whole = self._whole, True
            if len(line) > LONGEST_LIVE_LINE:
                self._skip(NoSample.DAMAGED, "")
            elif line:
                self._take(*strip_decoration(line.decode(errors="replace")), whole, records)
        if len(self._tail) > LONGEST_LIVE_LINE:
            self._tail = self._tail[: LONGEST_LIVE_LINE + 1]
        if self._layout is None and any(lines):
            self._settle(records)
        return records

    def _take(self, body: str, stamp_s: float, whole: bool, records: list[Record]) -> None:
        """Hold a line while the layout is unknown, and otherwise read it."""
        try:
            if self._layout is None:
                self._hold(classify(body, stamp_s), whole, records)
            elif whole:
                self._read(self._layout, body, records)
            else:
                self._skip(NoSample.DAMAGED, body)
        except InputError as error:  # past a limit: a stream goes on without that line
            self.notes = (str(error),)
            self._skip(NoSample.DAMAGED, body)

    def _hold(self, line: Seen, whole: bool, records: list[Record]) -> None:
        self._held.append(line)
        if not whole:
            self._first = line
        if len(self._held) >= _MOST_HELD:
            self._settle(records)
            while len(self._held) > _MOST_HELD // 2:
                self._skip(NoSample.OTHER, self._held.popleft().body)

    def _read(self, layout: Layout, body: str, records: list[Record]) -> None:
        values = layout.read(body)
        if isinstance(values, list):
            records.append(Record(layout.names, values, self._gap))
            self._gap = False
            self._strays.clear()
        elif values.skipped:
            self._skip(values, body)
            self._strays.append(body)
            if values is NoSample.NEW_HEADER:
                self._seek_again([body])
            elif len(self._strays) >= _PATIENCE:
                self._consider_strays(layout)

    def _consider_strays(self, layout: Layout) -> None:
        """Lines of another kind take over only if they have the wanted names, and are not just the old ones cut."""
        strays, self._strays = self._strays, []
        found = recognise([classify(body) for body in strays], self._wanted, self._columns, live=True)
        if found and self._usable(found) and found.lines > 2 and found.layout.names != layout.names:
            self._seek_again(strays[: found.start])

    def _seek_again(self, bodies: Sequence[str]) -> None:
        self._layout, self._gap = None, True
        self._held = deque(classify(body) for body in bodies)

    def _usable(self, found: Recognised) -> bool:
        return bool(found.layout.names) and has_all(found.layout, self._wanted)

    def _settle(self, records: list[Record]) -> None:
        """Look for a layout in the held lines. If it is sure, adopt it and read them."""
        held = list(self._held)
        try:
            found = recognise(held, self._wanted, self._columns, live=True)
        except InputError as error:
            self.notes = (str(error),)
            return
        self.messages.extend(line.body for line in held[-1:] if not line.kind)
        if found is None:
            return
        self.names, self.units, self.notes = found.layout.names, found.layout.units, found.layout.notes
        self.headed = found.headed
        # Two lines with others between them may be parts of a longer sample: a third will tell.
        twice = found.lines == 2 and held[-1].kind == held[-2].kind
        if self._usable(found) and (found.headed or twice or found.lines > 2):
            self._layout, self._held = found.layout, deque()
            for line in held[found.start :]:
                if line is not self._first:
                    self._take(line.body, line.stamp_s, True, records)

    def _skip(self, why: NoSample, body: str) -> None:
        self.skipped[why.value] += 1
        self._gap |= why.gap
        if body:
            self.messages.append(body)
