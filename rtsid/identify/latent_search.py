"""The search for a model with latent states: subspace starts, then a race of fits that grow while it pays.

The race is successive halving. Each round shares its work equally among the runners, and the better ones go on. A
runner's work is its own, so a round gives the same result on any number of cores.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from rtsid._identify import Feedback
from rtsid.identify import grow
from rtsid.identify.budget import Budget, cost
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.latent_grow import add_latent_units, one_more_state
from rtsid.identify.latent_starts import STEADY, Start, Starts
from rtsid.identify.prediction_error import Fit, refine, tune_noise
from rtsid.identify.samples import Samples
from rtsid.identify.selection import Candidate, best, clearly_better
from rtsid.identify.stability import StabilityTests
from rtsid.model.latent import FAINT_REST, FAINTEST_REST, MOST_STATES, LatentModel, rest_map
from rtsid.model.member import FAR, Flags, Floats, no_limits

USUAL_SECONDS = 2.4
_ROWS = 2400  # that a fit sees in the first round, with the usual effort
_MOST_JACOBIAN = 12e6  # numbers, which is 96 MB
_STEPS, _TOLERANCE = 8, 2e-3  # of Levenberg-Marquardt, between two looks at the held-out error
_STALLED = 0.93  # a fit whose rank falls by less than this needs another part, not more steps
_BANDS = np.array([0.15, 0, 0, 0.85])  # how much the filter's errors and the free runs' count in a fit
_AS_GOOD = 0.02  # in log error: the lowest order this near to the best is the order of the linear model
_FITTING_GAINS = 0.7  # the most, in log error, that fitting is hoped to gain on a start
_THRIFT = 0.15  # the power of a start's cost by which it is handicapped in the race
# For each round: its share of the work that is left, the most runners, and its rows over those of the first.
_ROUNDS = ((0.33, 5, 1), (0.3, 2, 1), (0.65, 1, 2))
_FEWEST_STEPS = 24  # that a runner must be able to afford in a round
_ENOUGH_STEPS = 200  # a start that cannot afford so many in all is handicapped three times as much
_HOPELESS = 1.6  # times the leader's rank
_WORTH_A_LOAD = 0.25  # in log error
_HARMLESS = 1.03  # times the error: an exact start from rest is worth this much in the starts from motion
_ROOM = 4.0  # times the largest state seen: hinges grow without bound, so a run that goes astray is stopped there
_FIRST_UNITS = 4
_MOST_MISSES = 3  # moves in a row that bring nothing

InReach = Callable[[Candidate, CrossValidation], bool]
"""Says whether a candidate, fitted on these windows, could yet beat the best NARX model."""
Move = Callable[["LatentSearch", Fit, Budget, np.random.Generator], Fit | None]


@dataclass(frozen=True)
class _Runner:
    leader: Candidate
    seed: tuple[int, ...]
    opening: tuple[Move, ...]
    """Its first moves. The later ones go round `_CYCLE`."""
    moves: int = 0
    stalled: bool = True

    def move(self, number: int) -> Move:
        later = number - len(self.opening)
        return self.opening[number] if later < 0 else _CYCLE[later % len(_CYCLE)]


class LatentSearch:
    """`noise` is each output's RMS error one step ahead, and `seconds` the work to do."""

    def __init__(
        self,
        samples: Samples,
        horizon: int,
        feedback: Feedback | None,
        feedthrough: Flags,
        noise: Floats,
        seconds: float,
    ) -> None:
        self._samples, self._horizon, self._feedback = samples, horizon, feedback
        self._budget, self._seconds, self._plenty = Budget(seconds), seconds, max(seconds / USUAL_SECONDS, 1)
        self._rows = int(_ROWS * self._plenty**0.4)
        self._rows = len(samples) if len(samples) < 2 * self._rows else self._rows
        self._validation = CrossValidation.alternating(samples, horizon, self._rows, feedback)
        self._endurance, self._first_fits = StabilityTests(samples, bool(feedback)), dict[int, Candidate]()
        self._starts = Starts(self._validation, feedthrough, (noise / samples.scaling.y_scale) ** 2, self._budget)

    def run(
        self, delays: tuple[int, ...], cores: int, progress: Callable[[float], None], in_reach: InReach
    ) -> Iterator[tuple[Candidate, CrossValidation]]:
        """The linear model, the race's winner if clearly better, and the best after more rows; with their windows."""
        if not (starts := self._starts.by_order(delays)):
            return
        first_windows = self._validation
        least = min(start.score for start in starts.values())
        order = min(n for n, start in starts.items() if start.score < least + _AS_GOOD)
        self._endurance.calibrate([self._endurance.errors(self._starts.fit(starts[order]).member)])
        winner = linear = self._lowest_order(starts, order)
        yield _with_rest(linear, first_windows), first_windows
        affordable = self._budget.left > _FEWEST_STEPS * self._step_cost(linear.fit) / 2
        if affordable and not self._validation.is_white(linear.errors):
            raced = self._race(self._line_up(starts, linear), cores, progress, in_reach)
            rejudged = linear if self._validation is first_windows else self._refine(linear.fit, self._budget, 0)
            if raced.rank < rejudged.rank and clearly_better(raced, rejudged, self._validation):
                winner = raced
                yield _with_rest(raced, self._validation), self._validation
            else:
                winner = rejudged
        if in_reach(winner, self._validation):
            finished = self._finish(winner)
            yield _with_rest(finished, self._validation), self._validation

    @property
    def unspent(self) -> float:
        return self._budget.left

    def _lowest_order(self, starts: dict[int, Start], order: int) -> Candidate:
        """A start of the right order may be poor until it is fitted, so lower ones are tried while they rank better."""
        linear = self._first_fit(starts[order])
        hopeful = [starts[n] for n in starts if n < order and starts[n].score < starts[order].score + _FITTING_GAINS]
        if drifting := [start for start in hopeful if start.drifts]:  # its load saves the states that follow a drift
            linear = best([linear, self._first_fit(min(drifting, key=lambda start: start.score))])
        for start in sorted(hopeful, key=lambda start: -start.realization.order):
            if start.realization.order >= linear.order:
                continue
            if not self._validation.is_white(linear.errors) or (lower := self._first_fit(start)).rank > linear.rank:
                break
            linear = lower
        return linear

    def _first_fit(self, start: Start) -> Candidate:
        if (order := start.realization.order) not in self._first_fits:
            fit = self._starts.fit(start)
            steps = int(np.clip(0.1 * self._budget.left / self._step_cost(fit), 1, 5))
            self._first_fits[order] = self._refine(self._retuned(fit, self._budget), self._budget, steps)
        return self._first_fits[order]

    def _line_up(self, starts: dict[int, Start], linear: Candidate) -> list[_Runner]:
        """The linear fit of a curved rig says little of its order, so cheap ones go first, and some higher ones too."""
        costs = {n: self._step_cost(self._starts.fit(start)) for n, start in starts.items() if n <= linear.order + 2}
        dear = self._budget.left / _ENOUGH_STEPS
        orders = sorted(
            costs, key=lambda n: starts[n].score + _THRIFT * math.log(costs[n] * max(costs[n] / dear, 1) ** 2)
        )
        orders = [n for n in orders if n >= orders[0]][:3] + [n for n in orders if n < orders[0]][:1]
        count = self._runners(0, costs[orders[0]])
        entries = [
            (orders[0], ()),
            *((n, ()) for n in orders[1:3]),
            (orders[0], _CURVES),
            *((n, ()) for n in orders[3:]),
        ]
        entries = [entries[i % len(entries)] for i in range(count)]
        fits = {n: self._first_fit(starts[n]) for n in dict(entries)}
        return [_Runner(fits[n], (n, seed), opening) for seed, (n, opening) in enumerate(entries)]

    def _runners(self, number: int, step_cost: float) -> int:
        share, most, _ = _ROUNDS[number]
        affordable = int(share * self._budget.left / (_FEWEST_STEPS * step_cost))
        return max(min(most * max(round(math.log2(self._plenty) / 2), 1), affordable), 1)

    def _race(
        self, runners: list[_Runner], cores: int, progress: Callable[[float], None], in_reach: InReach
    ) -> Candidate:
        with _mapper(cores) as spread:
            for number, (share, _, more) in enumerate(_ROUNDS):
                work, fit = share * self._budget.left, runners[0].leader.fit
                more = min(more, len(self._samples) // self._rows)
                if work < _STEPS * more * self._step_cost(fit):
                    continue
                if more > 1:
                    self._validation = self._windows(more * self._rows, fit)
                runners = runners[: self._runners(number, self._step_cost(fit))] if number else runners
                budgets = [Budget(work / len(runners)) for _ in runners]
                advanced, runners = spread(self._advance, runners, budgets), []
                for runner, budget in zip(advanced, budgets, strict=True):
                    runners.append(runner)
                    self._budget.left -= work / len(budgets) - budget.left
                    progress(min(1 - self._budget.left / self._seconds, 1))
                runners.sort(key=lambda runner: runner.leader.rank)
                runners = [runner for runner in runners if runner.leader.rank < _HOPELESS * runners[0].leader.rank]
                if not (runners[0].leader.member.curves or in_reach(runners[0].leader, self._validation)):
                    break
        return runners[0].leader

    def _advance(self, runner: _Runner, budget: Budget) -> _Runner:
        """Fit on; whenever that stalls, make the next move from the best so far."""
        moves, stalled, misses = runner.moves, runner.stalled, 0
        own = replace(runner.leader.fit, member=replace(runner.leader.member))  # a kernel is not shared between threads
        leader = current = replace(runner.leader, fit=own)
        with np.errstate(all="ignore"):
            if len(leader.errors) != len(self._validation.rows):
                leader = current = self._refine(own, budget, 2)
            base = leader.fit
            while budget.left > 0 and misses < _MOST_MISSES:
                start: Fit | None = current.fit
                if stalled:
                    base = base if misses else self._ready_to_grow(leader.fit, budget)
                    start = runner.move(moves)(self, base, budget, np.random.default_rng([*runner.seed, moves]))
                    current, moves, misses = leader, moves + 1, misses + 1
                if start:
                    before, current = current.rank, self._refine(start, budget, _STEPS)
                    stalled = current.rank > _STALLED * before
                if current.rank < leader.rank:
                    leader, base, misses = current, current.fit, 0 if current.rank < 0.99 * leader.rank else misses
        return _Runner(leader, runner.seed, runner.opening, moves, stalled or current is not leader)

    def _finish(self, leader: Candidate) -> Candidate:
        """A few more steps, on as many rows as the work that is left allows."""
        rows = self._validation.distinct_rows
        affordable = rows * self._budget.left / (5 * self._step_cost(leader.fit))
        self._validation = self._windows(max(int(affordable), rows), leader.fit)
        return self._refine(leader.fit, self._budget, 20)

    def _refine(self, start: Fit, budget: Budget, steps: int) -> Candidate:
        # A fit would learn to lean on limits, so they are only put around what it ends with.
        unbounded = replace(start.member, limits=no_limits(start.member.order))
        fit = refine(replace(start, member=unbounded), self._validation, budget, steps, _BANDS, _TOLERANCE)
        if fit.member.shape.hidden:
            budget.spend(fit.member, self._validation)
            seen = np.abs(self._validation.states(fit.member)[:, : fit.member.order]).max(axis=0)
            fit = replace(fit, member=replace(fit.member, limits=np.fmin(_ROOM * seen, FAR) * [[-1], [1]]))
        budget.left -= self._step_cost(fit) / 4 + self._endurance.work(fit.member)  # the former for the jackknife
        assert fit.errors is not None
        candidate = Candidate.of(fit, fit.errors, self._validation)
        return self._endurance.ranked(candidate, self._endurance.errors(fit.member), self._validation)

    def _windows(self, rows: int, fit: Fit) -> CrossValidation:
        rows = min(rows, int(_MOST_JACOBIAN / (len(fit.member.noise) * np.count_nonzero(fit.prior_or_vague.deviation))))
        return CrossValidation.alternating(self._samples, self._horizon, rows, self._feedback)

    def _step_cost(self, fit: Fit) -> float:
        traced = int(np.count_nonzero(fit.prior_or_vague.deviation))
        return cost(fit.member, self._validation, traced) + 2.5 * cost(fit.member, self._validation, replays=True)

    def _retuned(self, fit: Fit, budget: Budget) -> Fit:
        power = self._validation.mean_squares(self._validation.errors(fit.member))[0] / self._samples.scaling.y_step**2
        return tune_noise(fit, self._validation, budget, power)

    def _ready_to_grow(self, fit: Fit, budget: Budget) -> Fit:
        """With noise on the readings alone, as in an output-error fit, unless a curved model clearly needs more.

        A filter that follows the readings closely hides the very misfit that new parts are to learn.
        """
        validation = self._validation
        variance = validation.mean_squares(validation.errors(fit.member))[0]
        plain = replace(fit, member=replace(fit.member, noise=np.outer(variance, STEADY)))
        if not fit.member.curves:
            return plain
        tuned = self._retuned(fit, budget)
        scores = [np.log(validation.score(validation.errors(each.member))).mean() for each in (plain, tuned)]
        return tuned if scores[1] < scores[0] - _WORTH_A_LOAD else plain

    def _units(self, fit: Fit, budget: Budget, random: np.random.Generator) -> Fit | None:
        count = max(fit.member.shape.hidden // 2, 2) if fit.member.shape.hidden else _FIRST_UNITS
        return add_latent_units(fit, count, self._validation, budget, random)

    def _state(self, fit: Fit, budget: Budget, random: np.random.Generator) -> Fit | None:
        return one_more_state(fit, self._validation, random) if fit.member.order < MOST_STATES else None

    def _input_curve(self, fit: Fit, budget: Budget, random: np.random.Generator) -> Fit | None:
        return grow.input_curve(fit, self._samples, 4) if any(self._samples.moved) else None

    def _sensor_curve(self, fit: Fit, budget: Budget, random: np.random.Generator) -> Fit | None:
        return grow.sensor_curve(fit, self._samples, 3)


@contextmanager
def _mapper(cores: int) -> Iterator[Callable[..., Iterator[_Runner]]]:
    if cores == 1:
        yield map
        return
    # This import fails once the main thread has ended, and a run may outlive it.
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(cores) as pool:
        yield pool.map


def _with_rest(candidate: Candidate, validation: CrossValidation) -> Candidate:
    """With the states of rest of its linear part, plus the straight lines that best follow its units."""
    member: LatentModel = candidate.member
    inputs = validation.samples.delayed_inputs(member.shape.delays)[validation.rows]
    features = np.column_stack([np.ones(len(inputs)), validation.states(member)[:, : member.order], inputs])
    drives = features @ member.parts.hidden.T
    roots = np.hypot(1, drives)
    units = np.where(member.shape.hinges, roots - 1, drives / roots)
    linear = member.parts.linear + member.parts.mixing @ np.linalg.lstsq(features, units, rcond=1e-6)[0].T
    wary, exact = (replace(member, rest=rest_map(linear, member.order, each)) for each in (FAINT_REST, FAINTEST_REST))
    harm = validation.score(validation.errors(exact)) / validation.score(validation.errors(wary))
    return replace(candidate, fit=replace(candidate.fit, member=exact if harm.mean() < _HARMLESS else wary))


_CYCLE = LatentSearch._units, LatentSearch._units, LatentSearch._state
_CURVES = LatentSearch._input_curve, LatentSearch._sensor_curve
