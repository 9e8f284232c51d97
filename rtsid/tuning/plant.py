"""One loop of a model as a board sees it: its frequency response, and those of the rivals that the data allows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Complexes, Flags, Floats
from rtsid.control.linear import transfer_at
from rtsid.control.margins import Margins, margins_of
from rtsid.errors import InputError
from rtsid.lti import Linear, rate_beyond_poles
from rtsid.model.departures import jackknife_models
from rtsid.model.model import Model
from rtsid.model.response import JACKKNIFE_SHRINK
from rtsid.tuning.linearize import equilibrium, linearized, resampled

SAME_PERIOD = 0.005  # a board's period within this share of the model's is taken to be the same
_MOST_TAPS = 1200  # of a model that is resampled to a shorter period
_FEWEST_PERIODS = 10  # of a longer one, that the log must span
_QUIETEST = 1e-5  # of an output's usual motion: the noise that a log without any is given
_BESIDE_A_DEADBAND = 0.005  # of the input's range: an equilibrium this near to a deadband counts as in it
_AT_REST = 0.02  # of a usual sample's motion: a smaller drift is an equilibrium
_TWO_ERRORS = 3.0  # takes the furthest of the jackknife models about two standard errors out
# The furthest that a rival lies from the response, in logarithms: a factor of 3.3, or 69 degrees. Beyond, the first
# order says only that the response is unknown.
_FURTHEST = 1.2
# In e-folds over the length of the log, since the model of an integrator often has a pole just outside the circle.
_UNSTABLE_GROWTH = 10.0

_LOWEST_FREQUENCY, _FREQUENCIES = 1e-6, 360
_SHARP_DAMPING = 0.1  # a resonance with a lower damping ratio gets further frequencies,
_AROUND_A_POLE = np.tan(np.linspace(-1.45, 1.45, 16))  # at these many half-widths from it: evenly spaced in phase
_PHASE_TOLERANCE = 0.75 * math.pi  # in Nyquist's criterion. Each unstable pole of the loop shifts the phase by π
_AT_THE_ORIGIN = 1e-3  # a pole this small is a delay


class FrequencyResponse(NamedTuple):
    """A rig's response at the frequencies of its `SisoPlant`, with the sign that makes its gain positive."""

    values: Complexes
    phase_change: float
    """By how much the phase of its denominator changes over the frequencies."""

    def is_stable(self, feedback: Complexes, integrating: bool = True) -> Flags:
        """Nyquist's criterion, for each row of `feedback`: the characteristic polynomial must not wind around 0."""
        difference = 1 + feedback * self.values
        above = difference.imag >= 0
        rows, at = np.nonzero(above[:, 1:] != above[:, :-1])
        before, after = difference[rows, at], difference[rows, at + 1]
        behind = (before.real * after.imag - after.real * before.imag) * (after.imag - before.imag) < 0
        windings = np.bincount(rows, behind * np.where(above[rows, at], 1, -1), len(difference))
        phase_change = np.angle(difference[:, -1]) - np.angle(difference[:, 0]) + 2 * math.pi * windings
        return abs(phase_change + self.phase_change - integrating * math.pi / 2) < _PHASE_TOLERANCE


