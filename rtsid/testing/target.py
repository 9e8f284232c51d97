"""What the `rig` fixture gives a test."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from rtsid.adapters.base import Adapter
from rtsid.adapters.connect import serial_adapter
from rtsid.adapters.port import Port
from rtsid.adapters.simulated import SimulatedRig
from rtsid.adapters.standins import stand_in
from rtsid.emulator import Bench, EmulatedPort, Emulator
from rtsid.emulator.board_under_test import Played, Schedule, play
from rtsid.emulator.faults import as_faults
from rtsid.errors import InputError, RigError
from rtsid.runtime.assembly import make_adapter, run_options
from rtsid.runtime.clock import SimulatedClock
from rtsid.runtime.hooks import instantiate
from rtsid.runtime.result import Result, Status
from rtsid.runtime.rigfile import load_settings
from rtsid.runtime.run import run
from rtsid.runtime.trace import Trace
from rtsid.testing import evidence
from rtsid.testing.margins import AMPLITUDE_SHARE, Injection, MeasuredMargins, Multisine, input_place

_EMULATED_TIMEOUT_S = 1.0  # a busy CI machine can stall a test for longer than a board's 0.1 s
_MARKER_KEYS = ("plant", "parameters", "noise", "seed", "variant", "state", "changes", "faults")


class RigUnderTest:
    """`marked` describes the stand-in. A real rig ignores it, and skips a test that needs changes or faults."""

    def __init__(self, where: str, may_arm: bool, board: str | None, folder: Path, marked: Mapping[str, Any]) -> None:
        if stray := next((key for key in marked if key not in _MARKER_KEYS), None):
            pytest.fail(f'rtsid: the rig marker has no "{stray}". It takes {", ".join(_MARKER_KEYS)}.', pytrace=False)
        self.is_real = where not in ("simulated", "emulated")
        self.board: str | Port | None = board
        """Where `play` finds the board under test. A fixture of your own may set it."""
        self.recordings: list[Path] = []
        self._where, self._may_arm, self._folder = where, may_arm or not self.is_real, folder
        self._stand_in = {"plant": "motor", **marked}
        self._plays: list[Trace] = []

    def run(self, controller: Any = None, *, seconds: float, expect_fault: str | None = None, **options: Any) -> Result:
        """One run, armed if there is a controller. The options are those of `rtsid.run`.

        A fault fails the test, unless it matches the regular expression `expect_fault`. Then its absence does.
        """
        __tracebackhide__ = True
        if self.is_real and (self._stand_in.get("changes") or self._stand_in.get("faults")):
            pytest.skip("a real rig cannot be given the marker's changes or faults")
        self.recordings.append(recording := self._folder / f"{len(self.recordings) + 1}.rec")
        with _failing(), self._connected(controller is not None) as (adapter, usual, begin):
            options = usual | options | {"arm": controller is not None, "seconds": seconds, "record": recording}
            if begin:
                options["watch"] = _beginning_with(begin, options.get("watch"))
            result = run(adapter, controller, **options)
        if expect_fault is None and result.fault:
            pytest.fail(f"rtsid: {result.fault}", pytrace=False)
        if expect_fault is not None and not (result.fault and re.search(expect_fault, result.fault)):
            found = f"its fault was: {result.fault}" if result.fault else "it had none."
            pytest.fail(f'rtsid: the run should have had the fault "{expect_fault}", and {found}', pytrace=False)
        return result

    def play(self, set_points: Mapping[str, Schedule] | None = None, *, seconds: float, **options: Any) -> Played:
        """The stand-in as the rig of the controller on `board`. The options are those of `rtsid.emulator.play`."""
        __tracebackhide__ = True
        if self.board is None:
            pytest.skip("name the board under test with --rig-board")
        with _failing():
            played = play(port=self.board, seconds=seconds, set_points=set_points, **self._stand_in | options)
        self._plays.append(played.trace)
        return played

    def margins(
        self,
        controller: Any,
        *,
        seconds: float,
        input: str | None = None,
        amplitude: float | None = None,
        **options: Any,
    ) -> MeasuredMargins:
        """Measured at one input, while the controller holds its set-point. It must settle in a fifth of `seconds`.

        For the controller on `board`, give its set-points in place of a controller.
        """
        __tracebackhide__ = True
        with _failing():
            if isinstance(controller, Mapping):
                return self._board_margins(controller, seconds, input, amplitude, options)
            injection = Injection(instantiate(controller), seconds, input, amplitude)
            self.run(injection, seconds=seconds, **options)
            return injection.margins()

    def keep_evidence(self, folder: Path, stem: str) -> Iterator[str]:
        """Moves each run to the folder, with a report, and says where they are."""
        stem = f"{stem}-{self._folder.name}"
        for recording in filter(Path.exists, self.recordings):
            folder.mkdir(parents=True, exist_ok=True)
            kept = Path(shutil.move(recording, folder / f"{stem}-{recording.name}"))
            yield evidence.report(kept)
        while self._plays:
            folder.mkdir(parents=True, exist_ok=True)
            kept = folder / f"{stem}-board{len(self._plays)}.csv"
            self._plays.pop().to_csv(kept)
            yield evidence.report(kept)

    def _board_margins(
        self,
        set_points: Mapping[str, Schedule],
        seconds: float,
        input: str | None,
        amplitude: float | None,
        options: Mapping[str, Any],
    ) -> MeasuredMargins:
        inputs = stand_in(self._stand_in["plant"]).rig.inputs
        signal = inputs[input_place(input, [each.name for each in inputs])]
        dt = self.play(set_points, seconds=1e-9, **options).dt  # plays one sample, to learn the board's period
        self._plays.pop()
        amplitude = AMPLITUDE_SHARE * (signal.high - signal.low) if amplitude is None else amplitude
        multisine = Multisine(dt, seconds, amplitude)
        played = self.play(set_points, seconds=seconds, disturbance={signal.name: multisine}, **options)
        return multisine.margins(played.trace.time_s, played.trace[signal.name], (signal.low, signal.high))

    @contextlib.contextmanager
    def _connected(self, arm: bool) -> Iterator[tuple[Adapter, dict[str, Any], Callable[[], None] | None]]:
        """The adapter, the usual options of its run, and what starts its changes and faults."""
        stand_in, clock = dict(self._stand_in), SimulatedClock()
        changes, faults = stand_in.pop("changes", None) or {}, as_faults(stand_in.pop("faults", ()))
        if self.is_real:
            file, port = (self._where, None) if self._where.lower().endswith(".toml") else (None, self._where)
            settings = load_settings(file, {"arm": self._may_arm, "port": port})
            if arm and not self._may_arm:
                raise InputError(f"this test drives {self._where}. Allow that with --rig-arm.")
            yield make_adapter(settings), run_options(settings), None
        elif self._where == "emulated":
            with Emulator(protocol="framed", timeout_s=_EMULATED_TIMEOUT_S, **stand_in) as board:
                yield serial_adapter(board.port), {}, partial(board.schedule, changes, faults)
        elif faults:  # most are faults of a link, so there must be one
            bench = Bench(protocol="framed", **stand_in)
            yield serial_adapter(EmulatedPort(bench, clock)), {"clock": clock}, partial(bench.schedule, changes, faults)
        else:
            yield SimulatedRig(changes=changes, **stand_in), {"clock": clock}, None


def _beginning_with(begin: Callable[[], None], watch: Callable[[Status], None] | None) -> Callable[[Status], None]:
    """A run's times count from its first sample, and an emulated board has started before that."""
    pending = [begin]

    def watch_from_the_start(status: Status) -> None:
        while pending:
            pending.pop()()
        if watch:
            watch(status)

    return watch_from_the_start


@contextlib.contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except (InputError, RigError) as error:
        raise pytest.fail.Exception(f"rtsid: {error}", pytrace=False) from None
