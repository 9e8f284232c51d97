"""The guard: stands between any controller and the actuator, and asks whether the readings answer the commands."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from rtsid._guard import Monitor, Suspicion
from rtsid.errors import RigError
from rtsid.guard.active_test import ActiveTest, Finding
from rtsid.guard.budget import DriveBudget
from rtsid.guard.cross_check import CrossCheck
from rtsid.guard.messages import FaultMessages
from rtsid.guard.readback import ReadbackCheck
from rtsid.guard.saturation import SaturationCheck
from rtsid.rig import Rig

_PATIENCE_S, _PATIENCE_TICKS = 30.0, 30  # by default, whichever is longer
_MOST_TICKS = 1e15  # a patience must fit the kernel's integers
_STALL_SHARE = 0.1  # of the patience: how long a load may hold a rig still while its controller winds up
_SPOILED_BLOCKS = 3  # a fault takes this long to show in the residual


class Guard:
    """Each tick, call `observe` or `skip`, and then pass the controller's command through `ease`.

    The compiled `Monitor` detects, and this class decides: it runs one test at a time, and raises RigError on a fault.
    """

    def __init__(
        self,
        rig: Rig,
        say: Callable[[str], None],
        angles: Sequence[str] = (),
        patience_s: float | None = None,
        cross_check: CrossCheck | None = None,
    ) -> None:
        self._rig, self._say, self._cross_check = rig, say, cross_check or CrossCheck()
        ticks = max(_PATIENCE_S * rig.rate_hz, _PATIENCE_TICKS) if patience_s is None else patience_s * rig.rate_hz
        self._patience = math.ceil(min(ticks, _MOST_TICKS))
        self._wraps = [signal.name in angles for signal in rig.outputs]
        self._monitor = monitor = Monitor(self._wraps, rig.driven, self._patience)
        unbounded = [j for j, signal in enumerate(rig.outputs) if not (signal.limited or self._wraps[j])]
        self._budget = DriveBudget(monitor, self._patience)
        self._saturation = SaturationCheck(monitor, unbounded, self._patience)
        self._readbacks = [ReadbackCheck(rig, i) for i, signal in enumerate(rig.driven) if signal in rig.inputs]
        self._messages = FaultMessages(rig, monitor)
        self._y: Sequence[float] = ()
        self._skipped: list[Sequence[float]] = []  # the commands of each tick since the last reading
        self._procedure: Iterator[None] | None = None  # the test under way, which yields once a tick
        self._test: ActiveTest | None = None
        self.tests = 0
        """How often a command has been eased off."""
        self.spoiled_ticks = 0
        """After a fault: for how many ticks the readings cannot be believed."""

    def observe(self, y: Sequence[float], commands: Sequence[float], reported: Sequence[float | None] | None) -> None:
        """`commands` acted before the readings `y`, and `reported` are the inputs as the board gives them."""
        if self._skipped:
            self._interpolate(y)
        self._y = tuple(y)  # a copy: an adapter may use its array again
        self._step(y, commands)
        if reported is not None:
            for readback in self._readbacks:
                if readback.is_ignored(reported, commands):
                    raise RigError(self._messages.ignored(readback, commands))

    def skip(self, commands: Sequence[float], ticks: int) -> None:
        """Notes ticks without a reading, and the commands that acted in them."""
        self._skipped += [commands] * ticks

    def ease(self, command: list[float]) -> list[float]:
        """The controller's command, as a test that is under way alters it."""
        if self._procedure:
            command, driven = command.copy(), self._rig.driven
            for i in self._budget.held:
                command[i] = driven[i].safe_value
            if test := self._test:
                command[test.command] = driven[test.command].clamp(test.ease(command[test.command]))
        return command

    def blame(self, output: int, value: float) -> str:
        """What to add to the message about a reading that has left its range, if the sensor is to blame."""
        detector = self._monitor.detectors[output]
        if not (detector.sensor.would_jump(value) or detector.jumped):
            return ""
        self.spoiled_ticks = self._ticks_since_sound(output)
        return self._messages.OUT_OF_RANGE

    def _interpolate(self, y: Sequence[float]) -> None:
        """Fills the skipped ticks linearly up to `y`. Held, the missing readings would look stuck, and then jump."""
        skipped, self._skipped = self._skipped, []
        moves = [
            math.remainder(end - start, math.tau) if wraps else end - start
            for start, end, wraps in zip(self._y, y, self._wraps, strict=True)
        ]
        for tick, commands in enumerate(skipped, 1):
            share = tick / (len(skipped) + 1)
            self._step([start + share * move for start, move in zip(self._y, moves, strict=True)], commands)

    def _step(self, y: Sequence[float], commands: Sequence[float]) -> None:
        monitor = self._monitor
        if monitor.observe(y, commands) and not self._procedure:
            suspects = [output for output, detector in enumerate(monitor.detectors) if detector.suspicion]
            self._procedure = self._test_output(suspects[0]) if suspects else self._test_spent_command()
        if monitor.runaway >= 0 and not self._cross_check.intends(monitor.runaway):
            raise RigError(self._messages.runaway(monitor.runaway))
        if self._procedure and next(self._procedure, True):
            self._procedure = self._test = None
        if monitor.ticks % self._budget.window == 0:
            self._end_window()

    def _end_window(self) -> None:
        if not self._budget.held:
            self._budget.end_window()
        if found := self._saturation.find_blocked():
            self.spoiled_ticks = self._ticks_since_sound(found[0])
            raise RigError(self._messages.blocked(*found))
        if found := self._saturation.find_runaway():
            raise RigError(self._messages.saturated_runaway(*found))

    def _test_output(self, output: int) -> Iterator[None]:
        """Settles a suspicion by an active test, unless the controller's own model explains the reading."""
        monitor, detector = self._monitor, self._monitor.detectors[output]
        sound_at = monitor.ticks - self._ticks_since_sound(output)
        still = detector.jumped or detector.suspicion != Suspicion.LARGE_RESIDUAL
        if self._cross_check.explains(output, monitor.ticks - sound_at, still):
            detector.overrule()
            return
        test = self._test = ActiveTest(monitor, output, round(_STALL_SHARE * self._patience))
        detector.begin_test()
        self.tests += 1
        blocks = test.run()
        try:
            while True:
                yield next(blocks)
                while monitor.level != detector.model.level:
                    yield
        except StopIteration as end:
            finding = end.value
        if finding is Finding.UNDECIDED:
            detector.end_test()
        elif finding is Finding.SOUND:
            detector.pass_test(test.gain_changed)
        elif self._cross_check.explains(output, monitor.ticks - sound_at, True):
            detector.overrule()
        else:
            # An earlier `overrule` starts the count of stillness again, though the reading may have frozen before it.
            self.spoiled_ticks = monitor.ticks - min(sound_at, detector.sensor.changed_at - 1)
            raise RigError(self._messages.fault(finding, test))
        self._say(self._messages.no_fault(test))

    def _test_spent_command(self) -> Iterator[None]:
        """Holds the command that has spent its budget at its safe value, and stops unless the rig then answers."""
        signals = self._monitor.commands
        command = max(range(len(signals)), key=lambda i: signals[i].spent - signals[i].budget)
        if not self._budget.is_spent(command):
            return
        self.tests += 1
        self._say(self._messages.holding_safe(command))
        if not (yield from self._budget.hold_and_wait(command)):
            raise RigError(self._messages.no_response(self._budget.silent, command))

    def _ticks_since_sound(self, output: int) -> int:
        """How long ago a fault may have begun. A reading that is still may have frozen at any time since it moved."""
        detector = self._monitor.detectors[output]
        block = detector.model.block
        ticks = max(self._monitor.ticks - detector.sound_at, detector.stuck.blocks * block) if block else 0
        return ticks + _SPOILED_BLOCKS * block + 1
