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
from rtsid.arrays import Flags, Floats
from rtsid.identify import grow
from rtsid.identify.budget import Budget, cost
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.latent_grow import add_latent_units, one_more_state
from rtsid.identify.latent_starts import OUTPUT_ERROR_NOISE, SubspaceStart, SubspaceStarts
from rtsid.identify.prediction_error import MemberFit, refine, tune_noise
from rtsid.identify.samples import Samples
from rtsid.identify.selection import Candidate, best, clearly_better
from rtsid.identify.stability import StabilityTests
from rtsid.model.latent import FAINT_REST, FAINTEST_REST, MOST_STATES, LatentModel, rest_map
from rtsid.model.member import FAR, no_limits

USUAL_SECONDS = 2.4
_ROWS = 2400  # that a fit sees in the first round, with the usual effort
_ROWS_BY_EFFORT = 0.4  # the power of the effort by which they grow
_MOST_JACOBIAN = 12e6  # numbers, which is 96 MB

# Levenberg-Marquardt:
_FIT_SHARES = np.array([0.15, 0, 0, 0.85])  # how much the filter's errors and the free runs' count in a fit
_STEPS = 8  # between two looks at the held-out error
_TOLERANCE = 2e-3
_PLAIN_PASSES_A_STEP = 2.5  # beside the one with gradients
_FIRST_FIT_SHARE = 0.1  # of the work that is left
_MOST_FIRST_STEPS = 5
_FEWEST_LAST_STEPS = 5  # that the last fit must afford, which sets its rows
_MOST_LAST_STEPS = 20

# The linear model, in log error:
_AS_GOOD = 0.02  # the lowest order this near to the best is its order
_HOPED_FROM_FITTING = 0.7  # the most that fitting may gain on a start

# The race. For each round: its share of the work that is left, the most runners, and its rows over those of the first.
_ROUNDS = ((0.33, 5, 1), (0.3, 2, 1), (0.65, 1, 2))
_FEWEST_STEPS = 24  # that a runner must be able to afford in a round
_COST_HANDICAP = 0.15  # the power of a start's cost by which it is handicapped
_ENOUGH_STEPS = 200  # a start that cannot afford so many in all is handicapped three times as much
_HOPELESS = 1.6  # times the leader's rank: such a runner drops out
_STALLED = 0.93  # a fit whose rank stays above this share of what it was needs another part, not more steps
_PROGRESS = 0.99  # a move whose rank stays above this share of the best is a miss
_MOST_MISSES = 3  # in a row
_FIRST_UNITS = 4

_WORTH_A_LOAD = 0.25  # in log error: what a tuned filter must gain over an output-error one
_WORTH_AN_EXACT_REST = 1.03  # times the error: what an exact start from rest may cost in the starts from motion
_LIMIT_OVER_SEEN = 4.0  # times the largest state seen. Hinges grow without bound, so a stray run is stopped there

InReach = Callable[[Candidate, CrossValidation], bool]
"""Says whether a candidate, fitted on these windows, could yet beat the best NARX model."""
Move = Callable[["LatentSearch", MemberFit, Budget, np.random.Generator], MemberFit | None]
"""Grows a fit by one part, or gives None if it has nothing to offer."""


@dataclass(frozen=True)
class _Runner:
    """One line of descent in the race: its best candidate so far, and the moves that it has made."""

    leader: Candidate
    seed: tuple[int, ...]
    opening: tuple[Move, ...]
    """Its first moves. The later ones go round `_USUAL_MOVES`."""
    moves: int = 0
    stalled: bool = True

    def move(self, number: int) -> Move:
        later = number - len(self.opening)
        return self.opening[number] if later < 0 else _USUAL_MOVES[later % len(_USUAL_MOVES)]


