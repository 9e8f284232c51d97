"""The best linear start of each order for a model with latent states, by subspace identification."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Flags, Floats, Rows
from rtsid.identify.budget import Budget
from rtsid.identify.cross_validation import CrossValidation, bounded
from rtsid.identify.prediction_error import MemberFit, Prior
from rtsid.identify.subspace import Realization, Subspace
from rtsid.lti import Linear, spectral_radius
from rtsid.model.latent import LatentModel, LatentShape, rest_map
from rtsid.model.member import DRIFT_PERSISTENCE, LONGEST_DELAY, PERSISTENCE, no_limits

_ORDERS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 28, 32, 40, 48)
_MOST_DENSE = 8  # states: a larger A is fitted in modal form
_KEPT_RECIPES = 3  # from the highest dense order on, where each try is dear
_WORTH_A_STATE = 0.01  # the fall in log error that shows that the order is still too low
_OVERHEAD = 5e-4  # the work of making a start, in seconds

# The past horizon of the subspace method:
_LONGEST_PAST = 40  # rows
_MOST_COLUMNS = 320  # rows times signals
_ROWS_A_COLUMN = 12
_GRAM_ROWS = 6  # times the rows that a fit sees

_WEIGHT_PRIOR = 0.6  # a weight's deviation from its start, over its state's usual change in a sample
_MOST_SLOWING = 1.5  # how many times slower a fit may make a mode that outlasts the windows

# Rows of a noise table, with the variances over that of the error one step ahead.
OUTPUT_ERROR_NOISE = (1.0, 0.03, 0.0, 0.0)
_DRIFTING_NOISE = (0.5, 0.03, 500.0, DRIFT_PERSISTENCE)

# A response of third order passes this share of its size this many samples after its dead time.
_RISEN_SHARE = 0.03
_RISING_SAMPLES = 4
_WORTH_A_DELAY = 3  # samples of dead time, from which starts are made again with it as a delay


class SubspaceStart(NamedTuple):
    """A linear model that has not been fitted yet, with its delays and its row of the noise table."""

    realization: Realization
    delays: tuple[int, ...]
    noise: tuple[float, ...] = OUTPUT_ERROR_NOISE
    score: float = np.inf
    """The log of its free runs' error where it was fitted, raised as Akaike's criterion would for its weights."""

    @property
    def drifts(self) -> bool:
        return self.noise == _DRIFTING_NOISE


class SubspaceStarts:
    """Makes and scores the starts. `variance` is that of each scaled output's error one step ahead."""

    def __init__(self, validation: CrossValidation, feedthrough: Flags, variance: Floats, budget: Budget) -> None:
        self._validation, self._feedthrough, self._variance, self._budget = validation, feedthrough, variance, budget

    def by_order(self, found_delays: tuple[int, ...]) -> dict[int, SubspaceStart]:
        """The best start of each order.

        Three sets of delays are tried: none, about those that the ARX models found, and the dead times that the best of
        those starts shows.
        """
        # A state can stand in for a sample of delay, but nothing can undo one too many.
        shortened = np.where(self._feedthrough, 0, np.maximum(np.array(found_delays, int) - 1, 0))
        guesses = list(dict.fromkeys([(0,) * len(found_delays), tuple(shortened.tolist())]))
        if not (starts := self._rising_orders(guesses)):
            return {}
        top = min(starts.values(), key=lambda start: start.score)
        dead = _dead_times(top, self._validation.horizon)
        shown = tuple(np.minimum(dead + top.delays, LONGEST_DELAY).tolist())
        if dead.max(initial=0) >= _WORTH_A_DELAY and shown not in guesses:
            _keep_better(starts, self._rising_orders([shown]).values())
        return self._with_reductions(starts)

    def _rising_orders(self, guesses: list[tuple[int, ...]]) -> dict[int, SubspaceStart]:
        """The best of the recipes at each order in turn, until more states bring nothing."""
        recipes, leading = self._recipes(guesses), 1
        starts: dict[int, SubspaceStart] = {}
        for n in _ORDERS:
            recipes = [recipe for recipe in recipes if n <= len(recipe[1])]
            if not recipes or n > 2 * leading + 4:
                break
            tried = [
                self._screen(SubspaceStart(space.realize(basis[:n], self._feedthrough), delays))
                for space, basis, delays in recipes
            ]
            ranking = np.argsort([start.score for start in tried], kind="stable").tolist()
            starts[n] = tried[ranking[0]]
            leading = n if starts[n].score < starts[leading].score - _WORTH_A_STATE else leading
            if n >= _MOST_DENSE:
                recipes = [recipes[i] for i in ranking[:_KEPT_RECIPES]]
        return starts

    def fit(self, start: SubspaceStart) -> MemberFit[LatentModel]:
        """The start as `refine` takes it, with a prior that holds each weight near where the subspace method put it."""
        realization, n = start.realization, start.realization.order
        realization, fitted = realization.modal() if n > _MOST_DENSE else (realization, np.ones((n, n), bool))
        member = self._member(start._replace(realization=realization))
        deviation = np.outer(
            _WEIGHT_PRIOR * np.append(realization.rates, np.ones(len(member.noise))), np.ones(1 + n + len(start.delays))
        )
        deviation[:n, 1 : 1 + n] *= fitted
        deviation[n:, 1 + n :] *= self._feedthrough
        # Windows cannot time a mode that outlasts them, and a fit would slow it further until it followed any drift.
        slowest = min(1 - spectral_radius(realization.linear[:n, 1 : 1 + n]), 1 / self._validation.horizon)
        radius = 1 - max(slowest, 0) / _MOST_SLOWING
        return MemberFit.initial(member, Prior(member.weights, deviation.ravel(), radius=radius))

    def _longest_past(self) -> int:
        """The longest past horizon, in rows, that the samples allow. It is 0 if they are too few."""
        samples, width = self._validation.samples, len(self._variance) + len(self._feedthrough)
        longest = min(
            len(samples) // (_ROWS_A_COLUMN * width),
            _MOST_COLUMNS // width,
            int(samples.lengths.max()) // 4,
            _LONGEST_PAST,
        )
        return longest * (longest >= 2 and int(np.count_nonzero(samples.ages >= 2 * longest)) >= 4 * longest * width)

    def _subspace(self, delays: tuple[int, ...], past: int, differenced: bool = False) -> Subspace:
        validation = self._validation
        space = Subspace(validation.samples, delays, past, _GRAM_ROWS * validation.distinct_rows, differenced)
        self._budget.left -= space.work
        return space

    def _recipes(self, guesses: list[tuple[int, ...]]) -> list[tuple[Subspace, Floats, tuple[int, ...]]]:
        """(subspace, basis, delays) for each guess of the delays, two past horizons, and both N4SID and CVA."""
        if not (longest := self._longest_past()):
            return []
        recipes = []
        for delays in guesses:
            for past in dict.fromkeys([longest, max(longest // 3, 2)]):
                space = self._subspace(delays, past)
                recipes += [(space, basis, delays) for basis in space.bases]
        return recipes

    def _with_reductions(self, starts: dict[int, SubspaceStart]) -> dict[int, SubspaceStart]:
        """The starts, or balanced truncations of the best where those are better.

        A subspace method spends states on whatever is predictable, and truncation spends them on the rig. The slowest
        modes may only follow a drift, so a model of the differenced signals is truncated too, and given a load.
        """
        top = min(starts.values(), key=lambda start: start.score)
        space = self._subspace(top.delays, self._longest_past(), differenced=True)
        order = min(top.realization.order + len(self._variance), _ORDERS[-1])  # differenced noise takes states too
        steady = space.realize(space.bases[-1][:order], self._feedthrough).stabilized()
        steady.linear[:, 0] = 0
        sources = top, SubspaceStart(steady, top.delays, _DRIFTING_NOISE)
        _keep_better(starts, [each for source in sources for each in self._reductions(source, list(starts))])
        return starts

    def _reductions(self, source: SubspaceStart, orders: list[int]) -> list[SubspaceStart]:
        """The balanced truncations of a start to these orders, each with its score."""
        whole, validation = source.realization, self._validation
        unbroken = CrossValidation.unbroken(validation.samples, validation.distinct_rows, validation.feedback)
        try:
            project, restore = whole.balanced(
                unbroken.states(self._member(source))[:, : whole.order], validation.horizon
            )
        except np.linalg.LinAlgError:  # its run diverged
            return []
        smaller = (whole.transformed(project[:n], restore[:, :n]) for n in orders if n <= whole.order)
        return [self._screen(source._replace(realization=each)) for each in smaller]

    def _screen(self, start: SubspaceStart) -> SubspaceStart:
        """The start, made stable, with its score."""
        validation = self._validation
        start = start._replace(realization=start.realization.stabilized())
        member = self._member(start)
        self._budget.spend(member, validation)
        self._budget.left -= _OVERHEAD
        errors = bounded(validation.errors(member))
        score = np.log(validation.band_errors(errors)[-1]).mean()  # the filter's errors would reward states for noise
        weights = member.order * (2 * len(self._variance) + len(start.delays))
        return start._replace(score=float(score + weights / validation.samples.y.size))

    def _member(self, start: SubspaceStart) -> LatentModel:
        n, linear, scaling = start.realization.order, start.realization.linear, self._validation.samples.scaling
        noise = np.outer(self._variance, start.noise)
        noise[:, PERSISTENCE] = start.noise[PERSISTENCE]
        tables = no_limits(n), start.realization.gain.T.copy(), rest_map(linear, n)
        return LatentModel(LatentShape(n, start.delays), scaling, linear.flatten(), noise, *tables)


def _keep_better(starts: dict[int, SubspaceStart], others: Iterable[SubspaceStart]) -> None:
    for start in others:
        n = start.realization.order
        starts[n] = min(starts.get(n, start), start, key=lambda each: each.score)


def _dead_times(start: SubspaceStart, horizon: int) -> Rows:
    """For each input, how many more samples its step response stays flat for, less a margin."""
    n, linear = start.realization.order, start.realization.linear
    system = Linear(linear[:n, 1 : 1 + n], linear[:n, 1 + n :], linear[n:, 1 : 1 + n], linear[n:, 1 + n :], 1)
    sizes = np.abs(system.step_response(horizon)).max(axis=1)
    return np.maximum(np.argmax(sizes > _RISEN_SHARE * sizes.max(axis=0), axis=0) - _RISING_SAMPLES, 0)
