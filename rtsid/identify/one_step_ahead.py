"""The search for a planner's model: the NARX model whose Kalman filter makes the samples most likely.

Fitting one step ahead, with the noise modelled too, stays unbiased under any controller: the direct approach to closed
loops (Ljung, "System Identification", chapter 13). Unlike `NarxSearch`, it chooses parts by a penalised likelihood and
not by folds, since a run that is still exploring has other ground in each fold. The best model of each order is kept,
and the next search goes on from those.

A cost here is -2 log likelihood.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify import grow
from rtsid.identify.arx import ArxRegression
from rtsid.identify.budget import Budget
from rtsid.identify.cross_validation import CrossValidation, bounded
from rtsid.identify.hidden_units import add_units
from rtsid.identify.plausibility import MonotonicityTest, rings
from rtsid.identify.prediction_error import MemberFit, refine, score_test
from rtsid.identify.samples import Samples
from rtsid.model.member import DRIFT_PERSISTENCE, LOAD, MEASUREMENT, PERSISTENCE, PROCESS
from rtsid.model.narx import NarxModel, NarxShape

_SECONDS = 1.5  # of counted work, after which no more parts are tried
_TOLERANCE = 0.002  # of Levenberg-Marquardt
_NEW_PART_STEPS = 8
_LONGEST_DELAY = 32
_ROWS_A_DELAY = 8  # for each sample of delay that is looked for
_ROWS_A_SMOOTHING = 30  # for each row of the width over which a start's equations are smoothed
_MOST_UNITS = 12

# The likelihood:
_DEGREES_OF_FREEDOM = 8  # of the innovations' Student distribution: spikes and steps of load make its tails
_EM_STEPS = 4
_WARM_UP = 8  # rows of each run, in which the filter finds its state
_LEAST_NOISE = 1e-5  # in deviations of an output

# The penalty, in cost:
_PRICE = 4  # for each weight
_PRICE_ROWS = 500  # it grows by 1 with each so many rows, or a long log would buy any part
_TIGHT_WEIGHT_SHARE = 0.5  # of that, for a weight with a tight prior
_CONTEXT_PRICE = 0.15  # for each reading
_HOPELESS = 0.4  # for each reading: a rival that is this far behind gains no parts

# The noise table:
_FIRST_MEASUREMENT_OVER_PROCESS = 100
_MOST_NOISE_STEPS = 6
_WORTH_A_NOISE_STEP = 0.5  # in cost
_CALIBRATING_ROWS = 100
_LEAST_MEASUREMENT_SHARE = 1e-4  # of the innovations' variance

# The context. A new one must drift slowly, or it would stand in for units that the model still lacks.
_CONTEXT_ROWS = 500  # the fewest that get one
_FIRST_DRIFTS = (1e-5, 1e-4)  # variances in a sample
_MOST_DRIFT = 2.5e-3
_DRIFT_FACTOR = 5  # by which each search tries to move it
_JUMP_SIGMAS = 4.5  # an innovation so large may be a jump of the context
_JUMPS_APART = 60  # rows
_JUMP_LEAD = 1  # rows from a jump to its first such innovation

_DRAWS = 12
_PROBED_STATES = 40
_RINGING_STRIDE = 5  # only one in so many of them has its poles found


class Scored(NamedTuple):
    """A fit with its penalised likelihood."""

    fit: MemberFit[NarxModel]
    cost: float
    """-2 log likelihood, plus `price`."""
    variances: Floats
    """The variance of each output's innovations, over the output's own."""
    price: float
    """The penalty on its weights and its context."""

    @property
    def member(self) -> NarxModel:
        return self.fit.member


def cheapest(*found: Scored) -> Scored:
    return min(found, key=lambda each: each.cost)


def _reordered(fit: MemberFit[NarxModel], order: int) -> MemberFit[NarxModel] | None:
    """A start of the next order up or down, with a sample of delay traded for the lag.

    A missing lag hides in the delay, and a fresh start would lack the fit's curves.
    """
    shape, more = fit.member.shape, order - fit.member.order
    if abs(more) != 1 or shape.products:
        return None
    return grow.resized(fit, more, more * (shape.taps + more > 0), later=-more)


class OneStepSearch:
    """Fits NARX models to these samples by maximum likelihood."""

    def __init__(self, samples: Samples, limits: Mapping[int, tuple[float, float]]) -> None:
        """`limits` has the least and the most of each input that a planner will move, by its index."""
        self.limits, self._context_first = limits, False
        self._rests = tuple(float(np.clip(0, *limits.get(i, (-np.inf, np.inf)))) for i in range(samples.u.shape[1]))
        self._probes = [
            MonotonicityTest(samples, which, *ends) for which, ends in limits.items() if samples.moved[which]
        ]
        self.samples, self._budget = samples, Budget(_SECONDS)
        self._windows = CrossValidation.one_step_ahead(samples)
        self._windows.huber_loss = False
        self._weights = self._windows.weights * (samples.ages[self._windows.rows] >= _WARM_UP)[:, None]
        self._counts = np.maximum(np.count_nonzero(self._weights, axis=0), 1)
        steps = np.abs(np.diff(samples.y, axis=0))
        quantum = np.where(steps > 1e-9 * samples.deviation, steps, np.inf).min(axis=0)
        self.least_noise = (
            np.where(np.isfinite(quantum), quantum, 0) ** 2 / 24 + (_LEAST_NOISE * samples.deviation) ** 2
        )
        """A variance for each output: a counter at rest shows no noise, and yet rounds."""

    def run(self, rivals: Sequence[MemberFit[NarxModel]] = (), turn: int = 0) -> list[Scored]:
        """The best model of each order, best first. With `rivals`, only the order whose turn it is starts afresh."""
        orders = [2, 3] if self.samples.angles else [1, 2, 3]
        old = [self._carried_on(fit) for fit in rivals]
        self._context_first = bool(old and cheapest(*old).member.shape.drift)
        new = [self._start(order) for order in ([orders[turn % len(orders)]] if rivals else orders)]
        if old:
            new = [self._better_of(new[0], _reordered(cheapest(*old).fit, new[0].member.order), _NEW_PART_STEPS)]
        bar = cheapest(*old, *new).cost + _HOPELESS * self._counts.sum()
        found = [self._grown(each, rounds=2) if each.cost < bar else each for each in old]
        found += [self._grown(each, rounds=4) for each in sorted(new, key=lambda each: each.cost)]
        found = [each for each in found if self._is_plausible(each.member)] or found
        by_order = {each.member.order: each for each in sorted(found, key=lambda each: -each.cost)}
        return sorted(map(self._calibrated, by_order.values()), key=lambda each: each.cost)

    def jumps(self, fit: MemberFit[NarxModel]) -> list[int]:
        """The rows at which a model's context may have jumped: each opens a burst of wild innovations."""
        errors = self._errors(fit.member)
        wild = self._windows.rows[(errors**2 > _JUMP_SIGMAS**2 * self._likelihood(errors)[1]).any(axis=1)]
        return (wild[np.diff(wild, prepend=-_JUMPS_APART) >= _JUMPS_APART] - _JUMP_LEAD).tolist()

    def retuned(self, fit: MemberFit[NarxModel]) -> Scored:
        """A model of other samples, with its noise alone fitted to these."""
        return self._tuned(self._scored(fit))

    def refitted(self, fit: MemberFit[NarxModel]) -> Scored:
        """A model of other samples, with its weights and its noise fitted to these."""
        return self._refined(self._tuned(self._refined(fit, 4)).fit, 4)

    def draws(self, found: Scored, scale: float) -> Floats:
        """Random (draws, weights) from the Laplace approximation of the posterior, with its spread times `scale`."""
        steps = np.zeros((_DRAWS, len(found.member.weights)))
        if not (equations := score_test(found.fit, self._reweighted(found.member), self._budget)):
            return steps + np.nan
        free, hessian, _ = equations
        values, vectors = np.linalg.eigh(hessian)
        normal = np.random.default_rng(0).standard_normal((_DRAWS, len(free)))
        steps[:, free] = normal / np.sqrt(np.maximum(values, 1e-14 * values.max())) @ vectors.T
        return found.member.weights + scale * steps

    def _carried_on(self, fit: MemberFit[NarxModel]) -> Scored:
        """An earlier search's model on these samples; or a fresh start, if it is no longer plausible."""
        for attempt in (self.refitted, self.retuned):
            if self._is_plausible((found := attempt(fit)).member):
                return found
        return self._start(fit.member.order)

    def _is_plausible(self, member: NarxModel) -> bool:
        """Whether the member passes the tests of `plausibility.py`.

        A swinging link need not be monotone: a cart that pushes a pole up on one side pulls it down on the other.
        """
        probes = self._probes if member.nonlinearities and not member.shape.products else []
        several = self.samples.y.shape[1] > 1
        if not (probes or several):
            return True
        picked = np.linspace(0, len(self._windows.rows) - 1, _PROBED_STATES).astype(int)
        states, inputs = self._windows.states(member)[picked], self.samples.u[self._windows.rows[picked]]
        if several and rings(member.state_space, states[::_RINGING_STRIDE], inputs[::_RINGING_STRIDE]):
            return False
        return all(probe.passes(member.state_space, states, inputs) for probe in probes)

    def _errors(self, member: NarxModel, noise: Floats | None = None) -> Floats:
        """The member's innovations, as (rows, outputs)."""
        self._windows.weights = self._weights
        self._budget.spend(member, self._windows)
        return bounded(self._windows.errors(member, noise=noise))

    def _likelihood(self, errors: Floats) -> tuple[Floats, Floats]:
        """For each output: the cost, and the variance that makes it least, by expectation-maximisation."""
        squares, least = errors**2, self.least_noise / self.samples.deviation**2
        variances = squares.sum(axis=0) / self._counts + least
        for _ in range(_EM_STEPS):
            weighted = squares * (_DEGREES_OF_FREEDOM + 1) / (_DEGREES_OF_FREEDOM + squares / variances)
            variances = np.maximum(weighted.sum(axis=0) / self._counts, least)
        tails = (_DEGREES_OF_FREEDOM + 1) * np.log1p(squares / variances / _DEGREES_OF_FREEDOM).sum(axis=0)
        return self._counts * np.log(variances) + tails, variances

    def _reweighted(self, member: NarxModel) -> CrossValidation:
        """The windows, weighted so that least squares follows the Student likelihood (iteratively reweighted)."""
        errors = self._errors(member)
        self._windows.weights = self._weights / np.sqrt(_DEGREES_OF_FREEDOM + errors**2 / self._likelihood(errors)[1])
        return self._windows

    def _scored(self, fit: MemberFit[NarxModel]) -> Scored:
        """The fit with its cost, as it stands."""
        member = fit.member
        costs, variances = self._likelihood(self._errors(member))
        free = member.split(fit.prior_or_vague.deviation, member.shape, member.scaling)
        tight = np.count_nonzero(free.hidden) + np.count_nonzero(free.linear[:, member.columns.products])
        size = np.count_nonzero(fit.prior_or_vague.deviation) - (1 - _TIGHT_WEIGHT_SHARE) * tight
        price = size * (_PRICE + len(self.samples) / _PRICE_ROWS)
        price += _CONTEXT_PRICE * self._counts.sum() * bool(member.shape.drift)
        return Scored(fit, float(costs.sum() + price), variances, price)

    def _refined(self, fit: MemberFit[NarxModel], iterations: int) -> Scored:
        for count in (2, iterations) if iterations > 4 else (iterations,):  # a poor start weights its rows poorly
            fit = refine(fit, self._reweighted(fit.member), self._budget, count, tolerance=_TOLERANCE)
        return self._scored(replace(fit, errors=None))

    def _tuned(self, found: Scored, factor: float = 7.0) -> Scored:
        """Walks each output's process noise, and then its load, up or down by this factor while the cost falls."""
        member = found.member
        noise, costs = member.noise.copy(), self._likelihood(self._errors(member))[0]
        for column in (PROCESS, LOAD):
            moved = np.zeros(len(noise), bool)
            for step in (factor, 1 / factor):
                going = ~moved
                for _ in range(_MOST_NOISE_STEPS):
                    if not going.any():
                        break
                    trial = noise.copy()
                    trial[going, column] *= step
                    new = self._likelihood(self._errors(member, trial))[0]
                    going &= new < costs - _WORTH_A_NOISE_STEP
                    noise[going], costs, moved = trial[going], np.where(going, new, costs), moved | going
        return cheapest(found, self._scored(replace(found.fit, member=replace(member, noise=noise))))

    def _calibrated(self, found: Scored) -> Scored:
        """Scales the noise table to the size of the innovations. A fit fixes only the ratios of its variances."""
        member, samples, noise = found.member, self.samples, found.member.noise.copy()
        rows = slice(max(samples.starts[-1], len(samples) - _CALIBRATING_ROWS), None)
        gains = member.state_space.filter(samples.y[rows], samples.u[rows])[1].diagonal()[: len(noise)]
        kept = np.clip(1 - gains / noise[:, MEASUREMENT], _LEAST_MEASUREMENT_SHARE, 1)
        measurement = found.variances * (samples.deviation / member.scaling.y_scale) ** 2 * kept
        noise[:, :PERSISTENCE] *= np.nan_to_num(measurement / noise[:, MEASUREMENT], nan=1)[:, None]
        return found._replace(fit=replace(found.fit, member=replace(member, noise=noise)))

    def _start(self, order: int) -> Scored:
        """The best linear model of this order, from least squares on plain and on smoothed equations."""
        samples, (ny, nu) = self.samples, (self.samples.y.shape[1], self.samples.u.shape[1])
        longest = min(_LONGEST_DELAY, len(samples) // _ROWS_A_DELAY)
        widest = NarxShape(order, longest + order + 1, (0,) * nu)
        smoothing = max(min(samples.correlation_rows // 4, len(samples) // _ROWS_A_SMOOTHING), 2)
        sources = [ArxRegression(samples, widest, len(samples), width) for width in (1, smoothing)]
        starts = []
        for source in sources:
            found = np.array(source.delays(order, order, longest)) * samples.moved
            for delays in dict.fromkeys([tuple(found.tolist()), (1,) * nu, tuple((found // 2).tolist())]):
                shape = NarxShape(order, order, delays)
                power = sources[0].residual_power(shape)
                variance = power * samples.scaling.y_step**2 / 3
                process = variance / _FIRST_MEASUREMENT_OVER_PROCESS
                noise = np.column_stack([variance, process, power / 3, np.full(ny, DRIFT_PERSISTENCE)])
                starts.append(
                    self._scored(grow.without_still_inputs(replace(source.fit(shape).member, noise=noise), samples))
                )
        starts.sort(key=lambda each: each.cost)
        return self._refined(self._tuned(cheapest(*(self._refined(each.fit, 3) for each in starts[:3]))).fit, 4)

    def _grown(self, found: Scored, rounds: int) -> Scored:
        """Adds what pays of other delays, a rigid link's terms, an input curve, units, a context and a tap."""
        shape, samples = found.member.shape, self.samples
        for which in np.flatnonzero(samples.moved).tolist():
            found = self._shifted(found, which, -1) or self._shifted(found, which, 1) or found
        if samples.angles and shape.lags > 1 and not shape.products:
            found = self._better_of(found, grow.rigid_links(found.fit, samples), _NEW_PART_STEPS)
        if not shape.input_knots:
            found = self._better_of(found, grow.input_curve(found.fit, samples), _NEW_PART_STEPS)
        if self._context_first:  # or hidden units would be spent on the context's changes
            found = self._with_context(found)
        for _ in range(rounds):
            if found.member.shape.hidden >= _MOST_UNITS or self._budget.left < 0:
                break
            start = add_units(found.fit, self._reweighted(found.member), self._budget, 2)
            before, found = found, self._better_of(found, start, _NEW_PART_STEPS)
            if found is before:
                break
            found = self._tuned(found)
        found = self._better_of(found, self._tuned(found, math.e).fit, 4)
        found = self._with_context(found)
        if found.member.shape.taps <= shape.lags and not found.member.shape.products:
            found = self._better_of(found, grow.resized(found.fit, 0, 1, 0), 4)
        return found

    def _with_context(self, found: Scored) -> Scored:
        """Tries a context, or another drift of it. A short log gets none: it would explain anything."""
        shape = found.member.shape
        if len(self.samples) < _CONTEXT_ROWS or shape.products or self._budget.left < 0:
            return found
        drifts = (shape.drift / _DRIFT_FACTOR, shape.drift * _DRIFT_FACTOR) if shape.drift else _FIRST_DRIFTS
        shapes = [replace(shape, drift=min(drift, _MOST_DRIFT), rests=self._rests) for drift in drifts]
        tried = cheapest(
            *(self._scored(replace(found.fit, member=replace(found.member, shape=each))) for each in shapes)
        )
        return self._better_of(found, self._tuned(self._refined(self._tuned(tried).fit, 4)).fit, 4)

    def _better_of(self, found: Scored, start: MemberFit[NarxModel] | None, iterations: int) -> Scored:
        """The fit of `start` if that is cheaper than `found` and plausible, or else `found`."""
        if not start or self._budget.left < 0:
            return found
        other = self._refined(start, iterations)
        return other if other.cost < found.cost and self._is_plausible(other.member) else found

    def _shifted(self, found: Scored, which: int, later: int) -> Scored | None:
        """Moves one input's delay by `later` for as long as that pays. None if the first move does not."""
        shape = found.member.shape
        delays = tuple(delay + later * (i == which) for i, delay in enumerate(shape.delays))
        if not 0 <= delays[which] <= _LONGEST_DELAY:
            return None
        other = self._better_of(
            found, replace(found.fit, member=replace(found.member, shape=replace(shape, delays=delays))), 3
        )
        return None if other is found else self._shifted(other, which, later) or other
