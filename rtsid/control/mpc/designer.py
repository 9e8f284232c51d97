"""From a model to a design: the boldest planner and filter that keep their margins. This runs off the tick."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from rtsid._planner import Adapted
from rtsid.control.drive import Drive
from rtsid.control.law import Matrix
from rtsid.control.linear import Loop, System
from rtsid.control.mpc.barrier import JUMP_STEPS, measured_responses
from rtsid.control.mpc.design import Design, Estimation, Task
from rtsid.control.mpc.lqg import Bounds, SmallSignals, Tuning
from rtsid.control.mpc.residual import residual
from rtsid.control.mpc.subject import Subject, follow
from rtsid.lti import Linear, spectral_radius
from rtsid.model.member import Flags
from rtsid.model.narx import NarxModel

_HORIZON, _LONGEST_HORIZON, _LONGEST_BRAKING = 40, 320, 120
_RADIANS = 3.0  # of the loop's crossover that a horizon should span
_SOON, _SIZING, _PROOF = 5, 15, 10  # steps after the delay: for a move's penalty, an output's size, and trust
_STRONG = 0.65  # the quantile of the commands' effect that is designed for: not in a deadband, nor held by friction
_MOST_DOUBT = 0.2  # a deviation, as a share of a command's effect
_BOLDEST = 0.2  # the least weight of a move, over what it soon does to the outputs
# Deviations of a load, in spans of the commands, and of a log gain.
_DRIFT, _JUMP, _FIRST_DOUBT, _CEILING, _GAIN_CEILING = 3e-4, 0.01, 0.03, 0.12, 0.3
_CONTEXT_JUMP = 0.07  # the same for a context that was seen to jump, as with each new payload
_BOUNDS = Bounds(sensitivity=2.5, complement=2.5, late_sensitivity=8, input_noise=0.015)
_PEAK_BY_PACE = (0.5, 1, 2), (1.7, _BOUNDS.sensitivity, 3.5)
# An unstable pole puts a floor under both sensitivities, and so does a cart's under a pole.
_WIDE_BOUNDS = Bounds(sensitivity=4, complement=4, late_sensitivity=20, input_noise=0.03)
_LAST_BOUNDS = Bounds(sensitivity=16, complement=16, late_sensitivity=math.inf, input_noise=0.05)
_ALARMED = 2  # times the peak sensitivity, while the filter is alarmed
_LANDING, _LAG_LANDING, _DELAY_LANDING = 4, 1.2, 0.7  # a young model takes some of a lag for a delay
_FALLS = 3  # times in which an unstable rig falls by a factor of e
_USUAL_BIAS = 3  # deviations, which 70% of a log stays under: more would sound the alarm all the time
_UNSTABLE, _STEADYING = 1.01, 0.003  # a plan must not ignore an output in which alone an unstable rig falls
_MUFFLINGS, _WORTH_MUFFLING = (30.0, 1000.0), 8  # times a sensor's noise; times the filter's variances that it must win
_RUNGS = 32  # each makes the filter's variances half as large, and the penalty 1.4 times


class NoDesign(Exception):
    """Its text says why."""


def design(task: Task, subject: Subject, lateness: float, idle: Sequence[int] = (), strict: bool = False) -> Design:
    """`idle` are the commands that it need not know yet. A `strict` design has the usual margins, or is refused."""
    system, tracked = subject.system(task), list(task.tracked)
    spans = np.ptp(subject.ground[:, : len(subject.noise)], axis=0) + 1e-12
    point = _strong_point(task, subject, system, spans)
    slopes, responses = _slopes(system, point), _step_responses(task, system, point)
    sizes = np.linalg.norm(responses[: _SIZING + 1], axis=2).max(axis=0) + 3e-4 * spans
    _require_proof(task, subject, point, responses[_PROOF, tracked], sizes[tracked], idle)
    usual = system.slopes_by_taps(*point)
    shares = np.maximum(task.shares(sizes), _STEADYING * (spectral_radius(slopes.A) > _UNSTABLE))
    weights, deviations = shares / sizes**2, np.sqrt(subject.noise) * subject.scales
    penalties = _BOLDEST**2 * (weights @ responses[_SOON] ** 2)
    units, seen = _context_units(task, subject, usual), np.pad(subject.drifts, (0, 2 * system.n_driven))
    drifts = np.minimum(seen, (units * _JUMP) ** 2 + seen * (units == 0)) + (units * _DRIFT) ** 2
    small = SmallSignals(task, system, slopes, deviations, weights, _loads(task, subject))
    boldest = Tuning(_braking(task, responses, spans), np.maximum(penalties, 1e-3 * penalties.max()), drifts, 1.0)
    tuning, loop = _tune_sensors(small, boldest, shares == 0, lateness, task.pace, strict)
    jumps = _jumps(small, tuning, units, lateness, loop)
    jumps[len(subject.noise) : len(subject.drifts)] = _CONTEXT_JUMP**2
    estimation = _estimation(task, subject, tuning, units, jumps)
    margins = loop.margins()
    margins = margins._replace(crossover_hz=margins.crossover_hz / subject.dt)
    effects, settling = responses[_HORIZON] / sizes[:, None], min(loop.settling(), 10 * tuning.horizon)
    measured = responses = np.pad(responses / task.spans, ((system.delay, 0), (0, 0), (0, 0)))
    if subject.log and len(tracked) < len(sizes):
        (y, u), starts = np.hsplit(subject.log[0], [len(sizes)]), subject.log[1]
        measured = measured_responses(y, u[:, task.driven], starts, system.reach + JUMP_STEPS, len(responses))
    return Design(
        estimation, subject.dt, tuning.horizon, sizes, shares, deviations, tuning.penalties, usual, units, effects,
        responses, measured, _landing(task, small, system), margins, settling, small.problem.falls, subject.ground,
        subject.name, residual(task, subject, small, estimation, units * _loads(task, subject)),
    )  # fmt: skip


def _estimation(task: Task, subject: Subject, tuning: Tuning, units: Matrix, jumps: Matrix) -> Estimation:
    gains = ~_loads(task, subject)
    ceilings = np.where(gains, _GAIN_CEILING**2, np.where(units > 0, (units * _CEILING) ** 2, np.inf))
    doubts = np.concatenate([subject.doubts, (units * _FIRST_DOUBT) ** 2 * ~gains])
    noise = subject.noise * tuning.muffling**2
    calm = Estimation(subject.dynamics, noise, tuning.drifts, 0 * jumps, ceilings, doubts, subject.wild, tuning.process)
    bias = np.nanquantile(follow(calm.observer(task), *subject.log)[:, -1], 0.7) if subject.log else 0
    return replace(calm, jumps=jumps, roughness=max(float(bias) / _USUAL_BIAS, 1.0))


def _loads(task: Task, subject: Subject) -> Flags:
    """Which states of the context add to a force. The others multiply one."""
    own = np.arange(len(subject.drifts)) < len(subject.noise)
    return np.concatenate([own, np.repeat([True, False], len(task.driven))])


def _slopes(system: Adapted, point: tuple[Matrix, Matrix]) -> System:
    x, u = point
    return System(*system.jacobians(np.concatenate([x, np.repeat(u, system.depths)]), u))


def _step_responses(task: Task, system: Adapted, point: tuple[Matrix, Matrix], steps: int = _LONGEST_BRAKING) -> Matrix:
    """To each command's whole span, from the end of the delay: by step, output and command."""
    A, B, C, D = _slopes(system, point)
    B, D = B[:, task.driven] * task.spans, D[:, task.driven] * task.spans
    return Linear(A, B, C, D, 1.0).step_response(system.delay + steps + 1)[system.delay :]