class LatentSearch:
    """One search. `noise` is each output's RMS error one step ahead, and `seconds` the work to do."""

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
        self._budget, self._seconds, self._effort = Budget(seconds), seconds, max(seconds / USUAL_SECONDS, 1)
        self._rows = int(_ROWS * self._effort**_ROWS_BY_EFFORT)
        self._rows = len(samples) if len(samples) < 2 * self._rows else self._rows
        self._validation = CrossValidation.alternating(samples, horizon, self._rows, feedback)
        self._stability, self._first_fits = StabilityTests(samples, bool(feedback)), dict[int, Candidate]()
        self._starts = SubspaceStarts(
            self._validation, feedthrough, (noise / samples.scaling.y_scale) ** 2, self._budget
        )

    def run(
        self, delays: tuple[int, ...], cores: int, progress: Callable[[float], None], in_reach: InReach
    ) -> Iterator[tuple[Candidate, CrossValidation]]:
        """Yields candidates, each with the windows that it was judged on.

        They are the linear model, the race's winner if that is clearly better, and the best of those after a fit to
        more rows. `delays` are those that the ARX models found.
        """
        if not (starts := self._starts.by_order(delays)):
            return
        first_windows = self._validation
        least = min(start.score for start in starts.values())
        order = min(n for n, start in starts.items() if start.score < least + _AS_GOOD)
        self._stability.calibrate([self._stability.errors(self._starts.fit(starts[order]).member)])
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

    def _lowest_order(self, starts: dict[int, SubspaceStart], order: int) -> Candidate:
        """The linear model: the fitted start of this order, or a lower one while those rank better.

        A start of the right order may be poor until it is fitted.
        """
        linear = self._first_fit(starts[order])
        hopeful = [
            starts[n] for n in starts if n < order and starts[n].score < starts[order].score + _HOPED_FROM_FITTING
        ]
        if drifting := [
            start for start in hopeful if start.drifts
        ]:  # a load can do the work of the states that only follow a drift
            linear = best([linear, self._first_fit(min(drifting, key=lambda start: start.score))])
        for start in sorted(hopeful, key=lambda start: -start.realization.order):
            if start.realization.order >= linear.order:
                continue
            if not self._validation.is_white(linear.errors) or (lower := self._first_fit(start)).rank > linear.rank:
                break
            linear = lower
        return linear

    def _first_fit(self, start: SubspaceStart) -> Candidate:
        """The start after a few steps. Each order is fitted only once."""
        if (order := start.realization.order) not in self._first_fits:
            fit = self._starts.fit(start)
            steps = int(np.clip(_FIRST_FIT_SHARE * self._budget.left / self._step_cost(fit), 1, _MOST_FIRST_STEPS))
            self._first_fits[order] = self._refine(self._retuned(fit, self._budget), self._budget, steps)
        return self._first_fits[order]

    def _line_up(self, starts: dict[int, SubspaceStart], linear: Candidate) -> list[_Runner]:
        """The runners of the first round.

        The linear fit of a nonlinear rig says little of its order, so cheap orders go first, and some higher ones too.
        """
        costs = {n: self._step_cost(self._starts.fit(start)) for n, start in starts.items() if n <= linear.order + 2}
        dear = self._budget.left / _ENOUGH_STEPS
        orders = sorted(
            costs, key=lambda n: starts[n].score + _COST_HANDICAP * math.log(costs[n] * max(costs[n] / dear, 1) ** 2)
        )
        orders = [n for n in orders if n >= orders[0]][:3] + [n for n in orders if n < orders[0]][:1]
        count = self._runners(0, costs[orders[0]])
        entries = [
            (orders[0], ()),
            *((n, ()) for n in orders[1:3]),
            (orders[0], _CURVE_MOVES),
            *((n, ()) for n in orders[3:]),
        ]
        entries = [entries[i % len(entries)] for i in range(count)]
        fits = {n: self._first_fit(starts[n]) for n in dict(entries)}
        return [_Runner(fits[n], (n, seed), opening) for seed, (n, opening) in enumerate(entries)]

    def _runners(self, number: int, step_cost: float) -> int:
        """How many runners the round of this number can afford."""
        share, most, _ = _ROUNDS[number]
        affordable = int(share * self._budget.left / (_FEWEST_STEPS * step_cost))
        return max(min(most * max(round(math.log2(self._effort) / 2), 1), affordable), 1)

    def _race(
        self, runners: list[_Runner], cores: int, progress: Callable[[float], None], in_reach: InReach
    ) -> Candidate:
        """Runs the rounds of successive halving, and returns the winner."""
        with _mapper(cores) as map_runners:
            for number, (share, _, more) in enumerate(_ROUNDS):
                work, fit = share * self._budget.left, runners[0].leader.fit
                more = min(more, len(self._samples) // self._rows)
                if work < _STEPS * more * self._step_cost(fit):
                    continue
                if more > 1:
                    self._validation = self._windows(more * self._rows, fit)
                runners = runners[: self._runners(number, self._step_cost(fit))] if number else runners
                budgets = [Budget(work / len(runners)) for _ in runners]
                advanced, runners = map_runners(self._advance, runners, budgets), []
                for runner, budget in zip(advanced, budgets, strict=True):
                    runners.append(runner)
                    self._budget.left -= work / len(budgets) - budget.left
                    progress(min(1 - self._budget.left / self._seconds, 1))
                runners.sort(key=lambda runner: runner.leader.rank)
                runners = [runner for runner in runners if runner.leader.rank < _HOPELESS * runners[0].leader.rank]
                if not (runners[0].leader.member.nonlinearities or in_reach(runners[0].leader, self._validation)):
                    break
        return runners[0].leader

    def _advance(self, runner: _Runner, budget: Budget) -> _Runner:
        """One runner's round: it is fitted on, and whenever that stalls, makes its next move from its best so far."""
        moves, stalled, misses = runner.moves, runner.stalled, 0
        own = replace(runner.leader.fit, member=replace(runner.leader.member))  # a kernel is not shared between threads
        leader = current = replace(runner.leader, fit=own)
        with np.errstate(all="ignore"):
            if len(leader.errors) != len(self._validation.rows):
                leader = current = self._refine(own, budget, 2)
            base = leader.fit
            while budget.left > 0 and misses < _MOST_MISSES:
                start: MemberFit | None = current.fit
                if stalled:
                    base = base if misses else self._ready_to_grow(leader.fit, budget)
                    start = runner.move(moves)(self, base, budget, np.random.default_rng([*runner.seed, moves]))
                    current, moves, misses = leader, moves + 1, misses + 1
                if start:
                    before, current = current.rank, self._refine(start, budget, _STEPS)
                    stalled = current.rank > _STALLED * before
                if current.rank < leader.rank:
                    misses = 0 if current.rank < _PROGRESS * leader.rank else misses
                    leader, base = current, current.fit
        return _Runner(leader, runner.seed, runner.opening, moves, stalled or current is not leader)

    def _finish(self, leader: Candidate) -> Candidate:
        """A few more steps, on as many rows as the work that is left allows."""
        rows = self._validation.distinct_rows
        affordable = rows * self._budget.left / (_FEWEST_LAST_STEPS * self._step_cost(leader.fit))
        self._validation = self._windows(max(int(affordable), rows), leader.fit)
        return self._refine(leader.fit, self._budget, _MOST_LAST_STEPS)

    def _refine(self, start: MemberFit, budget: Budget, steps: int) -> Candidate:
        """Fits a start by up to this many steps, and ranks it with the stability tests."""
        # A fit would learn to lean on limits, so they are only put around what it ends with.
        unbounded = replace(start.member, limits=no_limits(start.member.order))
        fit = refine(replace(start, member=unbounded), self._validation, budget, steps, _FIT_SHARES, _TOLERANCE)
        if fit.member.shape.hidden:
            budget.spend(fit.member, self._validation)
            seen = np.abs(self._validation.states(fit.member)[:, : fit.member.order]).max(axis=0)
            fit = replace(fit, member=replace(fit.member, limits=np.fmin(_LIMIT_OVER_SEEN * seen, FAR) * [[-1], [1]]))
        budget.left -= self._step_cost(fit) / 4 + self._stability.work(fit.member)  # the former for the jackknife
        assert fit.errors is not None
        candidate = Candidate.of(fit, fit.errors, self._validation)
        return self._stability.ranked(candidate, self._stability.errors(fit.member), self._validation)

    def _windows(self, rows: int, fit: MemberFit) -> CrossValidation:
        rows = min(rows, int(_MOST_JACOBIAN / (len(fit.member.noise) * np.count_nonzero(fit.prior_or_vague.deviation))))
        return CrossValidation.alternating(self._samples, self._horizon, rows, self._feedback)

    def _step_cost(self, fit: MemberFit) -> float:
        """The work of one Levenberg-Marquardt step."""
        traced = int(np.count_nonzero(fit.prior_or_vague.deviation))
        plain = cost(fit.member, self._validation, replays=True)
        return cost(fit.member, self._validation, traced) + _PLAIN_PASSES_A_STEP * plain

    def _retuned(self, fit: MemberFit, budget: Budget) -> MemberFit:
        power = self._validation.mean_squares(self._validation.errors(fit.member))[0] / self._samples.scaling.y_step**2
        return tune_noise(fit, self._validation, budget, power)

    def _ready_to_grow(self, fit: MemberFit, budget: Budget) -> MemberFit:
        """The fit with noise on the readings alone (an output-error model), unless it clearly needs more.

        A filter that follows the readings closely hides the very misfit that new parts are to learn.
        """
        validation = self._validation
        variance = validation.mean_squares(validation.errors(fit.member))[0]
        plain = replace(fit, member=replace(fit.member, noise=np.outer(variance, OUTPUT_ERROR_NOISE)))
        if not fit.member.nonlinearities:
            return plain
        tuned = self._retuned(fit, budget)
        scores = [np.log(validation.score(validation.errors(each.member))).mean() for each in (plain, tuned)]
        return tuned if scores[1] < scores[0] - _WORTH_A_LOAD else plain

    def _units(self, fit: MemberFit, budget: Budget, random: np.random.Generator) -> MemberFit | None:
        count = max(fit.member.shape.hidden // 2, 2) if fit.member.shape.hidden else _FIRST_UNITS
        return add_latent_units(fit, count, self._validation, budget, random)

    def _state(self, fit: MemberFit, budget: Budget, random: np.random.Generator) -> MemberFit | None:
        return one_more_state(fit, self._validation, random) if fit.member.order < MOST_STATES else None

    def _input_curve(self, fit: MemberFit, budget: Budget, random: np.random.Generator) -> MemberFit | None:
        return grow.input_curve(fit, self._samples) if any(self._samples.moved) else None

    def _sensor_curve(self, fit: MemberFit, budget: Budget, random: np.random.Generator) -> MemberFit | None:
        return grow.sensor_curve(fit, self._samples)


@contextmanager
def _mapper(cores: int) -> Iterator[Callable[..., Iterator[_Runner]]]:
    """A `map` that uses this many threads."""
    if cores == 1:
        yield map
        return
    # This import fails once the main thread has ended, and a run may outlive it.
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(cores) as pool:
        yield pool.map


def _with_rest(candidate: Candidate, validation: CrossValidation) -> Candidate:
    """The candidate with its `rest` table, from its linear part plus the straight lines that best follow its units."""
    member: LatentModel = candidate.member
    inputs = validation.samples.delayed_inputs(member.shape.delays)[validation.rows]
    features = np.column_stack([np.ones(len(inputs)), validation.states(member)[:, : member.order], inputs])
    drives = features @ member.parts.hidden.T
    roots = np.hypot(1, drives)
    units = np.where(member.shape.hinges, roots - 1, drives / roots)
    linear = member.parts.linear + member.parts.mixing @ np.linalg.lstsq(features, units, rcond=1e-6)[0].T
    wary, exact = (replace(member, rest=rest_map(linear, member.order, each)) for each in (FAINT_REST, FAINTEST_REST))
    harm = validation.score(validation.errors(exact)) / validation.score(validation.errors(wary))
    return replace(candidate, fit=replace(candidate.fit, member=exact if harm.mean() < _WORTH_AN_EXACT_REST else wary))


_USUAL_MOVES = LatentSearch._units, LatentSearch._units, LatentSearch._state
_CURVE_MOVES = LatentSearch._input_curve, LatentSearch._sensor_curve
