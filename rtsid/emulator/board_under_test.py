"""Hardware-in-the-loop simulation: a board runs its own controller, and rtsid plays the rig."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rtsid._link import Outbox
from rtsid.adapters import frames
from rtsid.adapters.connect import make_port
from rtsid.adapters.framed import described
from rtsid.adapters.frames import Greeting, Role, TwinAnswer, TwinSample
from rtsid.adapters.port import Port
from rtsid.adapters.standins import StandIn, stand_in
from rtsid.emulator.faults import Fault, FaultKind, as_faults
from rtsid.errors import InputError, RigError
from rtsid.files import StrPath
from rtsid.logs.names import require
from rtsid.runtime.trace import Trace

if TYPE_CHECKING:
    from rtsid.adapters.standins import Subject

Schedule = float | Mapping[float, float] | Callable[[float], float]
MOST_STEPS = 5_000_000
SENSOR_FAULTS = (FaultKind.STUCK, FaultKind.SPIKE)
_GREETING_S = 10.0  # for the board to restart and describe its signals
_ANSWER_S = 3.0  # beyond its period, for it to answer a sample
_ASK_AGAIN_S = 0.25  # in lock step, before a sample is sent again
_FLUSH_EVERY_S = 0.001  # while part of a frame still waits to be written
_LARGEST_FLOAT = 1e38  # that the board's single precision holds
_HOW_TO_ENABLE = "Put #define RTSID_TWIN above #include <Rtsid.h>, in a sketch with an RtsidController."


class Played(NamedTuple):
    trace: Trace
    """What the board read, what it answered, and its set-points."""
    late: int
    """In real time: the samples whose answer did not come within the period."""
    dt: float


def play(
    plant: Subject,
    port: StrPath | Port,
    seconds: float,
    set_points: Mapping[str, Schedule] | None = None,
    *,
    lock_step: bool = True,
    changes: Mapping[float, Mapping[str, float]] | None = None,
    faults: Iterable[Fault | str] = (),
    disturbance: Mapping[str, Schedule] | None = None,
    baud: int = 115200,
    **options: Any,
) -> Played:
    """Be the rig of a sketch that has RTSID_TWIN defined. The options are those of `SimulatedRig`.

    A set-point is a number, a mapping from the time at which each value begins, or a function of time. So is a
    `disturbance`, which is added to an input. In `lock_step`, time waits for the board and for nothing else.
    """
    if not 0 < seconds < math.inf:
        raise InputError(f"a run lasts a positive number of seconds, not {seconds:g}.")
    script = _Script(changes or {}, as_faults(faults))
    link = make_port(os.fspath(port), baud, {}, "framed") if isinstance(port, str | os.PathLike) else port
    with closing(link):
        link.open()
        try:
            board = _Board(link)
            rig = stand_in(plant, rate_hz=1 / board.period_s, **options)
            return _Loop(board, rig, script, set_points or {}, disturbance or {}).run(seconds, lock_step)
        except OSError as error:
            raise RigError(f"{link.name} is gone.") from error


class _Board:
    """The link to the board under test. Nothing is written to it until it has shown that it drives no pin."""

    def __init__(self, port: Port) -> None:
        self.port, self._outbox, self._reader = port, Outbox(port), frames.FrameReader()
        greetings, self._answer = self._listen()
        self.period_s = greetings[0].period_us / 1e6
        self.signals, self.roles = [described(each) for each in greetings], [each.role for each in greetings]
        self._step, self._heard_s = self._answer.step, port.now()

    @property
    def values(self) -> list[float]:
        return self._answer.values

    def places(self, names: Iterable[str], role: Role, advice: str) -> list[int]:
        own = [place for place, each in enumerate(self.roles) if each == role]
        source = f"among its RTSID_{role.name} signals, {self.port.name}"
        return [own[require(name, [self.signals[place].name for place in own], source, advice)] for name in names]

    def send(self, values: Sequence[float]) -> None:
        self._step = (self._step + 1) % frames.SEQUENCE_WRAP
        self._message = frames.encode(TwinSample(self._step, [float(value) for value in values]))
        self._outbox.offer(self._message)

    def answered_by(self, deadline: float) -> bool:
        port = self.port
        while True:
            self._outbox.flush()
            for message in self._reader.feed(port.read()):
                if isinstance(message, TwinAnswer) and len(message.values) == len(self.signals):
                    self._answer, self._heard_s = message, port.now()
            if self._answer.step == self._step or port.now() >= deadline:
                break
            port.wait(deadline if self._outbox.empty else port.now() + _FLUSH_EVERY_S)
        if self._answer.step != self._step and port.now() - self._heard_s > _ANSWER_S + self.period_s:
            raise RigError(f"the board on {port.name} has stopped answering.")
        return self._answer.step == self._step

    def wait_for_answer(self) -> None:
        give_up_s = self.port.now() + _ANSWER_S + self.period_s
        while not self.answered_by(self.port.now() + _ASK_AGAIN_S):
            if self.port.now() > give_up_s:
                raise RigError(f"the board on {self.port.name} does not hear the twin. Check the wire to it.")
            self._outbox.offer(self._message)

    def _listen(self) -> tuple[list[Greeting], TwinAnswer]:
        port, greetings = self.port, dict[int, Greeting]()
        give_up_s = port.now() + _GREETING_S
        while port.now() < give_up_s:
            for message in self._reader.feed(port.read()):
                if isinstance(message, frames.Sample):
                    raise InputError(f"the sketch on {port.name} reads and drives its real pins. {_HOW_TO_ENABLE}")
                if isinstance(message, Greeting) and message.period_us > 0:
                    greetings[message.index] = message
                elif isinstance(message, TwinAnswer) and sorted(greetings) == [*range(len(message.values) or 1)]:
                    return [greetings[index] for index in sorted(greetings)], message
            port.wait(give_up_s)
        raise InputError(f"no sketch on {port.name} waits for a twin. Check --baud. {_HOW_TO_ENABLE}")


class _Script:
    """The changes of the rig's parameters and the faults of its sensors, by time."""

    def __init__(self, changes: Mapping[float, Mapping[str, float]], faults: Sequence[Fault]) -> None:
        if other := next((fault.kind for fault in faults if fault.kind not in SENSOR_FAULTS), None):
            raise InputError(f'a board under test can have the faults {" and ".join(SENSOR_FAULTS)}, not "{other}".')
        self.changes, self._faults = deque(sorted(changes.items())), faults
        self._y: list[float] = []

    def readings(self, rig: StandIn, time_s: float) -> list[float]:
        while self.changes and self.changes[0][0] <= time_s:
            rig.change(self.changes.popleft()[1])
        active = {fault.kind for fault in self._faults if 0 <= time_s - fault.at_s < fault.seconds}
        self._y = self._y if FaultKind.STUCK in active and self._y else rig.measure()
        if not all(abs(value) < _LARGEST_FLOAT for value in self._y):
            raise RigError(f"the {rig.name} has run away by {time_s:g} s.")
        return rig.spike() if FaultKind.SPIKE in active else self._y


