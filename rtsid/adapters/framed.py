"""A board that runs the firmware bridge: it describes itself, stamps its samples, and goes safe when we stop."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from rtsid.adapters import frames
from rtsid.adapters.base import Reading
from rtsid.adapters.columns import SignalColumns
from rtsid.adapters.dialect import REORDERED_S, Dialect, LinkSettings
from rtsid.adapters.frames import SEQUENCE_WRAP, TIME_WRAP, Greeting, Role, State
from rtsid.adapters.strays import STALE_S
from rtsid.errors import InputError, RigError
from rtsid.logs.text.decoration import printable
from rtsid.rig import Rig, Signal

_REPEAT_AFTER = 0.3  # of the board's timeout: on a slow rig, two repeats in a row may still be lost
_ARMING_S = 1.0  # far longer than any link takes there and back
_MANY_LOSSES = 25  # worth a word: a start or a replug causes a few
_DRIVEN = (Role.INPUT, Role.COMMAND)


def _decimal(value: float) -> float:
    """The shortest decimal with the same 32-bit float: the 0.1 that the sketch said, not 0.10000000149."""
    return float(str(np.float32(value)))


def described(greeting: Greeting) -> Signal:
    safe = _decimal(greeting.safe) if greeting.role in _DRIVEN else None
    signal = Signal(
        printable(greeting.name), _decimal(greeting.low), _decimal(greeting.high), safe, printable(greeting.unit)
    )
    if greeting.role in _DRIVEN and not signal.limited:
        raise InputError(f'"{signal.name}" is driven, so it needs finite limits.')
    return signal


class FramedDialect(Dialect):
    times_out = True

    def __init__(self, settings: LinkSettings) -> None:
        super().__init__(settings)
        self._reader = frames.FrameReader()
        self.greetings: dict[int, Greeting] = {}
        self._known: list[Greeting] = []  # the description that the run began with
        self._recognised = False
        self._last: frames.Sample | None = None
        self._heard_s = self._time_s = self._fresh_s = 0.0
        self._gap, self._losses = False, 0
        self._arming: tuple[int, float] | None = None  # the sample that the request names, and when to give up
        self._armed = False
        self._message, self._stamps = b"", 0

    def connected(self, now: float, will_arm: bool) -> None:
        self._reader, self.greetings, self._recognised = frames.FrameReader(), {}, False
        self._fresh_s = now + STALE_S  # a sample that the bridge held since the last run would look like a reset
        self._forget_arming()

    def feed(self, data: bytes, now: float) -> list[Reading]:
        readings = []
        for message in self._reader.feed(data) if data else ():
            if isinstance(message, frames.Sample):
                self.certain = True
                if self._recognised and now >= self._fresh_s and len(message.values) == len(self._known):
                    readings += [] if self._overtaken(message) else [self._reading(message, now)]
            elif isinstance(message, frames.TwinAnswer):
                raise InputError(
                    f"the sketch on {self.settings.port} has RTSID_TWIN defined, so it reads no sensor. "
                    "Play its rig with `rtsid emulate MODEL --board PORT`, or upload it without that line."
                )
            elif isinstance(message, Greeting):
                self.certain = True
                self._greeted(message)
            elif isinstance(message, frames.Foreign) and not self.rig:
                raise InputError(
                    f"{self.settings.port} speaks version {message.version} of the framed protocol, and this rtsid "
                    f"speaks version {frames.VERSION}. Upgrade rtsid."
                )
            elif self._recognised:
                self.counts["damaged frames"] += 1
        return readings

    def unprompted(self, now: float) -> bytes:
        self.speaks_at_s = now + _REPEAT_AFTER * self._timeout_s
        if not (self.settings.datagrams and self._last):
            return self._message
        self._stamps = (self._stamps + 1) % SEQUENCE_WRAP
        return frames.encode(frames.Stamp(self._last.sequence, self._stamps)) + self._message

    def unrecognised(self) -> str:
        if self.certain:
            return f"{self.settings.port} sends frames but does not greet. Is another program keeping it armed?"
        return f"{self.settings.port} sent no frames. Check --baud and --protocol, or try `rtsid probe`."

    def command(self, values: Sequence[float], now: float) -> tuple[bytes, Sequence[float]]:
        if self.disarmed or not self._last:
            return b"", values
        everything = self._resting.copy()
        for place, value in zip(self._places, values, strict=True):
            everything[place] = float(value)
        if self._armed:
            self._message = frames.encode(frames.Command(everything))
        else:
            self._arming = self._arming or (self._last.sequence, now + _ARMING_S + self._period_s)
            self._message = frames.encode(frames.Arm(self._arming[0], everything))
        return self.unprompted(now), values

    def safe_message(self) -> bytes:
        return 3 * frames.encode(frames.Stop())  # noise may take one; if it takes all, the timeout follows

    def stop(self) -> bytes:
        self._forget_arming()
        return self.safe_message()

    def _forget_arming(self) -> None:
        self._armed, self._arming, self.speaks_at_s = False, None, math.inf

    def _disarm(self, why: str) -> None:
        self._forget_arming()
        self.disarmed = True
        self.events.append(why)

    def _greeted(self, greeting: Greeting) -> None:
        if (
            not 0 <= greeting.index < greeting.count <= frames.MOST_SIGNALS
            or min(greeting.period_us, greeting.timeout_us) <= 0
        ):
            return
        if self._recognised and greeting.count == len(self._known) and greeting == self._known[greeting.index]:
            return
        self._recognised = False
        self.greetings[greeting.index] = greeting
        if any(index not in self.greetings for index in range(greeting.count)):
            return
        description = [self.greetings[index] for index in range(greeting.count)]
        if not self._known:
            self._adopt(description)
        elif description != self._known:
            raise RigError(f"the board on {self.settings.port} now describes another rig.")
        self._known, self._recognised, self.greetings, self._gap = description, True, {}, self._last is not None

    def _adopt(self, description: list[Greeting]) -> None:
        settings = self.settings
        settings.refuse_text_options("a framed board")
        try:
            signals = [described(greeting) for greeting in description]
        except InputError as error:
            raise InputError(f"the sketch on {settings.port} describes its signals wrongly: {error}") from error
        role = {signal.name: greeting.role for signal, greeting in zip(signals, description, strict=True)}
        if len(role) < len(signals):
            raise InputError(f"the sketch on {settings.port} gives two signals the same name.")
        self._period_s, self._timeout_s = description[0].period_us / 1e6, description[0].timeout_us / 1e6
        rate_hz = float(f"{1 / self._period_s:.5g}")
        if settings.rate_hz and not math.isclose(settings.rate_hz, rate_hz, rel_tol=1e-3):
            self.events.append(f"the board sets its own rate, {rate_hz:g} Hz, so --rate is not used.")

        measured = [signal for signal in signals if role[signal.name] == Role.OUTPUT]
        self._columns = SignalColumns(settings, list(role), self._period_s)
        derived = self._columns.derived.units
        measured = [s for s in measured if s.name not in derived] + [Signal(n, unit=u) for n, u in derived.items()]
        outputs = settings.choose(measured, "--outputs") or measured
        others = [signal for signal in signals if role[signal.name] != Role.OUTPUT]
        chosen = settings.choose(others, "--inputs") or others
        chosen += [signal for signal in others if role[signal.name] == Role.OBSERVED and signal not in chosen]
        if not outputs:
            raise InputError(f"the sketch on {settings.port} describes no output.")
        inputs = [signal for signal in chosen if role[signal.name] != Role.COMMAND]
        driven = [signal for signal in chosen if signal.limited]
        indirect = any(role[signal.name] == Role.COMMAND for signal in driven)
        rig = Rig(outputs, inputs, rate_hz, driven if indirect else ())

        settable = [signal for signal in signals if role[signal.name] in _DRIVEN]
        self._resting = [signal.safe_value for signal in settable]
        self._places = [[own.name for own in settable].index(signal.name) for signal in driven]
        self._columns.select(rig)
        self.rig = rig

    def _overtaken(self, sample: frames.Sample) -> bool:
        if not (self.settings.datagrams and self._last):
            return False
        behind = (self._last.sequence - sample.sequence) % SEQUENCE_WRAP
        late = behind <= max(REORDERED_S / self._period_s, 1)
        self.counts["samples out of order"] += late
        return late

    def _reading(self, sample: frames.Sample, now: float) -> Reading:
        gap, self._gap = self._advance_clock(sample, now) or self._gap, False
        self._last, self._heard_s = sample, now
        if sample.state == State.ARMED:
            self._armed = self._arming is not None
        elif self._armed or (self._arming and sample.state == State.TIMED_OUT and now > self._arming[1]):
            self._disarm(f"the board had no command for {1000 * self._timeout_s:g} ms, and set its outputs safe.")
        elif self._arming and now > self._arming[1]:
            self._disarm("the board did not arm. Check the wire that carries commands to it.")
        y, u = self._columns.split(sample.values, gap)
        return Reading(y, u, self._time_s, gap, u_before=True)

    def _note_loss(self, samples: int) -> None:
        self.counts["lost samples"] += samples
        self._losses += 1
        if self._losses == _MANY_LOSSES:
            self.events.append(
                "samples keep getting lost. Is the baud rate too low for the rate, does the sketch's loop() block, "
                "or does the cable pick up noise?"
            )

    def _advance_clock(self, sample: frames.Sample, now: float) -> bool:
        """Whether samples were lost."""
        if not self._last:
            return False
        periods = (sample.sequence - self._last.sequence) % SEQUENCE_WRAP
        elapsed_s = (sample.time_us - self._last.time_us) % TIME_WRAP / 1e6
        # Both counters wrap. After a reset they no longer agree with each other, and only our own clock can tell.
        if periods and abs(elapsed_s / self._period_s - periods) < 1:
            self._time_s += elapsed_s
            if periods > 1:
                self._note_loss(periods - 1)
            return periods > 1
        self._time_s += max(now - self._heard_s, self._period_s)
        self.counts["board resets"] += 1
        self._disarm("the board has been reset.")
        return True
