"""The best linear start of each order for a model with latent states."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rtsid.identify.budget import Budget
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.prediction_error import Fit, Prior
from rtsid.identify.subspace import Realization, Subspace
from rtsid.lti import Linear, spectral_radius
from rtsid.model.latent import LatentModel, LatentShape, rest_map
from rtsid.model.member import LONGEST_DELAY, PERSISTENCE, Flags, Floats, Rows, no_limits

_ORDERS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 28, 32, 40, 48)
_MOST_DENSE = 8  # states: a larger A is fitted in modal form
_LONGEST_PAST, _MOST_COLUMNS = 40, 320  # of the subspace method: in rows, and in numbers
_GRAM_ROWS = 6  # times the rows that a fit sees
_KEPT_RECIPES = 3  # from the highest dense order on, where each try is dear
_WORTH_A_STATE = 0.01  # the fall in log error that shows that the order is still too low
_PRIOR = 0.6  # a weight's deviation from its start, over its state's usual change in a sample
# Rows of a noise table, with the variances over that of the error one step ahead.
STEADY, _DRIFTING = (1.0, 0.03, 0.0, 0.0), (0.5, 0.03, 500.0, 0.9995)
# A response of third order passes this share of its size some samples after its dead time.
_RISEN, _RISING, _WORTH_A_DELAY = 0.03, 4, 3
_SLOWING = 1.5  # how many times slower the fit may make such a mode
_OVERHEAD = 5e-4  # of making a start


class Start(NamedTuple):
    realization: Realization
    delays: tuple[int, ...]
    noise: tuple[float, ...] = STEADY
    score: float = np.inf
    """The log of its free runs' error where it was fitted, raised as Akaike's criterion would for its weights."""

    @property
    def drifts(self) -> bool:
        return self.noise == _DRIFTING


class Starts:
    """`variance` is that of each scaled output's error one step ahead."""

    def __init__(self, validation: CrossValidation, feedthrough: Flags, variance: Floats, budget: Budget) -> None:
        self._validation, self._feedthrough, self._variance, self._budget = validation, feedthrough, variance, budget

    def by_order(self, found_delays: tuple[int, ...]) -> dict[int, Start]:
        """With no delays, with about those of the ARX models, and with the dead times that the best of those shows."""
        # A state can stand in for a sample of delay, but nothing can undo one too many.
        shortened = np.where(self._feedthrough, 0, np.maximum(np.array(found_delays, int) - 1, 0))
        guesses = list(dict.fromkeys([(0,) * len(found_delays), tuple(shortened.tolist())]))
        if not (starts := self._climb(guesses)):
            return {}
        top = min(starts.values(), key=lambda start: start.score)
        dead = _dead_times(top, self._validation.horizon)
        shown = tuple(np.minimum(dead + top.delays, LONGEST_DELAY).tolist())
        if dead.max(initial=0) >= _WORTH_A_DELAY and shown not in guesses:
            _keep_better(starts, self._climb([shown]).values())
        return self._with_reductions(starts)

    def _climb(self, guesses: list[tuple[int, ...]]) -> dict[int, Start]:
        """The best of two lengths of past and two weightings at each order, until more states bring nothing."""
        recipes, leading = self._recipes(guesses), 1
        starts: dict[int, Start] = {}
        for n in _ORDERS:
            recipes = [recipe for recipe in recipes if n <= len(recipe[1])]
            if not recipes or n > 2 * leading + 4:
                break
            tried = [
                self._screen(Start(space.realize(basis[:n], self._feedthrough), delays))
                for space, basis, delays in recipes
            ]
            ranking = np.argsort([start.score for start in tried], kind="stable").tolist()
            starts[n] = tried[ranking[0]]
            leading = n if starts[n].score < starts[leading].score - _WORTH_A_STATE else leading
            if n >= _MOST_DENSE:
                recipes = [recipes[i] for i in ranking[:_KEPT_RECIPES]]
        return starts

    def fit(self, start: Start) -> Fit[LatentModel]:
        """With a prior that holds each weight near where the subspace method put it."""
        realization, n = start.realization, start.realization.order
        realization, fitted = realization.modal() if n > _MOST_DENSE else (realization, np.ones((n, n), bool))
        member = self._member(start._replace(realization=realization))
        deviation = np.outer(
            _PRIOR * np.append(realization.rates, np.ones(len(member.noise))), np.ones(1 + n + len(start.delays))
        )
        deviation[:n, 1 : 1 + n] *= fitted
        deviation[n:, 1 + n :] *= self._feedthrough
        # Windows cannot time a mode that outlasts them, and a fit would slow it further until it followed any drift.
        slowest = min(1 - spectral_radius(realization.linear[:n, 1 : 1 + n]), 1 / self._validation.horizon)
        radius = 1 - max(slowest, 0) / _SLOWING
        return Fit.initial(member, Prior(member.weights, deviation.ravel(), radius=radius))

    def _longest_past(self) -> int:
        """Or 0, if there are too few samples."""
        samples, width = self._validation.samples, len(self._variance) + len(self._feedthrough)
        longest = min(
            len(samples) // (12 * width), _MOST_COLUMNS // width, int(samples.lengths.max()) // 4, _LONGEST_PAST
        )
        return longest * (longest >= 2 and int(np.count_nonzero(samples.ages >= 2 * longest)) >= 4 * longest * width)

    def _subspace(self, delays: tuple[int, ...], past: int, differenced: bool = False) -> Subspace:
        validation = self._validation
        space = Subspace(validation.samples, delays, past, _GRAM_ROWS * validation.distinct_rows, differenced)
        self._budget.left -= space.work
        return space

    def _recipes(self, guesses: list[tuple[int, ...]]) -> list[tuple[Subspace, Floats, tuple[int, ...]]]:
        if not (longest := self._longest_past()):
            return []
        recipes = []
        for delays in guesses:
            for past in dict.fromkeys([longest, max(longest // 3, 2)]):
                space = self._subspace(delays, past)
                recipes += [(space, basis, delays) for basis in space.bases]
        return recipes

    def _with_reductions(self, starts: dict[int, Start]) -> dict[int, Start]:
        """A subspace method spends states on whatever is predictable. Cutting down the best spends them on the rig.

        Its slowest modes may only follow a drift, so one of the differenced signals is cut down too, and given a load.
        """
        top = min(starts.values(), key=lambda start: start.score)
        space = self._subspace(top.delays, self._longest_past(), differenced=True)
        order = min(top.realization.order + len(self._variance), _ORDERS[-1])  # differenced noise takes states too
        steady = space.realize(space.bases[-1][:order], self._feedthrough).stabilized()
        steady.linear[:, 0] = 0
        sources = top, Start(steady, top.delays, _DRIFTING)
        _keep_better(starts, [each for source in sources for each in self._reductions(source, list(starts))])
        return starts

    def _reductions(self, source: Start, orders: list[int]) -> list[Start]:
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

    def _screen(self, start: Start) -> Start:
        validation = self._validation
        start = start._replace(realization=start.realization.stabilized())
        member = self._member(start)
        self._budget.spend(member, validation)
        self._budget.left -= _OVERHEAD
        errors = np.clip(np.nan_to_num(validation.errors(member), nan=1e6), -1e6, 1e6)
        score = np.log(validation.band_errors(errors)[-1]).mean()  # the filter's errors would reward states for noise
        weights = member.order * (2 * len(self._variance) + len(start.delays))
        return start._replace(score=float(score + weights / validation.samples.y.size))

    def _member(self, start: Start) -> LatentModel:
        n, linear, scaling = start.realization.order, start.realization.linear, self._validation.samples.scaling
        noise = np.outer(self._variance, start.noise)
        noise[:, PERSISTENCE] = start.noise[PERSISTENCE]
        tables = no_limits(n), start.realization.gain.T.copy(), rest_map(linear, n)
        return LatentModel(LatentShape(n, start.delays), scaling, linear.flatten(), noise, *tables)


def _keep_better(starts: dict[int, Start], others: Iterable[Start]) -> None:
    for start in others:
        n = start.realization.order
        starts[n] = min(starts.get(n, start), start, key=lambda each: each.score)


def _dead_times(start: Start, horizon: int) -> Rows:
    """For each input, how many more samples its step response stays flat for, less a margin."""
    n, linear = start.realization.order, start.realization.linear
    system = Linear(linear[:n, 1 : 1 + n], linear[:n, 1 + n :], linear[n:, 1 : 1 + n], linear[n:, 1 + n :], 1)
    sizes = np.abs(system.step_response(horizon)).max(axis=1)
    return np.maximum(np.argmax(sizes > _RISEN * sizes.max(axis=0), axis=0) - _RISING, 0)
