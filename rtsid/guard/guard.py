"""The guard: stands between any controller and the actuator, and asks whether the readings answer the commands."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from rtsid._guard import Doubt, Monitor
from rtsid.errors import RigError
from rtsid.guard.causes import Causes
from rtsid.guard.dip import DipTest, Finding
from rtsid.guard.dose import Dose
from rtsid.guard.echo import Echo
from rtsid.guard.travel import Travel
from rtsid.guard.witness import Witness
from rtsid.rig import Rig

_PATIENCE_S, _PATIENCE_TICKS = 30.0, 30
_STALL_SHARE = 0.1  # of the patience
_SPOILED_BLOCKS = 3  # a fault takes this long to show in the residual


class Guard:
    """Each tick, call `observe` or `skip`, and then pass the controller's command through `ease`."""

    def __init__(
        self, rig: Rig, say: Callable[[str], None], angles: Sequence[str] = (), patience_s: float | None = None,
        witness: Witness | None = None,
    ) -> None:  # fmt: skip
        self._rig, self._say, self._witness = rig, say, witness or Witness()
        ticks = max(_PATIENCE_S * rig.rate_hz, _PATIENCE_TICKS) if patience_s is None else patience_s * rig.rate_hz
        self._patience = math.ceil(min(ticks, 1e15))
        self._wraps = [signal.name in angles for signal in rig.outputs]
        self._monitor = monitor = Monitor(self._wraps, rig.driven, self._patience)
        unbounded = [j for j, signal in enumerate(rig.outputs) if not (signal.limited or self._wraps[j])]
        self._dose, self._travel = Dose(monitor, self._patience), Travel(monitor, unbounded, self._patience)
        self._echoes = [Echo(rig, i) for i, signal in enumerate(rig.driven) if signal in rig.inputs]
        self._causes = Causes(rig, monitor)
        self._y: Sequence[float] = ()
        self._unseen: list[Sequence[float]] = []
        self._inquiry: Iterator[None] | None = None
        self._test: DipTest | None = None
        self.tests = 0
        """How often a command has been eased off."""
        self.spoiled_ticks = 0
        """After a fault: for how many ticks the readings cannot be believed."""

    def observe(self, y: Sequence[float], commands: Sequence[float], reported: Sequence[float | None] | None) -> None:
        """`commands` acted before `y`, and `reported` is the board's word on the inputs. Raises RigError."""
        if self._unseen:
            self._interpolate(y)
        self._y = tuple(y)  # a copy: an adapter may use its array again
        self._step(y, commands)
        if reported is not None:
            for echo in self._echoes:
                if echo.ignores(reported, commands):
                    raise RigError(self._causes.ignored(echo, commands))

    def skip(self, commands: Sequence[float], ticks: int) -> None:
        """For ticks without a reading, and the commands that acted in them."""
        self._unseen += [commands] * ticks

    def ease(self, command: list[float]) -> list[float]:
        if self._inquiry:
            command, driven = command.copy(), self._rig.driven
            for i in self._dose.held:
                command[i] = driven[i].safe_value
            if test := self._test:
                command[test.command] = driven[test.command].clamp(test.ease(command[test.command]))
        return command

    def blame(self, output: int, value: float) -> str:
        """What to add to the message about a reading that has left its range, if the sensor is to blame."""
        answers = self._monitor.answers[output]
        if not (answers.sensor.would_leap(value) or answers.leapt):
            return ""
        self.spoiled_ticks = self._ticks_since_sound(output)
        return self._causes.OUT_OF_RANGE

    def _interpolate(self, y: Sequence[float]) -> None:
        """Held, the missing readings would look stuck, and then leap."""
        unseen, self._unseen = self._unseen, []
        moves = [
            math.remainder(end - start, math.tau) if wraps else end - start
            for start, end, wraps in zip(self._y, y, self._wraps, strict=True)
        ]
        for tick, commands in enumerate(unseen, 1):
            share = tick / (len(unseen) + 1)
            self._step([start + share * move for start, move in zip(self._y, moves, strict=True)], commands)

    def _step(self, y: Sequence[float], commands: Sequence[float]) -> None:
        monitor = self._monitor
        if monitor.observe(y, commands) and not self._inquiry:
            doubted = [output for output, answers in enumerate(monitor.answers) if answers.doubt]
            self._inquiry = self._examine(doubted[0]) if doubted else self._listen()
        if monitor.runaway >= 0 and not self._witness.intends(monitor.runaway):
            raise RigError(self._causes.runaway(monitor.runaway))
        if self._inquiry and next(self._inquiry, True):
            self._inquiry = self._test = None
        if monitor.ticks % self._dose.window == 0:
            self._end_window()

    def _end_window(self) -> None:
        if not self._dose.held:
            self._dose.look()
        if found := self._travel.blocked():
            self.spoiled_ticks = self._ticks_since_sound(found[0])
            raise RigError(self._causes.blocked(*found))
        if found := self._travel.running_on():
            raise RigError(self._causes.running_on(*found))

    def _examine(self, output: int) -> Iterator[None]:
        monitor, answers = self._monitor, self._monitor.answers[output]
        sound_at = monitor.ticks - self._ticks_since_sound(output)
        if self._witness.explains(output, monitor.ticks - sound_at, answers.leapt or answers.doubt != Doubt.GROSS):
            answers.excuse()
            return
        test = self._test = DipTest(monitor, output, round(_STALL_SHARE * self._patience))
        answers.begin_test()
        self.tests += 1
        script = test.run()
        try:
            while True:
                yield next(script)
                while monitor.level != answers.response.level:
                    yield
        except StopIteration as end:
            finding = end.value
        if finding is Finding.UNDECIDED:
            answers.resume()
        elif finding is Finding.ANSWERS:
            answers.acquit(test.finds_another_gain)
        elif self._witness.explains(output, monitor.ticks - sound_at, True):
            answers.excuse()
        else:
            # An excuse starts the count of stillness again, though the reading may have frozen before it.
            self.spoiled_ticks = monitor.ticks - min(sound_at, answers.sensor.changed_at - 1)
            raise RigError(self._causes.found(finding, test))
        self._say(self._causes.tested(test))

    def _listen(self) -> Iterator[None]:
        drives = self._monitor.drives
        command = max(range(len(drives)), key=lambda i: drives[i].dose - drives[i].allowance)
        if not self._dose.is_spent(command):
            return
        self.tests += 1
        self._say(self._causes.listening(command))
        if not (yield from self._dose.listen(command)):
            raise RigError(self._causes.no_response(self._dose.silent, command))

    def _ticks_since_sound(self, output: int) -> int:
        """A reading that is still may have frozen at any time since it last moved."""
        answers = self._monitor.answers[output]
        block = answers.response.block
        ticks = max(self._monitor.ticks - answers.sound_at, answers.still.blocks * block) if block else 0
        return ticks + _SPOILED_BLOCKS * block + 1
