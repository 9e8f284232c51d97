"""The loop: one tick at each absolute deadline."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np

from rtsid.adapters.base import Adapter, Reading
from rtsid.control.hook import Sample
from rtsid.errors import RigError
from rtsid.guard.guard import Guard
from rtsid.logs.recording import Block
from rtsid.runtime.actuator import Actuator
from rtsid.runtime.clock import Clock
from rtsid.runtime.estimators import Estimators
from rtsid.runtime.hooks import Hooks
from rtsid.runtime.journal import Journal
from rtsid.runtime.pairing import Pairing
from rtsid.runtime.sensors import OutOfRange, Sensors
from rtsid.runtime.snapshots import Snapshots
from rtsid.runtime.stopping import Signals
from rtsid.runtime.timing import ADOPT, COMPUTE, CONTROL, LATENCY, LATENESS, READ, RECORD, WRITE, Timing
from rtsid.runtime.watchdog import Watchdog

FIRST_SAMPLE_S = 10.0
_POLL_S = 0.001
_PUBLISH_EVERY_S = 0.1
_RETURN_S, _RECONNECT_S = 5.0, 30.0  # how long a silent rig, and an unplugged one, may take to come back
_LEARNED_PER_S = 5000  # at some tens of microseconds each, a backlog takes about a quarter of every period


class Loop:
    def __init__(
        self, adapter: Adapter, hooks: Hooks, estimators: Estimators, snapshots: Snapshots, journal: Journal,
        timing: Timing, clock: Clock, signals: Signals, guard: Guard,
    ) -> None:  # fmt: skip
        self._adapter, self._hooks, self._estimators, self._snapshots = adapter, hooks, estimators, snapshots
        self._journal, self._timing, self._clock, self._signals = journal, timing, clock, signals
        self._guard, self._period_s = guard, adapter.rig.dt
        self._sensors = Sensors(adapter.rig)
        self._learned_per_tick = round(_LEARNED_PER_S * min(self._period_s, 0.2))
        self._publish_at_s = 0.0
        self._reported: Sequence[float | None] | None = None
        self._changes = 0
        self.silent = False
        self._return_s = _RETURN_S
        self.watchdog = Watchdog(adapter.rig, clock)
        self.actuator = Actuator(adapter, self.watchdog)
        self.pairing = Pairing(adapter.rig)
        self.listeners: list[Callable[[Block], None]] = []
        self.take_orders: Callable[[bool], None] | None = None
        """Called before the controller in each tick, with whether the run is armed."""
        self._untold: deque[tuple[Callable[[Block], None], Block]] = deque()
        self._y: Sequence[float] = ()
        self.compared: tuple[Sequence[float], Sequence[float]] = ((), ())
        """A recent measurement, and what the identifier had predicted for it."""
        self.ticks = self.missed = 0
        self._aborted = False
        self.fault: str | None = None

    def run(self, seconds: float | None, arm: bool, core: AbstractContextManager[None]) -> None:
        """`core` is held between ticks."""
        readings: Sequence[Reading] | None = self._first_readings()
        if arm:
            self.actuator.arm()
        slots = float("inf") if seconds is None else max(1.0, float(np.round(seconds / self._period_s)))
        origin, slot, lateness_s, missed = self._clock.now(), 0, 0.0, 0
        while slot < slots and not self._aborted:
            self.watchdog.begin_tick()
            self._tick(slot * self._period_s, lateness_s, missed, readings)
            self._require_punctuality()
            self.watchdog.begin_wait()
            slot, readings = slot + 1, None
            deadline = origin + slot * self._period_s
            with core:
                due = self._signals.call(self._wait, deadline)
            origin += due - deadline
            lateness_s = max(0.0, self._clock.now() - due)
            # Rounding keeps the next tick at least half a period away: a burst of late ticks is worse than none.
            missed = int(min(round(lateness_s / self._period_s), slots - slot))
            self.missed += missed
            slot += missed
            self.watchdog.count_tick(missed)
            self._require_punctuality()
        if self.silent:
            raise RigError(self._sensors.silence(self._sensors.patience_s))

    def finish(self) -> None:
        """Learn what is still queued. The outputs are safe by now."""
        self.pairing.flush()
        self._take_events()
        while self._untold:
            with contextlib.suppress(Exception):  # one listener's failure must not cost the recorder its block
                self._tell_listeners(1)
        with contextlib.suppress(RigError):  # a plant whose equations fail has ended the run already
            self._learn(len(self.pairing.queue))

    def stop_safe(self, fault: str) -> None:
        """The first fault is the run's."""
        if self.fault is None:
            self.fault = fault
            self._journal.say(fault)
        self.actuator.make_safe()  # last, since it may hang

    def abort(self, fault: str) -> None:
        """Called from the watchdog's thread."""
        if self.actuator.armed:
            self._aborted = True
            self.stop_safe(fault)

    def _require_punctuality(self) -> None:
        """A rig that is only watched loses nothing but samples."""
        if self.actuator.armed and (fault := self.watchdog.fault()):
            raise RigError(fault)

    def _tick(self, time_s: float, lateness_s: float, missed: int, readings: Sequence[Reading] | None) -> None:
        timing, actuator = self._timing, self.actuator
        timing.start()
        self._journal.time_s = time_s
        if readings is None:
            readings = self._adapter.read()
        if missed and len(readings) == 1 and readings[0].time_s is None:
            self.pairing.gap()  # a sensor that is polled took no samples meanwhile
        before = actuator.acting
        try:
            fresh = self._check(readings, time_s)
            timing.lap(READ)
            if actuator.armed:
                if missed or not fresh:
                    self._guard.skip(before, missed + (not fresh))
                if fresh:
                    self._guard.observe(self._y, before, readings[-1].u)
            if self.take_orders:
                self.take_orders(actuator.armed)
            command = self._guard.ease(self._control(time_s, fresh))
            timing.lap(CONTROL)
            self._require_punctuality()
            actuator.send(command)
        except BaseException:
            actuator.make_safe()
            raise
        finally:
            timing.lap(WRITE)
            timing.charge(LATENCY, 1e6 * self._adapter.age_s + timing.since_start())
            self.ticks += 1
            self.pairing.add(readings, time_s, before, actuator.acting)
        self._learn(self._learned_per_tick)
        self._record(time_s, missed, 1e6 * lateness_s)
        timing.lap(RECORD)
        timing.charge(COMPUTE, timing.since_start())
        self._snapshots.deliver()
        timing.lap(ADOPT)
        timing.charge(LATENESS, 1e6 * lateness_s)
        timing.finish()

    def _wait(self, deadline: float) -> float:
        """Returns when the tick was due: a rig with its own clock may move that a little."""
        if self._adapter.paced:
            return self._adapter.wait(deadline)
        self._clock.sleep_until(deadline)
        return deadline

    def _first_readings(self) -> Sequence[Reading]:
        patience_s = max(FIRST_SAMPLE_S, self._sensors.patience_s)
        give_up = self._clock.now() + patience_s
        while True:
            readings = self._signals.call(self._adapter.read)
            if self._sensors.newest(readings, 0.0) is not None:
                return readings
            if self._clock.now() >= give_up:
                raise RigError(self._sensors.silence(patience_s))
            self._signals.call(self._clock.sleep_until, self._clock.now() + _POLL_S)

    def _check(self, readings: Sequence[Reading], time_s: float) -> bool:
        """Whether there is a new measurement."""
        if self._adapter.disarmed and self.actuator.armed:
            self._take_events()
            self.stop_safe("the rig stopped taking commands, and stays disarmed.")
        try:
            newest = self._sensors.newest(readings, time_s)
        except OutOfRange as error:
            raise RigError(f"{error}{self._guard.blame(error.place, error.value)}") from None
        if newest is None:
            self._bear_silence(time_s - self._sensors.heard_s)
            return False
        if self.silent:
            self.silent = False
            self.pairing.gap()
            self._journal.say("the readings are back.")
        self._y, self._reported = newest, readings[-1].u
        return True

    def _bear_silence(self, seconds: float) -> None:
        patience_s = self._sensors.patience_s
        if seconds < patience_s - 1e-9:
            return
        cause = self._sensors.silence(patience_s)
        if not self.silent:
            self.silent, self._return_s = True, _RETURN_S
            if self.actuator.armed:
                self.stop_safe(cause)
            else:
                self._journal.say(cause)
        if self._adapter.reconnecting:
            self._return_s = _RECONNECT_S
        if seconds >= patience_s + self._return_s:
            raise RigError(cause)

    def _control(self, time_s: float, fresh: bool) -> list[float]:
        if self._hooks.step is None or self.fault:
            return self.actuator.safe_values
        u = self.pairing.inputs(self._reported, self.actuator.acting)
        sample = Sample(time_s, np.array(self._y, float), self._estimators.parameters, self._changes, fresh, u)
        return self.actuator.clamp(self._hooks.step(sample))

    def _learn(self, most: int) -> None:
        queue = self.pairing.queue
        for _ in range(min(most, len(queue))):
            time_s, gap, y, u = queue.popleft()
            self._journal.add_sample(time_s, gap, y, u)
            if not queue and self._journal.time_s >= self._publish_at_s:
                self.compared = y, self._estimators.identifier.prediction.tolist()
            self._timing.lap(RECORD)
            self._estimators.observe(gap, y, u)
        if self._estimators.identifier.changes != self._changes:
            self._changes = self._estimators.identifier.changes
            steps = self._estimators.identifier.gain_steps.items()
            said = [f"the gain from {name} seems to have changed by about {gain - 1:+.0%}." for name, gain in steps]
            self._journal.say(" ".join(said) or "the rig has changed.")

    def _record(self, time_s: float, missed: int, lateness_us: float) -> None:
        command = self.actuator.acting if self.actuator.armed else None
        timing = (time_s, missed, lateness_us, self._timing.since_start())
        self._journal.add_tick(timing, command, self._estimators.parameters.values())
        if not self.fault:
            self._snapshots.ask_for_design()
        if time_s >= self._publish_at_s:
            self._publish_at_s = time_s + _PUBLISH_EVERY_S - 1e-9
            self._tell_listeners(len(self._untold))
            self._take_events()
            block = self._journal.seal(self.pairing.dt)
            self._untold.extend((listener, block) for listener in self.listeners)
            self._snapshots.send(block, time_s)
            if self._period_s < _PUBLISH_EVERY_S / 2:
                return
        # Waking a process is the dearest thing in a tick, so a fast loop wakes one a tick.
        self._tell_listeners(1 if self._period_s < _PUBLISH_EVERY_S / 2 else len(self._untold))

    def _tell_listeners(self, most: int) -> None:
        while self._untold and (most := most - 1) >= 0:
            listener, block = self._untold.popleft()
            listener(block)

    def _take_events(self) -> None:
        while self._adapter.events:
            self._journal.say(self._adapter.events.pop(0))
