"""Where a model rests at a set-point, and its linear equations there, as a board with its own period sees them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy import interpolate, linalg, optimize

from rtsid.arrays import Floats
from rtsid.control.linear import delay_feedthrough, transfer_at
from rtsid.errors import InputError
from rtsid.lti import ALTERNATING_ANGLE, Linear, rate_beyond_poles

if TYPE_CHECKING:
    from rtsid.model.model import Model

_DRIFT_UNIT = 0.1  # of an output's usual step: the unit of the tolerances with which an equilibrium is sought
_OTHER_STARTS = 0.3, 0.7  # of the limits, beside the operating point: a deadband has no slope to follow
_MOST_EVALUATIONS = 30

_NO_DEADBAND = (0.0, 0.0)
_STEPS_IN_A_RANGE = 10  # the slopes are taken one such step of the input apart

_LASTING = 0.5  # a mode outlasts the model's horizon if it changes by less than this many e-folds in it
_IDLE = 0.3  # of the response of all other modes: one that adds less is dropped

# Resampling does not move a smaller pole, which dies at once, or one that alternates. Those go into the numerator.
_LEAST_RADIUS = 0.05
_SPARE_SAMPLES = 8  # of the step response that the numerator spans, beyond the system's order
_SLOW = 1e-4  # the least distance from z = 1 at which the gains are matched


def equilibrium(model: Model, targets: dict[int, float], driven: list[int], limits: Floats) -> tuple[Floats, Floats]:
    """The outputs and inputs that come nearest to resting at `targets`, by bounded least squares.

    `limits` has a row of low and high for each `driven` input. Other outputs keep to the range that the model saw.
    """
    y, u = model.operating_point
    y[list(targets)] = list(targets.values())
    free = [j for j in range(len(y)) if j not in targets]
    seen = np.array([model.ranges[model.outputs[j]] for j in free]).reshape(-1, 2)
    low, high = np.vstack([limits, seen + np.array([-1e-9, 1e-9])]).T

    def drift(shares: Floats) -> Floats:
        u[driven], y[free] = np.split(low + shares * (high - low), [len(driven)])
        return model.drift(y, u) / (_DRIFT_UNIT * model.usual_drift)

    usual = np.clip((np.append(u[driven], y[free]) - low) / (high - low), 0.01, 0.99)  # strictly inside the bounds
    fits = [
        optimize.least_squares(drift, start, bounds=(0, 1), gtol=1e-14, max_nfev=_MOST_EVALUATIONS)
        for start in (usual, *(np.full(len(low), share) for share in _OTHER_STARTS))
    ]
    drift(min(fits, key=lambda fit: round(fit.cost, 8)).x)  # sets y and u
    return y, u


def linearized(model: Model, y: Floats, u: Floats, column: int) -> Linear:
    """From one input to all outputs: the mean of the slopes to either side of `u`, outside any deadband."""
    name = model.inputs[column]
    (least, most), (low, high) = model.ranges[name], model.deadband.get(name, _NO_DEADBAND)
    step, sides = (most - least) / _STEPS_IN_A_RANGE, []
    for side in (-1, 1):
        at = u.copy()
        at[column] = np.clip(u[column] + side * step / 2, least, most)
        if low < high and low - step < at[column] < high + step:
            below = least < low - step / 2 and (at[column] < (low + high) / 2 or most < high + step / 2)
            at[column] = low - step if below else high + step
        sides.append(model.linearize(y, at))
    one, other = sides
    matrices = (one.A + other.A) / 2, (one.B + other.B)[:, [column]] / 2, one.C, one.D[:, [column]]
    if not all(np.isfinite(matrix).all() for matrix in matrices):
        raise InputError("the model is not finite at the set-point.")
    return _without_idle_modes(delay_feedthrough(Linear(*matrices, model.dt)), model.horizon)


def resampled(system: Linear, ratio: float) -> Linear:
    """A single-input, single-output system, sampled every `ratio` of its present samples, in observer form.

    The poles are moved exactly, and the zeros are those that give the same step response at the new instants.
    """
    poles = system.poles()
    lasting = poles[(abs(poles) > _LEAST_RADIUS) & (abs(np.angle(poles)) < ALTERNATING_ANGLE)]
    denominator = np.atleast_1d(np.poly(lasting**ratio).real)
    taps = math.ceil((len(system.A) + _SPARE_SAMPLES) / ratio) + len(denominator)
    steps = system.step_response(math.ceil(taps * ratio) + 2)[:, 0, 0]
    pulses = np.diff(interpolate.PchipInterpolator(np.arange(len(steps)), steps)(ratio * np.arange(taps + 1)))
    numerator = np.convolve(denominator, pulses)[:taps]
    # What interpolation and dropped poles leave over must not change the response's slow part.
    slow = 1 + rate_beyond_poles(abs(poles).max(), _SLOW)
    backward = slow ** (-ratio * np.arange(taps + 1))
    wanted = transfer_at(system, np.array([slow + 0j]))[0, 0, 0].real * (denominator @ backward[: len(denominator)])
    numerator *= wanted / (numerator @ backward[1:])
    A = np.eye(taps, k=1)
    A[: len(denominator) - 1, 0] = -denominator[1:]
    return Linear(A, numerator[:, None], np.eye(1, taps), system.D, ratio * system.dt)


def _without_idle_modes(system: Linear, horizon: int) -> Linear:
    """Drops modes that outlast `horizon` samples if the inputs add little to them within it: hum, and a creeping drift.

    A fit cannot tell even whether they grow or decay, and no controller can move them.
    """
    near = _LASTING / horizon
    for pole in system.poles():
        if pole.imag >= 0 and abs(abs(pole) - 1) < near:
            system = _without_modes_at(system, pole / abs(pole) if abs(pole - 1) > near else 1, horizon)
    return system


def _without_modes_at(system: Linear, point: complex, horizon: int) -> Linear:
    """Splits off the modes at this point of the unit circle, by an ordered Schur form, and drops them if idle."""
    near = _LASTING / horizon
    triangle, basis, n = linalg.schur(system.A, sort=lambda re, im: abs(complex(re, abs(im)) - point) > near)
    if n in (0, len(triangle)):
        return system
    coupling = linalg.solve_sylvester(triangle[:n, :n], -triangle[n:, n:], triangle[:n, n:])
    B = basis.T @ system.B
    rest = system._replace(A=triangle[:n, :n], B=B[:n] + coupling @ B[n:], C=system.C @ basis[:, :n])
    whole, part = (transfer_at(each, np.array([point, 1]) * (1 + 1 / horizon) + 0j) for each in (system, rest))
    return rest if (abs(whole - part)[0].max(axis=1) < _IDLE * abs(part).max(axis=(0, 2))).all() else system
