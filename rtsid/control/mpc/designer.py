"""From a model to a design: the fastest planner and filter that keep their margins. This runs off the tick."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rtsid._planner import AugmentedModel, Objective, Planner
from rtsid.arrays import Flags, Floats
from rtsid.control.drive import Drive
from rtsid.control.linear import UNSTABLE_GROWTH
from rtsid.control.mpc.barrier import JUMP_STEPS, measured_responses
from rtsid.control.mpc.correction import untrained_correction
from rtsid.control.mpc.design import Design, FilterDesign, Task
from rtsid.control.mpc.design_model import DesignModel, Point, replay
from rtsid.control.mpc.detuning import NoDesign, alarm_drifts, detune
from rtsid.control.mpc.effort import Allowance
from rtsid.control.mpc.lqg import LinearizedMpc, Tuning
from rtsid.lti import Linear, spectral_radius
from rtsid.model.narx import NarxModel

_USUAL_HORIZON = 40
_SHORTEST_HORIZON = 20  # on a computer that is too slow for that: it still spans the steps at which responses are read
_RESPONSE_STEPS = 120  # of a step response, and so the longest horizon that braking can ask for
_LONGEST_SETTLING = 10  # horizons
_ACCELERATING = 2.5  # an output that moves this much further in twice the time has an inertia to brake

# Steps after the delay, at which a step response is read.
_PENALTY_STEPS = 5  # for the penalty on a command's moves
_CERTAIN_STEPS = 10  # for whether the model knows a command's effect
_SCALE_STEPS = 15  # for an output's scale

_EFFECT_QUANTILE = 0.65  # of the commands' effect along the path: a point that is in no deadband, nor held by friction
_MOST_UNCERTAINTY = 0.2  # a standard deviation, as a share of a command's effect
_LEAST_SCALE = 3e-4  # of an output's known range, for one that the commands hardly move
_LEAST_MOVE_WEIGHT = 0.2  # of what a move soon does to the outputs
_LEAST_PENALTY = 1e-3  # of the largest, for a command that does next to nothing
_STEADYING = 0.003  # the least tracking weight in an unstable rig, which may fall in an output without a set-point

# Standard deviations of the context: of a load in spans of the commands, and of a log gain.
_DRIFT = 3e-4  # in a step
_ALARM_DRIFT = 0.01  # in a step, under a full alarm
_PAYLOAD_DRIFT = 0.07  # the same for a context that was seen to jump, as with each new payload
_INITIAL_LOAD = 0.03
_MOST_LOAD = 0.12
_MOST_GAIN = 0.3
_LEAST_LASTING = 0.05  # of its largest tap: a command's lasting effect on an output that falls back, as a current does

# The filter's bias must stay under this for this share of a log, or its alarm would sound all the time.
_USUAL_BIAS, _USUAL_QUANTILE = 3, 0.7

_LEAST_REFERENCE_LAG = 4  # steps
_PER_SENSOR_LAG = 1.2  # what a step of the sensor's lag adds to that
_PER_DELAY = 0.7  # and one of delay, since a young model takes some of a lag for a delay
_FALL_TIMES = 3  # a balancer's reference lag, in the time in which it falls by a factor of e


def design(
    task: Task, model: DesignModel, extra_delay: float, idle: Sequence[int] = (), strict: bool = False
) -> Design:
    """Linearises the model at a typical point, sets the weights from its step response, and detunes for margins.

    The loop must bear `extra_delay` steps more than the model has. `idle` are commands whose effect need not be known
    yet. A `strict` design has the usual margins, or is refused. Raises NoDesign. Its correction is not yet trained.
    """
    system, tracked = model.system(task), list(task.tracked)
    ranges = np.ptp(model.known_range[:, : len(model.noise)], axis=0) + 1e-12
    point = _typical_point(task, model, system, ranges)
    linear, responses = _linearized(system, point), _step_responses(task, system, point)
    scales = np.linalg.norm(responses[: _SCALE_STEPS + 1], axis=2).max(axis=0) + _LEAST_SCALE * ranges
    _require_certainty(task, model, point, responses[_CERTAIN_STEPS, tracked], scales[tracked], idle)

    tracking = np.maximum(task.tracking(scales), _STEADYING * (spectral_radius(linear.A) > 1 + UNSTABLE_GROWTH))
    weights = tracking / scales**2
    penalties = _LEAST_MOVE_WEIGHT**2 * (weights @ responses[_PENALTY_STEPS] ** 2)
    usual_slopes = system.slopes_by_taps(*point)
    context_scales, loads = _context_scales(task, model, usual_slopes), _is_load(task, model)
    most_drifts, seen = (context_scales * _ALARM_DRIFT) ** 2, np.pad(model.drifts, (0, 2 * system.n_driven))
    fastest = Tuning(
        horizon=_USUAL_HORIZON,
        move_penalties=np.maximum(penalties, _LEAST_PENALTY * penalties.max()),
        drifts=np.minimum(seen, most_drifts + seen * (context_scales == 0)) + (context_scales * _DRIFT) ** 2,
    )
    allowance = Allowance(task.rig.dt)
    if task.timer:
        observer = _filter_design(task, model._replace(log=None), fastest, context_scales, most_drifts).observer(task)
        objective = Objective(_USUAL_HORIZON, scales, tracking, task.angles)
        planner = Planner(observer, objective, usual_slopes, fastest.move_penalties)
        allowance = Allowance.measure(planner, _USUAL_HORIZON, task.rig.dt, task.timer)
    # However slow the computer, a plan must be long enough to brake in.
    shortest = max(_braking_horizon(task, responses, ranges), _SHORTEST_HORIZON)
    horizon = max(int(min(allowance.longest_horizon, _USUAL_HORIZON)), shortest)
    fastest = fastest._replace(horizon=horizon, longest_horizon=allowance.longest_horizon)

    lqg = LinearizedMpc(task, system, linear, model.noise_std, weights, loads)
    tuning, loop = detune(lqg, fastest, untracked=tracking == 0, extra_delay=extra_delay, pace=task.pace, strict=strict)
    alarmed = alarm_drifts(lqg, tuning, loop, most_drifts, extra_delay)
    alarmed[len(model.noise) : len(model.drifts)] = _PAYLOAD_DRIFT**2
    estimation = _filter_design(task, model, tuning, context_scales, alarmed)
    margins = loop.margins()
    unit_responses = np.pad(responses / task.spans, ((system.delay, 0), (0, 0), (0, 0)))
    return Design(
        estimation=estimation,
        dt=model.dt,
        horizon=tuning.horizon,
        scales=scales,
        tracking=tracking,
        noise_std=model.noise_std,
        move_penalties=tuning.move_penalties,
        usual_slopes=usual_slopes,
        context_scales=context_scales,
        gains=responses[_USUAL_HORIZON] / scales[:, None],
        responses=unit_responses,
        measured_responses=_barrier_responses(task, model, system, unit_responses),
        reference_lag=_reference_lag(task, lqg, system),
        margins=margins._replace(crossover_hz=margins.crossover_hz / model.dt),
        settling=min(loop.settling(), _LONGEST_SETTLING * tuning.horizon),
        unstable=lqg.problem.unstable,
        known_range=model.known_range,
        name=model.name,
        correction=untrained_correction(model, lqg, estimation, context_scales * loads),
        effort=allowance.effort(tuning.horizon),
    )


def _filter_design(
    task: Task, model: DesignModel, tuning: Tuning, context_scales: Floats, alarmed: Floats
) -> FilterDesign:
    """The filter of this tuning. A replay of the log, without alarms, shows how large its innovations usually are."""
    loads = _is_load(task, model)
    most_loads = np.where(context_scales > 0, (context_scales * _MOST_LOAD) ** 2, np.inf)
    calm = FilterDesign(
        dynamics=model.dynamics,
        noise=model.noise * tuning.noise_inflation**2,
        drifts=tuning.drifts,
        alarm_drifts=0 * alarmed,
        max_variances=np.where(loads, most_loads, _MOST_GAIN**2),
        initial_variances=np.concatenate([model.initial_variances, (context_scales * _INITIAL_LOAD) ** 2 * loads]),
        outlier_limits=model.outlier_limits,
        process_scale=tuning.process_scale,
    )
    bias = np.nanquantile(replay(calm.observer(task), *model.log)[:, -1], _USUAL_QUANTILE) if model.log else 0
    return replace(calm, alarm_drifts=alarmed, innovation_scale=max(float(bias) / _USUAL_BIAS, 1.0))


def _is_load(task: Task, model: DesignModel) -> Flags:
    """Which states of the context add to a force. The others are gains, which multiply one."""
    own = np.arange(len(model.drifts)) < len(model.noise)
    return np.concatenate([own, np.repeat([True, False], len(task.driven))])


def _linearized(system: AugmentedModel, point: Point) -> Linear:
    x, u = point
    return Linear(*system.jacobians(np.concatenate([x, np.repeat(u, system.depths)]), u), 1.0)


def _step_responses(task: Task, system: AugmentedModel, point: Point, steps: int = _RESPONSE_STEPS) -> Floats:
    """To each command's whole span, from the end of the delay: (steps + 1, outputs, commands)."""
    linear = _linearized(system, point)
    linear = linear._replace(B=linear.B[:, task.driven] * task.spans, D=linear.D[:, task.driven] * task.spans)
    return linear.step_response(system.delay + steps + 1)[system.delay :]


