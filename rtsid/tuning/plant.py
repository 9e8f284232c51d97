"""One loop of a model as a board sees it: its frequency response, and each other that the data allows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rtsid.control.design import equilibrium, linearized, usual_steps
from rtsid.control.law import Margins
from rtsid.control.linear import System, margins_of
from rtsid.errors import InputError
from rtsid.lti import Complexes, Floats
from rtsid.model.departures import jackknife_models
from rtsid.model.member import Flags
from rtsid.model.model import Model
from rtsid.model.response import JACKKNIFE_SHRINK

_MOST_TAPS = 1200
_QUIETEST = 1e-5  # of an output's usual motion: the noise that a log without any is given
_BESIDE_A_DEADBAND = 0.005  # of the input's range
_AT_REST = 0.02  # of a usual sample's motion
_TO_THE_EDGE = 3.0  # takes the furthest of a jackknife's replicas about two standard errors out
_FURTHEST = 1.2  # a factor of 3.3, or 69 degrees. Beyond, the first order says only that the response is unknown.
_FALLS = 10.0  # e-folds in the length of the log. The model of an integrator often has a pole just outside the circle.


class Response(NamedTuple):
    """With the sign by which the rig follows its input."""

    values: Complexes
    turn: float
    """By how much the phase of its denominator changes over the frequencies."""

    def is_stable(self, feedback: Complexes, integrating: bool = True) -> Flags:
        """Nyquist's criterion, for each row: the closed loop's characteristic polynomial must not wind around 0."""
        difference = 1 + feedback * self.values
        above = difference.imag >= 0
        rows, at = np.nonzero(above[:, 1:] != above[:, :-1])
        before, after = difference[rows, at], difference[rows, at + 1]
        behind = (before.real * after.imag - after.real * before.imag) * (after.imag - before.imag) < 0
        windings = np.bincount(rows, behind * np.where(above[rows, at], 1, -1), len(difference))
        turn = np.angle(difference[:, -1]) - np.angle(difference[:, 0]) + 2 * math.pi * windings
        return abs(turn + self.turn - integrating * math.pi / 2) < 0.75 * math.pi


class Plant:
    """Any other inputs are held still. Frequencies are in radians a period."""

    def __init__(
        self, model: Model, row: int, column: int, period_s: float, setpoint: float, limits: tuple[float, float]
    ) -> None:
        self.model, self.row, self.column, self.period_s = model, row, column, period_s
        self.setpoint, self.limits = setpoint, limits
        output, self._ratio = model.outputs[row], period_s / model.dt
        states = max(member.state_space.n_states for member in (model.member, *model.rivals))
        if (self._ratio < 1 and states > _MOST_TAPS * self._ratio) or self._ratio > max(model.evidence.fitted / 10, 2):
            raise InputError(
                f"the model, sampled every {model.dt:.4g} s, says too little of a loop run every {period_s:g} s. "
                "--sample-time is in seconds."
            )
        self.noise = max(model.noise[output], model.errors[output].trivial.value * _QUIETEST)
        self.point = self.rest_at(setpoint)
        own = self._system(model)
        poles = np.linalg.eigvals(own.A).astype(complex)
        self.growth = float(abs(poles).max()) - 1
        self.falls = self.growth * model.evidence.fitted / self._ratio > _FALLS
        self.frequencies = _frequencies(poles)
        # Just right of every pole, the transfer function has the sign in which the input pushes in the end.
        beyond = 1 + max(2 * self.growth, self._ratio / max(model.evidence.fitted, 1))
        push = own.at(np.array([beyond + 0j])).real.item()
        if not push:
            raise InputError(f'in the model, "{model.inputs[column]}" does not move "{output}".')
        self.sign = math.copysign(1, push)
        self.nominal = self._response(own)
        # A row may show the input that acted before it, which hides a sample of the delay.
        self.late = self.nominal._replace(values=self.nominal.values * np.exp(-1j * self.frequencies / self._ratio))
        self.rivals = [self._response(self._system(model.with_member(rival))) for rival in model.rivals]
        self.rivals += self._jackknifed() if model.evidence.held_out else []

    def rest_at(self, level: float) -> tuple[Floats, Floats]:
        """All the outputs and inputs. Within a deadband any input would do, and then it is off."""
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

    def _jackknifed(self) -> list[Response]:
        """The response moved either way along each replica, in logarithms: a replica holds only to first order."""
        nominal, near = self.nominal, map(self._system, jackknife_models(self.model))
        moves = np.log(np.array([self._response(system).values for system in near]) / nominal.values)
        moves = np.nan_to_num(_TO_THE_EDGE / JACKKNIFE_SHRINK * (moves - moves.mean(axis=0)))
        moves /= np.maximum(abs(moves) / _FURTHEST, 1)
        return [nominal._replace(values=nominal.values * np.exp(move)) for move in (*moves, *-moves)]

    def _system(self, model: Model) -> System:
        system = linearized(model, *self.point, [self.column], usual_steps(model, [self.column]))
        system = system._replace(C=system.C[[self.row]], D=system.D[[self.row]])
        return system.resampled(self._ratio) if abs(self._ratio - 1) > 0.005 else system

    def _response(self, system: System) -> Response:
        points, poles = np.exp(1j * self.frequencies), np.linalg.eigvals(system.A)
        phases = np.unwrap(np.angle(1 - poles[abs(poles) > 1e-3, None] / points)).sum(axis=0)
        return Response(self.sign * system.at(points)[:, 0, 0], float(phases[-1] - phases[0]))


def _frequencies(poles: Complexes) -> Floats:
    """Evenly on a logarithmic scale, and closely around each sharp resonance."""
    sharp = poles[(abs(1 - abs(poles)) < 0.1 * np.angle(poles)) & (poles.imag > 0)]
    around = np.angle(sharp)[:, None] + (abs(1 - abs(sharp)) + 1e-9)[:, None] * np.tan(np.linspace(-1.45, 1.45, 16))
    return np.unique(np.append(np.geomspace(1e-6, math.pi, 360), around.clip(1e-6, math.pi)))
