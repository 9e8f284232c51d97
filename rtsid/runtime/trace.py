"""A run's signals by name."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.files import StrPath, write_atomically
from rtsid.logs.names import listed
from rtsid.logs.recording import TICK_COLUMNS, Block, Header
from rtsid.runtime.step_response import StepResponse, measure_step

TIME = "time_s"
MOST_BYTES = 16 << 20  # over an hour of a motor at 50 Hz


class Trace(Mapping[str, Floats]):
    """`trace["speed"]` has a row for each sample, and so has `trace.time_s`.

    The names are those of the outputs, the inputs, a board's set-points and the discerned parameters. Of a very long
    run it holds the newest rows, and `dropped` counts the others.
    """

    def __init__(self, time_s: Floats, signals: Mapping[str, Floats], dropped: int = 0) -> None:
        self.time_s, self._signals, self.dropped = time_s, dict(signals), dropped

    def __getitem__(self, name: str) -> Floats:
        if name == TIME and name not in self._signals:
            return self.time_s
        if name not in self._signals:
            raise KeyError(f'the trace has {listed(list(self))}, but no "{name}"')
        return self._signals[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._signals)

    def __len__(self) -> int:
        return len(self._signals)

    def __repr__(self) -> str:
        return f"<Trace of {', '.join(self)}: {len(self.time_s):,} rows>"

    def between(self, start_s: float = -np.inf, stop_s: float = np.inf) -> Trace:
        """The rows from `start_s` up to, but without, `stop_s`."""
        rows = slice(*np.searchsorted(self.time_s, np.array([start_s, stop_s]) - 1e-9))
        return Trace(self.time_s[rows], {name: values[rows] for name, values in self.items()})

    def step(
        self, name: str, to: float, at_s: float = 0.0, until_s: float = np.inf, band: float = 0.05
    ) -> StepResponse:
        """How a signal answered a set-point that stepped `to` a value. It has settled within `band` of the step."""
        part = self.between(at_s, until_s)
        return measure_step(part.time_s, part[name], to, band, before=self.between(stop_s=at_s)[name])

    def to_csv(self, path: StrPath, overwrite: bool = True) -> None:
        from rtsid.export.spreadsheet import columns_csv

        write_atomically(path, columns_csv(self.time_s, self._signals), overwrite)

    def to_pandas(self) -> Any:
        """A data frame, indexed by time."""
        try:
            import pandas
        except ImportError as error:
            raise InputError("to_pandas needs pandas: pip install pandas") from error
        return pandas.DataFrame(self._signals, index=pandas.Index(self.time_s, name=TIME))


class Tracer:
    """Keeps the newest blocks as they are, so that a tick pays for nothing but a reference."""

    def __init__(self, header: Header) -> None:
        self._header, self._width = header, 2 + len(header.rig.outputs) + len(header.rig.inputs)
        self._blocks: deque[tuple[bytes, bytes]] = deque()
        self._bytes = self._dropped = 0
        self._origin_s: float | None = None

    def add(self, block: Block) -> None:
        if self._origin_s is None and block.samples:
            self._origin_s = float(np.frombuffer(block.samples, "<f8", 1)[0])
        self._blocks.append((block.samples, block.ticks))
        self._bytes += len(block.samples) + len(block.ticks)
        while self._bytes > MOST_BYTES:
            samples, ticks = self._blocks.popleft()
            self._bytes -= len(samples) + len(ticks)
            self._dropped += len(samples) // (8 * self._width)

    def trace(self) -> Trace:
        rig, parameters = self._header.rig, self._header.parameters
        by_tick = [*TICK_COLUMNS, *(signal.name for signal in rig.driven), *parameters]
        samples, sample_ends = self._table(0, self._width)
        ticks, tick_ends = self._table(1, len(by_tick))
        signals = {signal.name: samples[:, 2 + i].copy() for i, signal in enumerate(rig.outputs + rig.inputs)}
        # A rig may sample at another rate than the loop ticks, so each block's samples share out its ticks.
        rows = np.interp(np.arange(len(samples)) + 0.5, sample_ends, tick_ends).astype(int).clip(max=len(ticks) - 1)
        for i, name in list(enumerate(by_tick))[len(TICK_COLUMNS) :]:
            signals.setdefault(name, ticks[rows, i] if len(ticks) else np.full(len(samples), np.nan))
        return Trace(samples[:, 0] - (self._origin_s or 0), signals, self._dropped)

    def _table(self, part: int, width: int) -> tuple[Floats, Floats]:
        """The rows, and how many there were by the end of each block."""
        pieces = [block[part] for block in self._blocks]
        return np.frombuffer(b"".join(pieces), "<f8").reshape(-1, width), np.cumsum([0, *map(len, pieces)]) / (
            8 * width
        )