def _strong_point(task: Task, subject: Subject, system: Adapted, spans: Matrix) -> tuple[Matrix, Matrix]:
    tracked = list(task.tracked)
    effects = [_step_responses(task, system, point, _SOON)[-1, tracked] for point in subject.points]
    strengths = np.linalg.norm(effects / spans[tracked, None], axis=(1, 2))
    chosen = np.argsort(np.nan_to_num(strengths))[int(_STRONG * len(strengths))]
    if not 0 < strengths[chosen] < math.inf:
        raise NoDesign("In the model, the inputs do not move the output.")
    return subject.points[chosen]


def _require_proof(
    task: Task, subject: Subject, point: tuple[Matrix, Matrix], effects: Matrix, sizes: Matrix, idle: Sequence[int]
) -> None:
    """A planner needs to know what a command soon does, and not where the rig settles."""
    if not subject.others:
        return
    systems = (subject._replace(dynamics=other).system(task) for other in subject.others)
    others = np.array([_step_responses(task, system, point, _PROOF)[-1, list(task.tracked)] for system in systems])
    doubts = subject.doubt_scale * np.sqrt(np.mean((others - effects) ** 2, axis=0))
    shares = np.linalg.norm(doubts / sizes[:, None], axis=0) / np.linalg.norm(effects / sizes[:, None], axis=0)
    for j, (signal, share) in enumerate(zip(task.rig.driven, shares.tolist(), strict=True)):
        if j not in idle and not share < _MOST_DOUBT:
            raise NoDesign(f'What "{signal.name}" does in the next moments is not yet known well enough.')


def _context_units(task: Task, subject: Subject, usual: Matrix) -> Matrix:
    """For each state of the context: the value that does as much as the commands' spans, or 0 if it is not used.

    A NARX model's own loads act past its input curves, where no deadband hides them. Other models get input loads.
    """
    member, commands = subject.member, np.ones(len(task.driven))
    if not isinstance(member, NarxModel):
        return np.concatenate([0 * subject.drifts, commands, commands])
    outputs = len(subject.noise)
    taps = usual[:outputs].reshape(outputs, -1, member.shape.taps)[:, task.driven] * task.spans[:, None]
    lasting = np.maximum(np.linalg.norm(taps.sum(axis=2), axis=1), 0.05 * np.abs(taps).max(axis=(1, 2)))
    own = np.ones(len(subject.drifts) - outputs)  # its own context has gains too
    return np.concatenate([lasting / member.scaling.y_step + 1e-9, own, 0 * commands, commands * (not len(own))])


