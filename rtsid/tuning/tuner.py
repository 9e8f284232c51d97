"""Chooses the gains for one loop on one board, and evaluates any others."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Flags, Floats
from rtsid.control.margins import Margins
from rtsid.errors import InputError
from rtsid.logs import names
from rtsid.model.evidence import TrustCode
from rtsid.model.model import Model
from rtsid.tuning.boards import BOARDS, Board, Setting, full_power
from rtsid.tuning.pid import Gains, Pid
from rtsid.tuning.plant import SisoPlant
from rtsid.tuning.safe_gains import MarginBounds, SafeGains, levels_below_highest
from rtsid.tuning.steps import SETTLING_BAND, StepResponses, further_overshoot, linear_figures, load_errors, simulate

NEARLY_MET = 1.15  # times the wanted response time: a response that is no slower counts as meeting it

# The first bounds that any gains keep are used. An unstable pole puts a floor under both sensitivities.
_STABLE = (
    MarginBounds(sensitivity=1.7, complementary=1.45, worst_sensitivity=2.0, noise=0.04),
    MarginBounds(sensitivity=2.0, complementary=1.8, worst_sensitivity=2.4, noise=0.12),
)
_UNSTABLE = (
    MarginBounds(sensitivity=1.7, complementary=2.0, worst_sensitivity=2.2, noise=0.06),
    MarginBounds(sensitivity=2.0, complementary=2.3, worst_sensitivity=2.5, noise=0.15),
    MarginBounds(sensitivity=2.8, complementary=2.8, worst_sensitivity=4.0, noise=0.15),
    MarginBounds(sensitivity=4, complementary=4, worst_sensitivity=6, noise=0.3),
)
_BEARABLE_CODES = {TrustCode.GAIN_UNCERTAIN, TrustCode.MISFIT}  # reasons for distrust that the model's rivals stand for

# A cost is the logarithm of the load error times the response time, with these added.
_DERIVATIVE_COST = 0.4  # so a derivative must cut the errors by a third,
_FILTER_COST = 0.7  # and a filter of the user's own must halve them
_FREE_OVERSHOOT = 0.03
_OVERSHOOT_WEIGHT = 10  # the errors count as (1 + this times any further overshoot) squared
# Where a response time is wanted, these take the place of the response time.
_TIME_WEIGHT, _FREE_TIME_ERROR = 30, 0.05  # on the logarithm of its miss
_GAIN_WEIGHT = 0.4  # on that of the PI's gain at the loop's bandwidth. On Kp alone, it would favour a pure integrator
_TIME_CONSTANTS = 3  # of the closed loop, in a response time
_ON_MEASUREMENT_COST, _ON_MEASUREMENT_COST_IF_QUICK = 0.5, 5.0
_NEVER_S = 1e30  # stands for an infinite response time

# The search.
_TRIED_LEVELS = (0, 3, 7, 12)  # of the overall gain, below the highest that is safe
_MOST_CANDIDATES = 12_000  # from all levels, where a response time is wanted
_CLASSES_PER_OCTAVE_OF_TIME, _CLASSES_PER_OCTAVE_OF_TI = 6, 2
_QUICKEST, _SLOWEST = 1 / 6, 1.5  # linear response times over the wanted one, that limits and curves may turn into it
_OUT_OF_THE_RUNNING = 100  # the cost of any other
_BEST_FINALISTS, _CLASS_FINALISTS = 12, 48  # the best of all, and the best one of each class

# A simulation lasts some response times.
_FIRST_RUN, _LONG_ENOUGH = 6, 3
_LONGER = 4  # each try, over the last
_LONGEST_RUN = 4  # times the model's log
_CUT_SHORT = 0.9  # of the time asked for: a shorter run has met its bound on ticks

# The step that is shown.
_EXTRAPOLATION = 0.25  # of the output's range: how far outside it a step may start or end
_SMALL_STEP = 0.1  # of that range
_BISECTIONS = 7

# Notes.
_WORTH_A_NOTE = 1.5  # times the integral gain
_THIN_MARGINS = 1.02 * _STABLE[-1].sensitivity  # with room for the rounding of the gains
_AT_A_LIMIT = 0.01  # of the input's range
_SHORTEST_HOLD = 5  # samples, in the experiment that is advised


@dataclass(frozen=True)
class Evaluation:
    """How gains do on the model. If the loop is not stable, it has no figures."""

    gains: Gains
    stable: bool
    margins: Margins | None = None
    worst_sensitivity: float | None = None
    """The peak on any model that the data allows. Infinite if one of them is unstable."""
    response_time_s: float | None = None
    overshoot: float | None = None
    worst_overshoot: float | None = None
    """With what any model that the data allows adds to it in a small step."""
    load_error: float | None = None
    """About the integral of the error's size after a load of one unit of the input."""
    input_noise: float | None = None
    """The standard deviation that the sensor's noise gives the input, in its own unit."""
    time_s: Floats | None = None
    step: Floats | None = None
    """The output at those times, as a share of the step."""


