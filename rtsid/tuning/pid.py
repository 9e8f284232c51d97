"""The arithmetic of a board's PID, in frequency and in time, for many sets of gains at once."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from rtsid.arrays import Complexes, Floats


class Filter(Enum):
    """What a PID's filter acts on."""

    READING = auto()
    """The library has none, so a low-pass goes before it."""
    DERIVATIVE = auto()
    """A low-pass on the derivative."""
    AVERAGE = auto()
    """A moving average of the derivative."""


class AntiWindup(Enum):
    """How a PID keeps its integral in bounds. All of them clamp it to the input's limits."""

    CLAMP = auto()
    SHARED = auto()
    """A proportional term on the measurement is part of the integral, and is clamped with it."""
    FREEZE = auto()
    """Conditional integration: the integral also stands still while the input is at a limit."""


class PidForm(NamedTuple):
    """How one board's PID differs from another's."""

    filter: Filter = Filter.READING
    anti_windup: AntiWindup = AntiWindup.CLAMP
    derivative_on_error: bool = False
    working_range: float = np.inf
    """Further than this from the set-point, the input is at a limit and the PID is reset."""


class Gains(NamedTuple):
    """Per second, in the units of the model's signals, and none negative. Each is a number, or an array of them."""

    kp: Any
    ki: Any
    kd: Any
    on_measurement: Any = False
    """Kp acts on the measurement, and not on the error."""
    filter_s: Any = 0.0
    """The filter's time: a low-pass gives each new value a weight of the period over this; an average spans it."""

    def take(self, which: Any) -> Gains:
        return Gains(*(field[which] for field in np.broadcast_arrays(*self)))

    def times(self, factor: Any) -> Gains:
        return self._replace(kp=self.kp * factor, ki=self.ki * factor, kd=self.kd * factor)


class Pid(NamedTuple):
    form: PidForm
    period_s: float

    def feedback(self, gains: Gains, frequencies: Floats) -> Complexes:
        """The response from minus the reading to the input: (sets of gains, frequencies), in radians a period."""
        kp, ki, kd, _, filter_s = (np.atleast_1d(field)[:, None] for field in gains)
        change, periods = 1 - np.exp(-1j * frequencies), np.maximum(filter_s / self.period_s, 1)
        if self.form.filter is Filter.AVERAGE:
            smoothing = (1 - np.exp(-1j * frequencies * periods.round())) / (periods.round() * change)
        else:
            smoothing = 1 / (1 + (periods - 1) * change)
        pi, derivative = kp + ki * self.period_s / change, kd / self.period_s * change
        return smoothing * (pi + derivative) if self.form.filter is Filter.READING else pi + smoothing * derivative

    def from_setpoint(self, gains: Gains, frequencies: Floats) -> Complexes:
        """The same from the set-point, which a PID with two degrees of freedom treats differently."""
        kp, ki, kd, on_measurement, _ = (np.atleast_1d(field)[:, None] for field in gains)
        change = 1 - np.exp(-1j * frequencies)
        kick = kd / self.period_s * change if self.form.derivative_on_error else 0
        return np.where(on_measurement, 0, kp) + ki * self.period_s / change + kick


class RunningPid:
    """One PID for each set of gains. It starts bumplessly: at rest at `reading`, with `command` in its integral."""

    def __init__(
        self, pid: Pid, gains: Gains, sign: float, limits: tuple[float, float], reading: float, command: float
    ) -> None:
        self._form, self._limits, self._sign = pid.form, limits, sign
        self._kp, self._ki, self._kd = sign * gains.kp, sign * gains.ki * pid.period_s, sign * gains.kd / pid.period_s
        self._on_measurement = gains.on_measurement
        self._filter_periods = np.maximum(gains.filter_s / pid.period_s, 1)
        self._first = self._setpoint = reading
        self._reading, self._integral = np.full(len(gains.kp), reading), np.full(len(gains.kp), command)
        self._slope = np.zeros(len(gains.kp))
        averages = pid.form.filter is Filter.AVERAGE
        self._windows = self._filter_periods.round().astype(int) if averages else np.ones(1, int)
        self._past = np.tile(self._reading, (self._windows.max(), 1))  # the newest last

    def step(self, setpoint: float, reading: Floats) -> Floats:
        """One period: from each loop's reading, its command."""
        form, (low, high) = self._form, self._limits
        if form.filter is Filter.READING:
            reading = self._reading + (reading - self._reading) / self._filter_periods
        error, change = setpoint - reading, reading - self._reading
        self._slope = self._derivative(reading, change) - form.derivative_on_error * (setpoint - self._setpoint)
        self._reading, self._setpoint = reading, setpoint
        integral, proportional = self._integral + self._ki * error, np.where(self._on_measurement, 0, error)
        if form.anti_windup is AntiWindup.SHARED:
            integral -= self._kp * change * self._on_measurement
        else:
            proportional -= (reading - self._first) * self._on_measurement
        integral = integral.clip(low, high)
        wanted = self._kp * proportional + integral - self._kd * self._slope
        command = wanted.clip(low, high)
        if form.anti_windup is AntiWindup.FREEZE:
            integral = np.where(command == wanted, integral, self._integral)
        self._integral = integral
        if (far := abs(error) > form.working_range).any():
            command[far] = np.where(self._sign * error > 0, high, low)[far]
            self._integral[far], self._slope[far] = low, 0
        return command

    def _derivative(self, reading: Floats, change: Floats) -> Floats:
        if self._form.filter is Filter.DERIVATIVE:
            return self._slope + (change - self._slope) / self._filter_periods
        if self._form.filter is Filter.READING:
            return change
        oldest = self._past[-self._windows, np.arange(len(reading))]
        self._past = np.vstack([self._past[1:], reading])
        return (reading - oldest) / self._windows