def _braking(task: Task, responses: Matrix, spans: Matrix) -> int:
    """A horizon in which commands that drive both ways can take an output across its ground, and so can stop it."""
    two_way = [signal.low < signal.safe_value < signal.high for signal in task.rig.driven]
    sliding = [i for i in task.tracked if i not in task.angles]
    moved = np.abs(responses[:, sliding][:, :, two_way]).sum(axis=2) / 2
    growing = moved[-1] > 2.5 * moved[len(moved) // 2]  # faster than in proportion: it has an inertia to brake
    return int(np.max((moved < spans[sliding]).sum(axis=0) * growing, initial=_HORIZON))


def _landing(task: Task, small: SmallSignals, system: Adapted) -> float:
    """A heater's block runs ahead of its sensor by the sensor's lag. So a reading that closes in more quickly than
    that has left the block above the set-point, where a one-way input cannot fetch it back.
    """
    if small.problem.falls and len(task.tracked) < len(task.rig.outputs) and not set(task.angles) & set(task.tracked):
        return min(_FALLS / small.problem.growth, _HORIZON)  # a balancer at its furthest lean cannot catch itself
    if not any(Drive(signal).way for signal in task.rig.driven):
        return _LANDING
    poles = small.problem.poles
    lags = np.sort(1 / np.maximum((1 - poles).real + 2 * abs(poles.imag), 1e-9) - 1)[: -len(task.tracked)]
    return max(float(_LAG_LANDING * lags[lags > 0].sum() / len(task.tracked) + _DELAY_LANDING * system.delay), _LANDING)


def _tune_sensors(
    small: SmallSignals, boldest: Tuning, further: Matrix, lateness: float, pace: float, strict: bool
) -> tuple[Tuning, Loop]:
    """A fine sensor that answers the command at once, as a current does, closes a fast loop of its own. Its margins
    would slow the whole filter, so the filter heeds such `further` sensors less for as long as that helps.
    """
    found = _tune(small, boldest, lateness, pace, strict)
    for factor in _MUFFLINGS if further.any() else ():
        if found[0].process * _WORTH_MUFFLING > 1:
            break
        with suppress(NoDesign):
            other = _tune(small, boldest._replace(muffling=np.where(further, factor, 1.0)), lateness, pace, True)
            found = other if other[0].process >= _WORTH_MUFFLING * found[0].process else found
    return found


def _tune(small: SmallSignals, boldest: Tuning, lateness: float, pace: float, strict: bool) -> tuple[Tuning, Loop]:
    peak = float(np.interp(pace, *_PEAK_BY_PACE))
    paced = Bounds(peak, max(peak, _BOUNDS.complement), _BOUNDS.late_sensitivity, 1, _BOUNDS.input_noise * max(pace, 1))
    for bounds in dict.fromkeys((paced, _BOUNDS, *(() if strict else (_WIDE_BOUNDS, _LAST_BOUNDS)))):
        bounds, horizon, found = bounds._replace(lateness=lateness), boldest.horizon, None
        while horizon <= _LONGEST_HORIZON:
            found = _first_admitted(small, boldest._replace(horizon=horizon), bounds, pace) or found
            if found and (found[1].crossover * horizon > _RADIANS or found[0].horizon < horizon):
                break
            horizon *= 2
        if found:
            return found
    raise NoDesign("No controller for this model has safe margins.")


def _first_admitted(small: SmallSignals, boldest: Tuning, bounds: Bounds, pace: float) -> tuple[Tuning, Loop] | None:
    """Mostly it is the filter that is slowed, as in internal model control, so that set-points are still followed."""

    def attempt(rung: int, gentler: float = 1) -> tuple[Tuning, Loop] | None:
        caution = 2.0**rung
        penalties = boldest.penalties * gentler * math.sqrt(caution) / max(pace, 1) ** 4
        tuning = boldest._replace(penalties=penalties, drifts=boldest.drifts / caution, process=1 / caution)
        try:
            loop = small.close(tuning)
            return (tuning, loop) if small.admits(bounds, loop) else None
        except ValueError:  # the Riccati equation has no solution for these variances
            return None

    for rung in range(0, _RUNGS, 4):
        if found := attempt(rung):
            for step in (2, 1):
                if rung >= step and (bolder := attempt(rung - step)):
                    found, rung = bolder, rung - step
            return (attempt(rung, pace**-4) or found) if pace < 1 else found
    return None


def _jumps(small: SmallSignals, tuning: Tuning, units: Matrix, lateness: float, calm: Loop) -> Matrix:
    """Under a full alarm, too, the loop must keep a margin."""
    peak, largest = _ALARMED * max(calm.peak_sensitivity(), _BOUNDS.sensitivity), (units * _JUMP) ** 2
    bounds = Bounds(peak, math.inf, math.inf, lateness)
    for share in 4.0 ** -np.arange(8):
        if small.admits(bounds, small.close(tuning._replace(drifts=tuning.drifts + share * largest))):
            break
    return share * largest