class SisoPlant:
    """The loop from input `column` to output `row`, with other inputs held. Frequencies are in radians a period."""

    def __init__(
        self, model: Model, row: int, column: int, period_s: float, setpoint: float, limits: tuple[float, float]
    ) -> None:
        self.model, self.row, self.column, self.period_s = model, row, column, period_s
        self.setpoint, self.limits = setpoint, limits
        output, self._ratio = model.outputs[row], period_s / model.dt
        states = max(member.state_space.n_states for member in (model.member, *model.rivals))
        too_short = self._ratio < 1 and states > _MOST_TAPS * self._ratio
        if too_short or self._ratio > max(model.evidence.fitted / _FEWEST_PERIODS, 2):
            raise InputError(
                f"the model, sampled every {model.dt:.4g} s, says too little of a loop run every {period_s:g} s. "
                "--sample-time is in seconds."
            )
        self.noise = max(model.noise[output], model.errors[output].trivial.value * _QUIETEST)
        self.point = self.rest_at(setpoint)
        own = self._linearized(model)
        poles = own.poles()
        radius = float(abs(poles).max())
        self.growth = radius - 1
        self.unstable = self.growth * model.evidence.fitted / self._ratio > _UNSTABLE_GROWTH
        self.frequencies = _frequencies(poles)
        beyond = 1 + rate_beyond_poles(radius, self._ratio / max(model.evidence.fitted, 1))
        push = transfer_at(own, np.array([beyond + 0j])).real.item()
        if not push:
            raise InputError(f'in the model, "{model.inputs[column]}" does not move "{output}".')
        self.sign = math.copysign(1, push)
        self.nominal = self._response(own)
        # A log's row may show the input that acted before it, which hides a sample of the delay.
        one_sample = np.exp(-1j * self.frequencies / self._ratio)
        self.delayed = self.nominal._replace(values=self.nominal.values * one_sample)
        self.rivals = [self._response(self._linearized(model.with_member(rival))) for rival in model.rivals]
        self.rivals += self._jackknifed() if model.evidence.held_out else []

    def rest_at(self, level: float) -> tuple[Floats, Floats]:
        """All outputs and inputs at the equilibrium nearest this level. An input in a deadband is switched off."""
        y, u = equilibrium(self.model, {self.row: level}, [self.column], np.array([self.limits]))
        low, high = self.model.deadband.get(self.model.inputs[self.column], (math.inf, -math.inf))
        slack = _BESIDE_A_DEADBAND * np.ptp(self.limits)
        if low - slack <= u[self.column] <= high + slack:
            u[self.column] = np.clip(np.clip(0, low, high), *self.limits)
        return y, u

    def can_rest_at(self, level: float) -> bool:
        return bool((abs(self.model.drift(*self.rest_at(level))) < _AT_REST * self.model.usual_drift).all())

    def margins(self, feedback: Complexes) -> Margins:
        return margins_of(feedback * self.nominal.values, self.frequencies, self.period_s)

    def _jackknifed(self) -> list[FrequencyResponse]:
        """The response moved either way along each jackknife model, in logarithms: those hold to first order."""
        nominal, near = self.nominal, map(self._linearized, jackknife_models(self.model))
        moves = np.log(np.array([self._response(system).values for system in near]) / nominal.values)
        moves = np.nan_to_num(_TWO_ERRORS / JACKKNIFE_SHRINK * (moves - moves.mean(axis=0)))
        moves /= np.maximum(abs(moves) / _FURTHEST, 1)
        return [nominal._replace(values=nominal.values * np.exp(move)) for move in (*moves, *-moves)]

    def _linearized(self, model: Model) -> Linear:
        system = linearized(model, *self.point, self.column)
        system = system._replace(C=system.C[[self.row]], D=system.D[[self.row]])
        return resampled(system, self._ratio) if abs(self._ratio - 1) > SAME_PERIOD else system

    def _response(self, system: Linear) -> FrequencyResponse:
        points, poles = np.exp(1j * self.frequencies), system.poles()
        phases = np.unwrap(np.angle(1 - poles[abs(poles) > _AT_THE_ORIGIN, None] / points)).sum(axis=0)
        return FrequencyResponse(self.sign * transfer_at(system, points)[:, 0, 0], float(phases[-1] - phases[0]))


def _frequencies(poles: Complexes) -> Floats:
    """Frequencies spaced evenly on a logarithmic scale, and closely around each sharp resonance."""
    sharp = poles[(abs(1 - abs(poles)) < _SHARP_DAMPING * np.angle(poles)) & (poles.imag > 0)]
    around = np.angle(sharp)[:, None] + (abs(1 - abs(sharp)) + 1e-9)[:, None] * _AROUND_A_POLE
    even = np.geomspace(_LOWEST_FREQUENCY, math.pi, _FREQUENCIES)
    return np.unique(np.append(even, around.clip(_LOWEST_FREQUENCY, math.pi)))
