"""The search for a planner's model: the NARX model whose Kalman filter makes the samples most likely.

Fitting one step ahead, with the noise modelled too, stays unbiased under any controller (Ljung, "System
Identification", chapter 13). Parts are chosen by a penalised likelihood and not by folds, since a run that is still
exploring has other ground in each fold. The best model of each order is kept, and the next search goes on from those.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtsid.identify import grow
from rtsid.identify.arx import ArxRegression
from rtsid.identify.budget import Budget
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.hidden_units import add_units
from rtsid.identify.plausibility import Monotony, rings
from rtsid.identify.prediction_error import Fit, refine, score_test
from rtsid.identify.samples import Samples
from rtsid.model.member import LOAD, MEASUREMENT, PERSISTENCE, PROCESS, Floats
from rtsid.model.narx import NarxModel, NarxShape

_SECONDS = 1.5  # of counted work, after which no more parts are tried
_FREEDOM = 8  # of the Student distribution of the innovations: spikes and steps of load make its tails
_PERSISTENCE = 0.9995  # of a load
_LONGEST_DELAY, _MOST_UNITS, _KNOTS = 32, 12, 4
_WARM_UP = 8  # rows of each run, in which the filter finds its state
_PRICE, _PRICE_ROWS = 4, 500  # in cost, for a weight. It grows with the rows, or a long log would buy any part
_HELD_BACK = 0.5  # the share of that for a weight with a tight prior
_HOPELESS = 0.4  # in cost for each reading: a rival that is this far behind gains no parts
_SETTLED = 0.002
_CONTEXT_ROWS, _CONTEXT_PRICE = 500, 0.15  # the price is in cost for each reading
_JUMP_SIGMAS, _APART, _LEAD = 4.5, 60, 1  # the last two are in rows
# Variances in a step. A new context must drift slowly, or it would stand in for units that the model still lacks.
_FIRST_DRIFTS, _MOST_DRIFT = (1e-5, 1e-4), 2.5e-3
_DRAWS = 12
_PROBED_STATES = 40


class Scored(NamedTuple):
    fit: Fit[NarxModel]
    cost: float
    """-2 log likelihood, and the price of its weights."""
    variances: Floats
    """Of each output's innovations, over the output's own."""
    price: float

    @property
    def member(self) -> NarxModel:
        return self.fit.member


def cheapest(*found: Scored) -> Scored:
    return min(found, key=lambda each: each.cost)


def _reordered(fit: Fit[NarxModel], order: int) -> Fit[NarxModel] | None:
    """With a lag traded for a sample of delay, in which a missing one hides. A fresh start would lack its curves."""
    shape, more = fit.member.shape, order - fit.member.order
    if abs(more) != 1 or shape.products:
        return None
    return grow.resized(fit, more, more * (shape.taps + more > 0), later=-more)


class OneStepSearch:
    def __init__(self, samples: Samples, limits: Mapping[int, tuple[float, float]]) -> None:
        """`limits` are those of the inputs that a planner will move."""
        self.limits, self._context_first = limits, False
        self._rests = tuple(float(np.clip(0, *limits.get(i, (-np.inf, np.inf)))) for i in range(samples.u.shape[1]))
        self._probes = [Monotony(samples, which, *ends) for which, ends in limits.items() if samples.moved[which]]
        self.samples, self._budget = samples, Budget(_SECONDS)
        self._windows = CrossValidation.one_step_ahead(samples)
        self._windows.huber_loss = False
        self._weights = self._windows.weights * (samples.ages[self._windows.rows] >= _WARM_UP)[:, None]
        self._counts = np.maximum(np.count_nonzero(self._weights, axis=0), 1)
        steps = np.abs(np.diff(samples.y, axis=0))
        quantum = np.where(steps > 1e-9 * samples.deviation, steps, np.inf).min(axis=0)
        self.least_noise = np.where(np.isfinite(quantum), quantum, 0) ** 2 / 24 + (1e-5 * samples.deviation) ** 2
        """A variance for each output: a counter at rest shows no noise, and yet rounds."""

    def run(self, rivals: Sequence[Fit[NarxModel]] = (), turn: int = 0) -> list[Scored]:
        """The best model of each order, best first. With `rivals`, only the order whose turn it is starts afresh."""
        orders = [2, 3] if self.samples.angles else [1, 2, 3]
        old = [self._carried_on(fit) for fit in rivals]
        self._context_first = bool(old and cheapest(*old).member.shape.drift)
        new = [self._start(order) for order in ([orders[turn % len(orders)]] if rivals else orders)]
        if old:
            new = [self._or(new[0], _reordered(cheapest(*old).fit, new[0].member.order), 8)]
        bar = cheapest(*old, *new).cost + _HOPELESS * self._counts.sum()
        found = [self._grown(each, rounds=2) if each.cost < bar else each for each in old]
        found += [self._grown(each, rounds=4) for each in sorted(new, key=lambda each: each.cost)]
        found = [each for each in found if self._is_plausible(each.member)] or found
        by_order = {each.member.order: each for each in sorted(found, key=lambda each: -each.cost)}
        return sorted(map(self._calibrated, by_order.values()), key=lambda each: each.cost)

    def jumps(self, fit: Fit[NarxModel]) -> list[int]:
        """The rows at which a model's context may have jumped: each opens a burst of wild innovations."""
        errors = self._errors(fit.member)
        wild = self._windows.rows[(errors**2 > _JUMP_SIGMAS**2 * self._likelihood(errors)[1]).any(axis=1)]
        return (wild[np.diff(wild, prepend=-_APART) >= _APART] - _LEAD).tolist()

    def retuned(self, fit: Fit[NarxModel]) -> Scored:
        """A model of other samples, with its noise alone fitted to these."""
        return self._tuned(self._scored(fit))

    def refitted(self, fit: Fit[NarxModel]) -> Scored:
        """A model of other samples, with its weights and its noise fitted to these."""
        return self._refined(self._tuned(self._refined(fit, 4)).fit, 4)

    def draws(self, found: Scored, scale: float) -> Floats:
        """Rows of weights that differ from the fit's as its doubt allows, times `scale`: Laplace's approximation."""
        steps = np.zeros((_DRAWS, len(found.member.weights)))
        if not (equations := score_test(found.fit, self._robust(found.member), self._budget)):
            return steps + np.nan
        free, hessian, _ = equations
        values, vectors = np.linalg.eigh(hessian)
        normal = np.random.default_rng(0).standard_normal((_DRAWS, len(free)))
        steps[:, free] = normal / np.sqrt(np.maximum(values, 1e-14 * values.max())) @ vectors.T
        return found.member.weights + scale * steps

    def _carried_on(self, fit: Fit[NarxModel]) -> Scored:
        for attempt in (self.refitted, self.retuned):
            if self._is_plausible((found := attempt(fit)).member):
                return found
        return self._start(fit.member.order)

    def _is_plausible(self, member: NarxModel) -> bool:
        """A swinging link need not be monotone: a cart that pushes a pole up on one side pulls it down on the other."""
        probes = self._probes if member.curves and not member.shape.products else []
        several = self.samples.y.shape[1] > 1
        if not (probes or several):
            return True
        picked = np.linspace(0, len(self._windows.rows) - 1, _PROBED_STATES).astype(int)
        states, inputs = self._windows.states(member)[picked], self.samples.u[self._windows.rows[picked]]
        if several and rings(member.state_space, states[::5], inputs[::5]):
            return False
        return all(probe.passes(member.state_space, states, inputs) for probe in probes)

    def _errors(self, member: NarxModel, noise: Floats | None = None) -> Floats:
        self._windows.weights = self._weights
        self._budget.spend(member, self._windows)
        return np.clip(np.nan_to_num(self._windows.errors(member, noise=noise), nan=1e6), -1e6, 1e6)

    def _likelihood(self, errors: Floats) -> tuple[Floats, Floats]:
        """For each output: the cost, and the variance that makes it least, by expectation-maximisation."""
        squares, least = errors**2, self.least_noise / self.samples.deviation**2
        variances = squares.sum(axis=0) / self._counts + least
        for _ in range(4):
            weighted = squares * (_FREEDOM + 1) / (_FREEDOM + squares / variances)
            variances = np.maximum(weighted.sum(axis=0) / self._counts, least)
        tails = (_FREEDOM + 1) * np.log1p(squares / variances / _FREEDOM).sum(axis=0)
        return self._counts * np.log(variances) + tails, variances

    def _robust(self, member: NarxModel) -> CrossValidation:
        """The windows, weighted so that least squares follows the likelihood."""
        errors = self._errors(member)
        self._windows.weights = self._weights / np.sqrt(_FREEDOM + errors**2 / self._likelihood(errors)[1])
        return self._windows

    def _scored(self, fit: Fit[NarxModel]) -> Scored:
        member = fit.member
        costs, variances = self._likelihood(self._errors(member))
        free = member.split(fit.prior_or_vague.deviation, member.shape, member.scaling)
        tight = np.count_nonzero(free.hidden) + np.count_nonzero(free.linear[:, member.columns.products])
        size = np.count_nonzero(fit.prior_or_vague.deviation) - (1 - _HELD_BACK) * tight
        price = size * (_PRICE + len(self.samples) / _PRICE_ROWS) + _CONTEXT_PRICE * self._counts.sum() * bool(
            member.shape.drift
        )
        return Scored(fit, float(costs.sum() + price), variances, price)

    def _refined(self, fit: Fit[NarxModel], iterations: int) -> Scored:
        for count in (2, iterations) if iterations > 4 else (iterations,):  # a poor start gives poor weights
            fit = refine(fit, self._robust(fit.member), self._budget, count, tolerance=_SETTLED)
        return self._scored(replace(fit, errors=None))

    def _tuned(self, found: Scored, factor: float = 7.0) -> Scored:
        """Walks each output's process noise, and then its load, up or down by this factor while the cost falls."""
        member = found.member
        noise, costs = member.noise.copy(), self._likelihood(self._errors(member))[0]
        for column in (PROCESS, LOAD):
            moved = np.zeros(len(noise), bool)
            for step in (factor, 1 / factor):
                going = ~moved
                for _ in range(6):
                    if not going.any():
                        break
                    trial = noise.copy()
                    trial[going, column] *= step
                    new = self._likelihood(self._errors(member, trial))[0]
                    going &= new < costs - 0.5
                    noise[going], costs, moved = trial[going], np.where(going, new, costs), moved | going
        return cheapest(found, self._scored(replace(found.fit, member=replace(member, noise=noise))))

    def _calibrated(self, found: Scored) -> Scored:
        """Only the ratios of the variances matter to a fit. This gives them the size that the innovations have."""
        member, samples, noise = found.member, self.samples, found.member.noise.copy()
        rows = slice(max(samples.starts[-1], len(samples) - 100), None)
        gains = member.state_space.filter(samples.y[rows], samples.u[rows])[1].diagonal()[: len(noise)]
        kept = np.clip(1 - gains / noise[:, MEASUREMENT], 1e-4, 1)
        measurement = found.variances * (samples.deviation / member.scaling.y_scale) ** 2 * kept
        noise[:, :PERSISTENCE] *= np.nan_to_num(measurement / noise[:, MEASUREMENT], nan=1)[:, None]
        return found._replace(fit=replace(found.fit, member=replace(member, noise=noise)))

    def _start(self, order: int) -> Scored:
        """The best linear model of this order, from least squares on plain and on smoothed equations."""
        samples, (ny, nu) = self.samples, (self.samples.y.shape[1], self.samples.u.shape[1])
        longest = min(_LONGEST_DELAY, len(samples) // 8)
        widest = NarxShape(order, longest + order + 1, (0,) * nu)
        smoothing = max(min(samples.correlation_rows // 4, len(samples) // 30), 2)
        sources = [ArxRegression(samples, widest, len(samples), width) for width in (1, smoothing)]
        starts = []
        for source in sources:
            found = np.array(source.delays(order, order, longest)) * samples.moved
            for delays in dict.fromkeys([tuple(found.tolist()), (1,) * nu, tuple((found // 2).tolist())]):
                shape = NarxShape(order, order, delays)
                power = sources[0].residual_power(shape)
                variance = power * samples.scaling.y_step**2 / 3
                noise = np.column_stack([variance, variance / 100, power / 3, np.full(ny, _PERSISTENCE)])
                starts.append(self._scored(grow.unmoved(replace(source.fit(shape).member, noise=noise), samples)))
        starts.sort(key=lambda each: each.cost)
        return self._refined(self._tuned(cheapest(*(self._refined(each.fit, 3) for each in starts[:3]))).fit, 4)

    def _grown(self, found: Scored, rounds: int) -> Scored:
        """With other delays, a rigid link's terms, an input curve, units, a context and a tap more, where each pays."""
        shape, samples = found.member.shape, self.samples
        for which in np.flatnonzero(samples.moved).tolist():
            found = self._shifted(found, which, -1) or self._shifted(found, which, 1) or found
        if samples.angles and shape.lags > 1 and not shape.products:
            found = self._or(found, grow.rigid_links(found.fit, samples), 8)
        if not shape.input_knots:
            found = self._or(found, grow.input_curve(found.fit, samples, _KNOTS), 8)
        if self._context_first:  # or units would be spent on its changes
            found = self._with_context(found)
        for _ in range(rounds):
            if found.member.shape.hidden >= _MOST_UNITS or self._budget.left < 0:
                break
            before, found = found, self._or(found, add_units(found.fit, self._robust(found.member), self._budget, 2), 8)
            if found is before:
                break
            found = self._tuned(found)
        found = self._or(found, self._tuned(found, math.e).fit, 4)
        found = self._with_context(found)
        if found.member.shape.taps <= shape.lags and not found.member.shape.products:
            found = self._or(found, grow.resized(found.fit, 0, 1, 0), 4)
        return found

    def _with_context(self, found: Scored) -> Scored:
        """Or with one that drifts faster or more slowly. A short log gets none: it would explain anything."""
        shape = found.member.shape
        if len(self.samples) < _CONTEXT_ROWS or shape.products or self._budget.left < 0:
            return found
        drifts = (shape.drift / 5, shape.drift * 5) if shape.drift else _FIRST_DRIFTS
        shapes = [replace(shape, drift=min(drift, _MOST_DRIFT), rests=self._rests) for drift in drifts]
        tried = cheapest(
            *(self._scored(replace(found.fit, member=replace(found.member, shape=each))) for each in shapes)
        )
        return self._or(found, self._tuned(self._refined(self._tuned(tried).fit, 4)).fit, 4)

    def _or(self, found: Scored, start: Fit[NarxModel] | None, iterations: int) -> Scored:
        if not start or self._budget.left < 0:
            return found
        other = self._refined(start, iterations)
        return other if other.cost < found.cost and self._is_plausible(other.member) else found

    def _shifted(self, found: Scored, which: int, later: int) -> Scored | None:
        """With one input's delay moved this way for as long as that pays, if it does."""
        shape = found.member.shape
        delays = tuple(delay + later * (i == which) for i, delay in enumerate(shape.delays))
        if not 0 <= delays[which] <= _LONGEST_DELAY:
            return None
        other = self._or(
            found, replace(found.fit, member=replace(found.member, shape=replace(shape, delays=delays))), 3
        )
        return None if other is found else self._shifted(other, which, later) or other
