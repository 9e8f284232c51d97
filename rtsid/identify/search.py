"""The search for members: linear ones first, then one more part at a time while the held-out error falls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rtsid.identify import grow
from rtsid.identify.arx import Regression
from rtsid.identify.member import LONGEST_DELAY, Floats, Shape
from rtsid.identify.refine import Budget, Fit, refine, tune_noise
from rtsid.identify.samples import Samples
from rtsid.identify.trial import Trial

_ORDERS = (1, 2, 3, 4, 6, 8, 12, 20)
_SEARCH_ROWS, _FINAL_ROWS = 3000, 12_000


@dataclass(frozen=True, eq=False)
class Candidate:
    fit: Fit
    errors: Floats
    """Held out, on the search's trial."""
    score: Floats
    """For each output."""

    @property
    def doubted(self) -> Floats:
        """The score, raised for each thing that the member could have got right by luck."""
        member = self.fit.member
        shape = member.shape
        parts = (shape.hidden > 0) + (shape.input_knots > 0) + (shape.sensor_knots > 0) + (member.forest is not None)
        return self.score * (1 + 0.05 * parts + 0.005 * (shape.lags + shape.taps))

    @property
    def rank(self) -> float:
        return float(np.exp(np.log(self.doubted).mean()))


class Search:
    def __init__(self, samples: Samples, lags: int | None, thorough: bool) -> None:
        self.samples, self._lags = samples, lags
        self.candidates: list[Candidate] = []
        self._budget = Budget(0.8)
        n, ny, nu = len(samples), samples.y.shape[1], samples.u.shape[1]
        most = max(min(n // (8 * (ny + nu)), 48 // ny if thorough else 4 // ny), 1)
        self._orders = [lags] if lags else [order for order in _ORDERS if order <= most]
        longest = 0 if lags or (nu > 2 and not thorough) else min(LONGEST_DELAY, n // 6)
        top, self._longest = self._orders[-1], longest
        widest = Shape(top, longest + (lags or min(max(top, 5), 48 // max(nu, 1))), (0,) * nu)
        self._regression = Regression(samples, widest, 8000 if thorough else 2000)
        self.delays = self._regression.delays(min(top, 6), min(top, 8), longest)
        self._power = self._regression.residual_power(self._shape(top, self.delays))
        self.noise = np.sqrt(self._power) * samples.scaling.y_step * samples.scaling.y_scale
        fits = [self._regression.fit(shape, "ARX") for shape in self._arx_shapes(thorough)]
        self.trial = self._choose_trial(fits[-1], _SEARCH_ROWS if thorough else 1000)
        self.reference = _best([self.enter(fit) for fit in fits])

    def enter(self, fit: Fit) -> Candidate:
        errors = fit.errors
        if errors is None:
            errors = self.trial.held_out_errors(fit.member, fit.replicas)
            self._budget.spend(fit.member, self.trial)
        self.candidates.append(Candidate(fit, errors, self.trial.score(errors)))
        return self.candidates[-1]

    def deepen(self) -> None:
        linear = self._linear()
        if not linear:
            return
        self.reference = _best(self.candidates)
        small = [each for each in linear if each.fit.member.shape.lags <= 4] or linear
        current = min(small, key=lambda each: each.rank * 1.04**each.fit.member.shape.lags)
        current = self._try_integrator(current)
        for _ in range(3):
            grown = [self._train(start) for start in self._growths(current.fit) if self._affords(start, 8)]
            if not grown or _best(grown).rank > 0.97 * current.rank:
                break
            current = _best(grown)

    def _shape(self, order: int, delays: tuple[int, ...], taps: int = 0) -> Shape:
        room = self._regression.widest.taps - max(delays, default=0)
        return Shape(order, min(taps or order, room), delays)

    def _arx_shapes(self, thorough: bool) -> list[Shape]:
        prompt = (0,) * len(self.delays)
        shapes = [self._shape(order, prompt) for order in self._orders if thorough]
        return list(dict.fromkeys(shapes + [self._shape(order, self.delays) for order in self._orders]))

    def _choose_trial(self, pilot: Fit, most_rows: int) -> Trial:
        """Long enough to show the slowest response, but no longer than a linear model says anything."""
        samples = self.samples
        memory = samples.memory()
        horizon = min(max(min(8 * memory, 256), memory, 64), len(samples) // 4, int(samples.lengths.max()))
        horizon, most_rows = max(horizon, 4), max(most_rows, 8 * horizon)
        trial = Trial(samples, horizon, most_rows)
        errors = np.median(np.abs(trial.errors(pilot.member)), axis=1)
        powers = np.bincount(trial.ahead, errors**2) / np.maximum(np.bincount(trial.ahead), 1)
        lost = np.flatnonzero(powers > 1.5)
        if len(lost) and max(lost[0], 16) < horizon:
            return Trial(samples, int(max(lost[0], 16)), most_rows)
        return trial

    def _affords(self, fit: Fit, iterations: int) -> bool:
        return 1.5 * iterations * Budget.cost(fit.member, self.trial, tracing=True) < self._budget.left

    def _linear(self) -> list[Candidate]:
        """Members of rising order fitted to their free runs, until a higher order brings nothing."""
        found: list[Candidate] = []
        top = min(self._orders[-1], 4) if not self._lags else self._lags
        widest = Shape(top, self._regression.widest.taps, self._regression.widest.delays)
        widths = {max(self.samples.memory() // 8, 2), max(self.samples.memory() // 2, 4)}
        smoothed = [Regression(self.samples, widest, 8000, width) for width in sorted(widths)]
        smoothed = [regression for regression in smoothed if regression.count > 20]
        for order in self._orders:
            sources = [self._regression, *(smoothed if order <= top else [])]
            taps = self._lags or order + 1
            guesses = [(0,) * len(self.delays), tuple(max(delay - 1, 0) for delay in self.delays)]
            starts = []
            for source in sources:
                own = source.delays(order, taps, self._longest) if order <= top else guesses[1]
                for delays in dict.fromkeys(
                    [*guesses, own, *([_best(found).fit.member.shape.delays] if found else [])]
                ):
                    starts.append(source.fit(self._shape(order, delays, taps), "linear"))
            if not self._affords(starts[0], 30):
                return found
            if found:
                starts = [_with_noise(start, _best(found).fit) for start in starts]
            start = min(starts, key=lambda fit: float(self.trial.score(self.trial.errors(fit.member)).prod()))
            self._budget.left -= len(starts) * Budget.cost(start.member, self.trial)
            if not found:
                start = tune_noise(start, self.trial, self._budget, self._power)
            fit = refine(start, self.trial, self._budget, 8)
            if order <= 3 or self.trial.score(fit.errors).prod() < _best(found).score.prod():
                fit = refine(tune_noise(fit, self.trial, self._budget, self._power), self.trial, self._budget, 6)
            found.append(self.enter(fit))
            if order >= 3 and _best(found).fit.member.shape.lags < order and _best(found).rank <= self.reference.rank:
                break
        return found

    def _try_integrator(self, current: Candidate) -> Candidate:
        member, replicas = current.fit.member, current.fit.replicas
        ny, width = member.parts.linear.shape
        levels = replicas[:, : ny * width].reshape(-1, ny, width)[:, :, 1 : 1 + ny]
        unsure = np.abs(levels.mean(axis=0)) < 4 * np.sqrt(len(levels) - 1) * levels.std(axis=0)
        outputs = np.flatnonzero(unsure.all(axis=0)).tolist()
        if not outputs:
            return current
        tried = self.enter(refine(grow.integrator(current.fit, outputs), self.trial, self._budget, 8))
        return tried if tried.rank < 1.1 * current.rank else current

    def _growths(self, base: Fit) -> Iterator[Fit]:
        samples, shape, name = self.samples, base.member.shape, base.member.name
        if any(samples.moved) and not shape.input_knots:
            yield grow.input_curve(base, samples, 4)
        if "network" not in name:
            yield grow.network(base, samples, 2, 1)
        if not shape.sensor_knots and not samples.angles and "stops" not in name:
            yield grow.sensor_curve(base, samples, 3)
        if shape.lags > 1 and "friction" not in name:
            yield grow.friction(base, samples)
        if "stops" not in name and not shape.sensor_knots and (stopped := grow.stops(base, samples)):
            yield stopped

    def _train(self, start: Fit) -> Candidate:
        return self.enter(refine(start, self.trial, self._budget, 15))


def _best(candidates: list[Candidate]) -> Candidate:
    return min(candidates, key=lambda candidate: candidate.rank)


def _with_noise(fit: Fit, source: Fit) -> Fit:
    return replace(fit, member=replace(fit.member, noise=source.member.noise))