class _Loop:
    def __init__(
        self,
        board: _Board,
        rig: StandIn,
        script: _Script,
        set_points: Mapping[str, Schedule],
        disturbance: Mapping[str, Schedule],
    ) -> None:
        self._board, self._rig, self._script = board, rig, script
        for _, changed in script.changes:
            rig.check(changed)
        outputs, inputs = ([signal.name for signal in signals] for signals in (rig.rig.outputs, rig.rig.inputs))
        self._sensors = {
            place: require(signal.name, outputs, f"the {rig.name}", "The sketch reads it.")
            for place, signal in enumerate(board.signals)
            if board.roles[place] == Role.OUTPUT
        }
        self._actuators = board.places(inputs, Role.OBSERVED, f"The {rig.name} needs it.")
        places = board.places(set_points, Role.COMMAND, "Check the set-points.")
        self._set_points = {
            place: _function_of_time(schedule, board.signals[place].safe_value)
            for place, schedule in zip(places, set_points.values(), strict=True)
        }
        self._disturbances = {
            require(name, inputs, f"the {rig.name}", "Check the disturbance."): _function_of_time(schedule, 0.0)
            for name, schedule in disturbance.items()
        }

    def run(self, seconds: float, lock_step: bool) -> Played:
        board, dt, late = self._board, self._board.period_s, 0
        if (steps := max(round(seconds / dt), 1)) > MOST_STEPS:
            raise InputError(f"a board can be played for {MOST_STEPS:,} samples, which is {MOST_STEPS * dt:g} s here.")
        rows, due_s = np.empty((steps, len(board.signals))), board.port.now()
        for step in range(steps):
            board.send(values := self._sample(time_s := step * dt + 1e-9))
            if lock_step:
                board.wait_for_answer()
            else:
                due_s = max(due_s, board.port.now() - dt / 2) + dt  # this computer's delay is not the board's fault
                late += not board.answered_by(due_s)
                board.port.sleep(max(due_s - board.port.now(), 0))
            for place, role in enumerate(board.roles):
                rows[step, place] = board.values[place] if role == Role.OBSERVED else values[place]
            self._rig.advance(self._inputs(time_s))
        signals = {signal.name: column for signal, column in zip(board.signals, rows.T, strict=True)}
        return Played(Trace(dt * np.arange(steps, dtype=np.float64), signals), late, dt)

    def _sample(self, time_s: float) -> list[float]:
        signals, y = self._board.signals, self._script.readings(self._rig, time_s)
        values = [signal.safe or 0.0 for signal in signals]
        for place, output in self._sensors.items():
            values[place] = y[output]
        for place, set_point in self._set_points.items():
            values[place] = signals[place].clamp(set_point(time_s))
        return values

    def _inputs(self, time_s: float) -> list[float]:
        u = [self._board.values[place] for place in self._actuators]
        if not all(map(math.isfinite, u)):
            raise RigError(f"the board's controller gave {u} at {time_s:.6g} s.")
        for place, disturbance in self._disturbances.items():
            u[place] += disturbance(time_s)
        return u


def _function_of_time(schedule: Schedule, before: float) -> Callable[[float], float]:
    if callable(schedule):
        return schedule
    steps = sorted(schedule.items()) if isinstance(schedule, Mapping) else [(0.0, schedule)]
    if not all(isinstance(value, int | float | np.number) and abs(value) < _LARGEST_FLOAT for _, value in steps):
        raise InputError(f"a set-point or disturbance must be made of numbers, not {schedule!r:.60}.")
    return lambda time_s: next((value for at_s, value in reversed(steps) if at_s <= time_s), before)
