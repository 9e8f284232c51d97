"""From a model to a checked design. This runs off the tick."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import optimize

from rtsid.control.brief import Brief
from rtsid.control.law import Design, Matrix, Tone
from rtsid.control.linear import Bounds, Loop, Problem, System
from rtsid.control.lqr import best_lqr
from rtsid.control.pid import best_pid
from rtsid.errors import InputError
from rtsid.rig import Signal

if TYPE_CHECKING:
    from rtsid.model.model import Model

SAME_RATE = 0.15
_WORTH_AN_OBSERVER = 0.75
_DEADBAND_SKIPPED = 0.9  # skipping more than there is would make the loop chatter
_TONE_OVER_NOISE = 1.5
_NO_DEADBAND = (0.0, 0.0)
_RESTING = 0.1  # of a usual step: the unit of a drift, and so of the tolerances with which rest is sought


def design_from(model: Model, brief: Brief) -> Design | str:
    if not model.trust.ok:
        return " ".join(model.trust.reasons)
    inputs = [name.casefold() for name in model.inputs]
    driven = [inputs.index(signal.name.casefold()) for signal in brief.rig.driven]
    limits = np.array([(signal.low, signal.high) for signal in brief.rig.driven])
    if brief.around:
        y, u = np.array(brief.levels), model.operating_point[1]
        y[list(brief.targets)] = list(brief.targets.values())
        u[driven], steps = np.transpose(brief.around)
    else:
        y, u = equilibrium(model, brief.targets, driven, limits)
        steps = usual_steps(model, driven)
    plant = linearized(model, y, u, driven, steps)
    if abs(brief.dt / model.dt - 1) > SAME_RATE:
        if plant.D.size > 1:
            return f"The model is for {1 / model.dt:.4g} Hz, and the loop runs at {1 / brief.dt:.4g} Hz. Check --rate."
        plant = plant.resampled(brief.dt / model.dt)
    elif brief.excitation:
        plant = plant.delayed(_link_delay(model, *brief.excited(), driven))
    problem = Problem(plant, list(brief.targets), limits[:, 1] - limits[:, 0], np.array(brief.noise), brief.dt)
    found = [model.deadband.get(model.inputs[i], _NO_DEADBAND) for i in driven]
    deadbands = list(map(_skipped, found, brief.rig.driven))
    return design(problem, deadbands, brief.lateness, u[driven])


def _link_delay(model: Model, y: Matrix, commands: Matrix, driven: list[int]) -> int:
    """A board that reports its input is modelled from that, without the samples that a command takes to reach it."""
    u = np.tile(model.operating_point[1], (len(y), 1))
    u[:, driven] = commands
    known = model.lags + 8
    if len(y) < 2 * known:
        return 0
    errors = []
    for delay in range(5):
        misses = model.simulate(u[4 - delay : len(u) - delay], y[4:known]) - y[4:]
        # Changes over a few samples: they keep the timing, and lose a free run's drift.
        errors.append(np.log(np.mean((misses[known + 3 :] - misses[known:-3]) ** 2, axis=0) + 1e-300).mean())
    return int(np.argmin(np.array(errors) + 0.05 * np.arange(5)))


def design(
    problem: Problem, deadbands: list[tuple[float, float]], lateness: float = 1.0, u: Matrix | None = None
) -> Design | str:
    """`u` is the input at the set-point."""
    if not (abs(problem.response[:, problem.tracked]).max(axis=(0, 2)) > 0).all():
        return "In the model, the inputs do not move the output at the set-point."
    ladder = [Bounds(lateness=lateness), Bounds(2.0, 1.8, 3.2, lateness, 0.05)]
    if problem.falls:  # an unstable pole puts a floor under both sensitivities
        ladder = [Bounds(1.7, 2.0, 2.6, lateness), Bounds(2.8, 2.8, 5.0, lateness, 0.08)]
    for bounds in ladder:
        if found := _best(problem, bounds):
            return _finish(*found, deadbands, u)
    return "No controller for this model has safe margins."


def _best(problem: Problem, bounds: Bounds) -> tuple[str, Loop, dict[str, Any]] | None:
    pid = best_pid(problem, bounds) if len(problem.spans) == 1 else None
    simple = pid.close(problem) if pid else None
    if simple is None or len(problem.noise) > 1 or _rings(problem):
        loop = best_lqr(problem, bounds)
        if loop and (simple is None or loop.load_error() < _WORTH_AN_OBSERVER * simple.load_error()):
            return "LQR", loop, {"states": len(loop.regulator.update)}
    if pid is None or simple is None:
        return None
    gains = {"kp": pid.kp, "ki": pid.ki / problem.dt, "kd": pid.kd * problem.dt}
    gains |= {"derivative_filter_s": pid.smoothing * problem.dt, "setpoint_weight": pid.weight}
    return "PID" if pid.kd else "PI", simple, gains


def _rings(problem: Problem) -> bool:
    size = abs(problem.response[:, 0, 0])
    return bool((size > 1.1 * np.minimum.accumulate(size))[size > 0.1 * size.max()].any())


def _finish(
    kind: str, loop: Loop, gains: dict[str, Any], deadbands: list[tuple[float, float]], u: Matrix | None
) -> Design:
    problem, update = loop.problem, loop.regulator.update
    order, settling = len(update), loop.settling()
    steady: Matrix = np.linalg.solve(np.eye(order) - update[:, :order], update[:, order:]).astype(float)
    period = min(2 * math.pi / loop.crossover, 3.0 * settling)
    # Where the input rests at zero, as a position's does, friction swallows a faint tone.
    idle = u is not None and bool((abs(u) < 0.1 * problem.spans).any()) and problem.growth > -0.05 / period
    unstable = problem.growth > 0.03 / period
    tone = None if idle else _tone(loop, max(round(period), 6))
    return Design(kind, loop.regulator, steady, gains, loop.margins(), period, settling, tone, unstable, deadbands)


def _tone(loop: Loop, period: int) -> Tone:
    problem = loop.problem
    response = problem.plant.at(np.exp(np.array([2j * math.pi / period])))[0, problem.tracked]
    sensitivity = loop.sensitivity[np.searchsorted(problem.frequencies, 2 * math.pi / period)]
    inputs = np.linalg.pinv(response @ sensitivity) @ (_TONE_OVER_NOISE * problem.noise[problem.tracked])
    return Tone(period, inputs.tolist(), response.tolist())


def equilibrium(model: Model, targets: dict[int, float], driven: list[int], limits: Matrix) -> tuple[Matrix, Matrix]:
    """The outputs and inputs, with the driven ones inside their limits, that come nearest to resting at the targets."""
    y, u = model.operating_point
    y[list(targets)] = list(targets.values())
    free = [j for j in range(len(y)) if j not in targets]
    seen = np.array([model.ranges[model.outputs[j]] for j in free]).reshape(-1, 2)
    low, high = np.vstack([limits, seen + np.array([-1e-9, 1e-9])]).T

    def drift(shares: Matrix) -> Matrix:
        u[driven], y[free] = np.split(low + shares * (high - low), [len(driven)])
        return model.drift(y, u) / (_RESTING * model.usual_drift)

    usual = np.clip((np.append(u[driven], y[free]) - low) / (high - low), 0.01, 0.99)
    starts = [usual, np.full(len(low), 0.3), np.full(len(low), 0.7)]  # a deadband has no slope to follow
    fits = [optimize.least_squares(drift, start, bounds=(0, 1), gtol=1e-14, max_nfev=30) for start in starts]
    drift(min(fits, key=lambda fit: round(fit.cost, 8)).x)
    return y, u


def usual_steps(model: Model, driven: list[int]) -> Matrix:
    return np.array([np.ptp(model.ranges[model.inputs[i]]) / 10 for i in driven])


def linearized(model: Model, y: Matrix, u: Matrix, driven: list[int], steps: Matrix) -> System:
    """The mean slopes to either side of `u`, outside any deadband."""
    found = model.deadband
    bands = [found.get(model.inputs[i], _NO_DEADBAND) for i in driven]
    sides = []
    for side in (-1, 1):
        at = u.copy()
        for i, step, (low, high) in zip(driven, steps, bands, strict=True):
            least, most = model.ranges[model.inputs[i]]
            at[i] = np.clip(u[i] + side * step / 2, least, most)
            if low < high and low - step < at[i] < high + step:
                below = least < low - step / 2 and (at[i] < (low + high) / 2 or most < high + step / 2)
                at[i] = low - step if below else high + step
        sides.append(model.linearize(y, at, span=0.2))
    one, other = sides
    mean = System((one.A + other.A) / 2, (one.B + other.B)[:, driven] / 2, one.C, one.D[:, driven])
    if not all(np.isfinite(matrix).all() for matrix in mean):
        raise InputError("the model is not finite at the set-point.")
    return mean.read_first().without_idle_modes(model.horizon)


def _skipped(deadband: tuple[float, float], signal: Signal) -> tuple[float, float]:
    """Only an input that drives both ways has to cross its deadband in order to hold a set-point."""
    low, high = deadband
    if signal.low < low <= 0 <= high < signal.high:
        return _DEADBAND_SKIPPED * low, _DEADBAND_SKIPPED * high
    return _NO_DEADBAND