def _barrier_responses(task: Task, model: DesignModel, system: AugmentedModel, modelled: Floats) -> Floats:
    """The barrier guards only outputs without a set-point, so only a rig with some needs measured responses."""
    if not model.log or len(task.tracked) == len(model.noise):
        return modelled
    (y, u), starts = np.hsplit(model.log[0], [len(model.noise)]), model.log[1]
    return measured_responses(y, u[:, task.driven], starts, system.last_lag + JUMP_STEPS, len(modelled))


def _typical_point(task: Task, model: DesignModel, system: AugmentedModel, ranges: Floats) -> Point:
    """The one of the model's points to design for: where the commands act somewhat more strongly than usual."""
    tracked = list(task.tracked)
    effects = [_step_responses(task, system, point, _PENALTY_STEPS)[-1, tracked] for point in model.points]
    strengths = np.linalg.norm(effects / ranges[tracked, None], axis=(1, 2))
    chosen = np.argsort(np.nan_to_num(strengths))[int(_EFFECT_QUANTILE * len(strengths))]
    if not 0 < strengths[chosen] < math.inf:
        raise NoDesign("In the model, the inputs do not move the output.")
    return model.points[chosen]


def _require_certainty(
    task: Task, model: DesignModel, point: Point, effects: Floats, scales: Floats, idle: Sequence[int]
) -> None:
    """Refuses a model whose perturbed copies disagree on `effects`: (tracked outputs, commands).

    A planner needs to know what a command soon does, and not where the rig settles.
    """
    if not model.perturbed:
        return
    systems, tracked = (model._replace(dynamics=each).system(task) for each in model.perturbed), list(task.tracked)
    others = np.array([_step_responses(task, system, point, _CERTAIN_STEPS)[-1, tracked] for system in systems])
    errors = model.perturbation_scale * np.sqrt(np.mean((others - effects) ** 2, axis=0))
    shares = np.linalg.norm(errors / scales[:, None], axis=0) / np.linalg.norm(effects / scales[:, None], axis=0)
    for j, (signal, share) in enumerate(zip(task.rig.driven, shares.tolist(), strict=True)):
        if j not in idle and not share < _MOST_UNCERTAINTY:
            raise NoDesign(f'What "{signal.name}" does in the next moments is not yet known well enough.')