class Suggestion(NamedTuple):
    evaluation: Evaluation | None
    notes: list[str]
    """What held the gains back, and what would help; or why there are none."""


class Tuner:
    """One loop of a model on one board. Its arguments are the flags of `rtsid tune`, and `start` is `--from`."""

    def __init__(
        self,
        model: Model,
        board: Board = BOARDS["arduino"],
        *,
        sample_time_s: float | None = None,
        output: str | None = None,
        input: str | None = None,
        setpoint: float | None = None,
        start: float | None = None,
        limits: tuple[float, float] | None = None,
    ) -> None:
        row, column = _choose("output", output, model.outputs), _choose("input", input, model.inputs)
        self.model, self.board, self.output, self.input = model, board, model.outputs[row], model.inputs[column]
        if not model.evidence.fitted or not np.ptp(model.ranges[self.input]):
            raise InputError(self._why_untrusted() or f'"{self.input}" never moved.')
        self.sample_time_ms = max(round(1000 * (sample_time_s or board.period_s or model.dt)), 1)
        self._pid, seen = Pid(board.form, self.sample_time_ms / 1000), model.ranges[self.input]
        if not limits and board.full_output:
            limits = 0, full_power(self.input, model.units.get(self.input, ""), seen[1])
        self.limits = limits or seen
        self.scale = board.full_output / np.ptp(self.limits) if board.full_output else 1.0
        """From gains in the units of the model to the board's."""
        self.setpoint = self._checked_level(float(model.operating_point[0][row]) if setpoint is None else setpoint)
        self.plant = SisoPlant(model, row, column, self._pid.period_s, self.setpoint, self.limits)
        self.holding_input = float(self.plant.point[1][column])
        self.reverse = self.plant.sign < 0
        if self.reverse and board.heats_only:
            raise InputError(f'"{self.output}" falls as "{self.input}" rises, and the PID of {board.name} only heats.')
        self.start = self._idle_level() if start is None else self._checked_level(start)
        if self.start == self.setpoint:
            raise InputError("--from and --setpoint are the same, so there is no step.")

    def suggest(self, response_time_s: float | None = None, on_measurement: bool | None = None) -> Suggestion:
        """The best safe gains with about that response time, or else the nearest."""
        if reason := self._why_untrusted():
            return Suggestion(None, [reason])
        grid = SafeGains(self.plant, self._pid, partial(self.board.filters_s, period_s=self._pid.period_s))
        for bounds in _UNSTABLE if self.plant.unstable else _STABLE:
            nominal, quiet = grid.on_the_model(bounds), grid.quiet(bounds)
            robust = grid.on_the_rivals(nominal, bounds)
            if (robust & quiet).any():
                break
        else:
            return Suggestion(None, [self._why_none(grid, nominal, robust)])
        offered = [False, True] if self.board.offers_on_measurement else [False]
        modes = offered if on_measurement is None else [on_measurement]
        evaluation = self.evaluate(self._rounded(self._best(grid, robust & quiet, modes, response_time_s)))
        return Suggestion(evaluation, list(self._notes(grid, nominal, robust, quiet, evaluation)))

    def evaluate(self, gains: Gains) -> Evaluation:
        """Margins come from the linearised model and its rivals, and the step from the model itself."""
        plant, row = self.plant, Gains(*map(np.atleast_1d, gains))
        feedback = self._pid.feedback(row, plant.frequencies)
        if not plant.nominal.is_stable(feedback, gains.ki > 0)[0]:
            return Evaluation(gains, stable=False)
        peaks = [
            1 / abs(1 + feedback * each.values).min() if each.is_stable(feedback, gains.ki > 0)[0] else math.inf
            for each in (plant.nominal, *plant.rivals)
        ]
        steps = self._simulate(row, linear_figures(plant, self._pid, row)[0])
        further = further_overshoot(plant, self._pid, row)
        power = abs(feedback[0] / (1 + feedback[0] * plant.nominal.values)) ** 2
        return Evaluation(
            gains,
            stable=True,
            margins=plant.margins(feedback[0]),
            worst_sensitivity=float(max(peaks)),
            response_time_s=round(float(steps.response_times_s[0]), 6),
            overshoot=float(steps.overshoots[0]),
            worst_overshoot=float(steps.overshoots[0] + further) if max(peaks) < math.inf else math.inf,
            load_error=float(load_errors(plant, feedback)[0]) if gains.ki else math.inf,
            input_noise=plant.noise * math.sqrt(np.trapezoid(power, plant.frequencies) / math.pi),
            time_s=steps.time_s,
            step=steps.shares[0],
        )

    def setting(self, gains: Gains) -> Setting:
        """These gains in the board's units, with all else that it must be told."""
        kp, ki, kd = (float(f"{gain * self.scale:.6g}") for gain in gains[:3])
        on_board = gains._replace(kp=kp, ki=ki, kd=kd)
        return Setting(on_board, self._pid.period_s, self.limits, self.reverse, self.output)

    def _rounded(self, gains: Gains) -> Gains:
        """The gains as the user will type them: to three digits in the board's units."""
        kp, ki, kd = (float(f"{gain * self.scale:.3g}") / self.scale for gain in gains[:3])
        return Gains(kp, ki, kd, bool(gains.on_measurement), round(float(gains.filter_s), 6))

    def _best(self, grid: SafeGains, allowed: Flags, modes: list[bool], wanted_s: float | None) -> Gains:
        """The linearised model picks the finalists, and the model itself the winner."""
        chosen = levels_below_highest(allowed, _TRIED_LEVELS)
        if wanted_s:
            chosen |= allowed & (np.random.default_rng(0).random(allowed.shape) < _MOST_CANDIDATES / allowed.sum())
        once = grid.gains(chosen)
        gains = once.take(np.tile(np.arange(len(once.kp)), len(modes)))
        gains = gains._replace(on_measurement=np.repeat(modes, len(once.kp)))
        times, overshoots, loads = linear_figures(self.plant, self._pid, gains)
        times = times.clip(max=_NEVER_S)
        costs = self._costs(gains, times, overshoots, loads, wanted_s)
        # Limits slow a step, and windup calls for a longer integral time, so the finalists differ in one of those.
        if wanted_s:
            classes = np.round(_CLASSES_PER_OCTAVE_OF_TIME * np.log2(times))
            aimed = self._costs(gains, times, overshoots, loads, times)
            near = (times > _QUICKEST * wanted_s) & (times < _SLOWEST * wanted_s)
            costs = np.where(near, aimed, costs + _OUT_OF_THE_RUNNING)
        else:
            classes = np.round(_CLASSES_PER_OCTAVE_OF_TI * np.log2(gains.kp / gains.ki))
        order = np.argsort(costs)
        _, leaders = np.unique((2 * classes + gains.on_measurement)[order], return_index=True)
        finalists = order[np.union1d(np.sort(leaders)[:_CLASS_FINALISTS], np.arange(min(_BEST_FINALISTS, len(order))))]
        gains, times, loads = gains.take(finalists), times[finalists], loads[finalists]
        steps = self._simulate(gains, np.maximum(times[:1], wanted_s or 0))
        if np.isinf(steps.response_times_s).all():  # the limits do not let the model get there
            return gains.take(0)
        costs = self._costs(gains, steps.response_times_s, steps.overshoots, loads, wanted_s)
        if wanted_s and (in_time := steps.response_times_s <= NEARLY_MET * wanted_s).any():
            costs = np.where(in_time, costs, np.inf)
        return gains.take(np.argmin(costs))

    def _costs(
        self, gains: Gains, times: Floats, overshoots: Floats, loads: Floats, wanted_s: float | Floats | None
    ) -> Floats:
        times = times.clip(max=_NEVER_S)
        costs = np.log(loads) + 2 * np.log1p(_OVERSHOOT_WEIGHT * np.maximum(overshoots - _FREE_OVERSHOOT, 0))
        costs += _DERIVATIVE_COST * (gains.kd > 0) + _FILTER_COST * (gains.filter_s != self.board.default_filter_s)
        if wanted_s is None:
            return costs + np.log(times)
        miss = np.maximum(abs(np.log(times / wanted_s)) - _FREE_TIME_ERROR, 0)
        costs += _GAIN_WEIGHT * np.log(gains.kp + gains.ki * wanted_s / _TIME_CONSTANTS) + _TIME_WEIGHT * miss
        # On a rig quicker than is wanted, P on measurement would meet the wish with needlessly high gains.
        quick = 1 + self.plant.growth < SETTLING_BAND ** (self._pid.period_s / wanted_s)
        return costs + np.where(quick, _ON_MEASUREMENT_COST_IF_QUICK, _ON_MEASUREMENT_COST) * gains.on_measurement

    def _simulate(self, gains: Gains, expected_s: Floats) -> StepResponses:
        """Steps under these gains, for long enough that the quickest is seen to stay in its band."""
        longest_s = _LONGEST_RUN * self.model.evidence.fitted * self.model.dt
        seconds = _FIRST_RUN * float(expected_s[0]) if expected_s[0] < _NEVER_S else longest_s
        while True:
            steps = simulate(self.plant, self._pid, gains, self.start, seconds)
            stays = _LONG_ENOUGH * steps.response_times_s.min() < seconds
            if stays or seconds >= longest_s or steps.time_s[-1] < _CUT_SHORT * seconds:
                return steps
            seconds *= _LONGER

    def _checked_level(self, level: float) -> float:
        low, high = self.model.ranges[self.output]
        margin = _EXTRAPOLATION * (high - low)
        if not low - margin <= level <= high + margin:
            raise InputError(f'the model saw "{self.output}" only from {low:.4g} to {high:.4g}, not at {level:g}.')
        return level

    def _idle_level(self) -> float:
        """Where the rig stands with its input off, as far as the model saw; or a small step away, if that is here."""
        low, high = self.model.ranges[self.output]
        off, small = np.clip(0, *self.limits), _SMALL_STEP * (high - low)
        levels = float(np.clip(0, low, high)), low, high
        efforts = [abs(self.plant.rest_at(level)[1][self.plant.column] - off) / np.ptp(self.limits) for level in levels]
        level = self._holdable(levels[int(np.argmin(np.round(efforts, 1)))])
        if self.plant.unstable or abs(level - self.setpoint) < small:
            return self.setpoint - small if self.setpoint - small >= low else self.setpoint + small
        return level

    def _holdable(self, level: float) -> float:
        """The nearest level to this one, on the way to the set-point, at which the limits let the rig rest."""
        if self.plant.can_rest_at(level):
            return level
        near = self.setpoint
        for _ in range(_BISECTIONS):
            middle = (level + near) / 2
            level, near = (level, middle) if self.plant.can_rest_at(middle) else (middle, near)
        return near

    def _why_untrusted(self) -> str | None:
        trust = self.model.trust
        reasons = [
            reason for code, reason in zip(trust.codes, trust.reasons, strict=True) if code not in _BEARABLE_CODES
        ]
        return f"the model is not trusted, so it gives no gains. {' '.join(reasons)}" if reasons else None

    def _why_none(self, grid: SafeGains, nominal: Flags, robust: Flags) -> str:
        if robust.any():
            advice = self._advise_less_noise()
            return f"every PID that holds this model would shake the input with the sensor's noise. {advice}"
        if nominal.any():
            return f"no PID is safe on all the models that the data allows. {self._advise_experiment(grid)}"
        return (
            f"no PID run every {self.sample_time_ms} ms holds this model with safe margins. A shorter "
            "--sample-time may; otherwise it needs more than a PID, as `rtsid run --track` designs."
        )

    def _notes(
        self, grid: SafeGains, nominal: Flags, robust: Flags, quiet: Flags, evaluation: Evaluation
    ) -> Iterator[str]:
        reached = grid.most_integral_gain(robust & quiet)
        if (ratio := grid.most_integral_gain(nominal & quiet) / reached) > _WORTH_A_NOTE:
            yield f"Doubt about the rig costs a factor of {ratio:,.1f} in Ki. {self._advise_experiment(grid)}"
        elif not self.model.trust.ok:
            yield f"The model is rough, but good enough for these gains. {self._advise_experiment(grid)}"
        shaken = (evaluation.input_noise or 0) > _UNSTABLE[0].noise * np.ptp(self.limits)
        if shaken or grid.most_integral_gain(robust) / reached > _WORTH_A_NOTE**2:
            yield f"The sensor's noise holds the gains down. {self._advise_less_noise()}"
        if evaluation.margins and evaluation.margins.peak_sensitivity > _THIN_MARGINS:
            yield "These margins are thin, but no PID at this sample time has better ones."
        low, high = self.limits
        if evaluation.response_time_s == math.inf:
            yield f'The model does not settle there with "{self.input}" from {low:g} to {high:g}. Check --limits.'
        elif min(self.holding_input - low, high - self.holding_input) < _AT_A_LIMIT * (high - low):
            yield f'"{self.input}" holds it at one end of its range, so it pushes one way only. If not, give --limits.'

    def _advise_experiment(self, grid: SafeGains) -> str:
        half = max(grid.ultimate_s, _SHORTEST_HOLD * self.model.dt)
        return (
            f'To sharpen it, switch "{self.input}" between two levels far apart about every {half:.2g} s, ten times, '
            f'with "{self.output}" near {self.setpoint:.3g}, and fit that log too.'
        )

    def _advise_less_noise(self) -> str:
        return (
            f'"{self.output}" has {self.plant.noise:.2g} RMS of it. A better sensor would help, or a longer '
            "--sample-time with the readings averaged, or wider --limits if the input has them."
        )


def _choose(kind: str, name: str | None, known: tuple[str, ...]) -> int:
    if not known:
        raise InputError(f"the model has no {kind}, so there is no loop to tune. If it got a step, fit with --step.")
    index = names.find(name, known) if name else 0 if len(known) == 1 else None
    if index is None:
        raise InputError(f"choose the loop's {kind} with --{kind}. The model has: {', '.join(known)}.")
    return index