def _context_scales(task: Task, model: DesignModel, usual_slopes: Floats) -> Floats:
    """`Design.context_scales`: for the model's own context, then the commands' loads, then their gains.

    A NARX model's own loads act past its input curves, where no deadband hides them. Other models get input loads.
    """
    member, commands = model.member, np.ones(len(task.driven))
    if not isinstance(member, NarxModel):
        return np.concatenate([0 * model.drifts, commands, commands])
    outputs = len(model.noise)
    taps = usual_slopes[:outputs].reshape(outputs, -1, member.shape.taps)[:, task.driven] * task.spans[:, None]
    lasting = np.maximum(np.linalg.norm(taps.sum(axis=2), axis=1), _LEAST_LASTING * np.abs(taps).max(axis=(1, 2)))
    own = np.ones(len(model.drifts) - outputs)  # its own context has gains too
    return np.concatenate([lasting / member.scaling.y_step + 1e-9, own, 0 * commands, commands * (not len(own))])


def _braking_horizon(task: Task, responses: Floats, ranges: Floats) -> int:
    """Steps in which two-way commands can take an output with inertia across its known range, and so can stop it."""
    two_way = [signal.low < signal.safe_value < signal.high for signal in task.rig.driven]
    sliding = [i for i in task.tracked if i not in task.angles]
    moved = np.abs(responses[:, sliding][:, :, two_way]).sum(axis=2) / 2
    accelerating = moved[-1] > _ACCELERATING * moved[len(moved) // 2]
    return int(np.max((moved < ranges[sliding]).sum(axis=0) * accelerating, initial=0))


def _reference_lag(task: Task, lqg: LinearizedMpc, system: AugmentedModel) -> float:
    """`Design.reference_lag`. Under a one-way input it is at least the sum of the rig's lesser lags.

    A heater's block runs ahead of its sensor by the sensor's lag. So a reading that closes in more quickly than that
    has left the block above the set-point, where a one-way input cannot fetch it back.
    """
    problem, tracked = lqg.problem, len(task.tracked)
    if problem.unstable and tracked < len(task.rig.outputs) and not set(task.angles) & set(task.tracked):
        # A balancer that is hurried to its furthest lean cannot catch itself.
        return min(_FALL_TIMES / problem.growth, _USUAL_HORIZON)
    if not any(Drive(signal).direction for signal in task.rig.driven):
        return _LEAST_REFERENCE_LAG
    lags = np.sort(1 / np.maximum((1 - problem.poles).real + 2 * abs(problem.poles.imag), 1e-9) - 1)[:-tracked]
    lag = _PER_SENSOR_LAG * lags[lags > 0].sum() / tracked + _PER_DELAY * system.delay
    return max(float(lag), _LEAST_REFERENCE_LAG)
