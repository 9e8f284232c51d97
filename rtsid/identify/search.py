"""The search for members: linear ones first, then one more part at a time while the held-out error falls."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rtsid.identify import grow
from rtsid.identify.arx import Regression
from rtsid.identify.blend import Candidate, best, settling_with
from rtsid.identify.feedback import find_feedback
from rtsid.identify.member import LONGEST_DELAY, Member, Shape
from rtsid.identify.network import train_network
from rtsid.identify.rectifier import rectified
from rtsid.identify.refine import NEAR, Budget, Fit, refine, tune_noise
from rtsid.identify.samples import Samples
from rtsid.identify.trial import Trial
from rtsid.identify.units import add_units

_ORDERS = (1, 2, 3, 4, 6, 8, 12, 20)
_LINEAR = ("ARX", "linear", "integrator")
_PARTS = ("input curve", "units", "stops", "saturation", "sensor curve")
_QUICK_ROWS, _SEARCH_ROWS, _FINAL_ROWS = 1000, 2500, 16_000
_SEARCH_S, _FINAL_S = 0.55, 0.35
_WIDEST_REFINED = 8  # twice the outputs plus the inputs


class Search:
    """`effort` is 1 for about a second of work at most, and 0 for a few ARX candidates in milliseconds.

    `guide` is the member that learned on the tick from filtered outputs.
    """

    def __init__(self, samples: Samples, lags: int | None, guide: Member, effort: float) -> None:
        self.samples, self._lags, self._guide = samples, lags, guide
        self.candidates: list[Candidate] = []
        self._budget, self._effort, thorough = Budget(effort * _SEARCH_S), effort, effort > 0
        n, ny, nu = len(samples), samples.y.shape[1], samples.u.shape[1]
        self.wide = 2 * ny + nu > _WIDEST_REFINED
        most = max(min(n // (6 * (ny + nu)), (40 if thorough else 6) // ny), 1)
        self._orders = [lags] if lags else [order for order in _ORDERS if order <= most]
        self._longest = 0 if lags or (nu > 2 and not thorough) else min(LONGEST_DELAY, n // 6, 160 // max(nu, 1))
        top = self._orders[-1]
        widest = Shape(top, self._longest + (lags or min(max(top, 5), 40 // max(nu, 1))), (0,) * nu)
        self._regression = Regression(samples, widest, 8000 if thorough else 2000)
        self._delays = self._regression.delays(min(top, 6), min(top, 8), self._longest)
        self._power = self._regression.residual_power(self._shape(top, self._delays))
        self.noise = np.sqrt(self._power) * samples.scaling.y_step * samples.scaling.y_scale
        guesses = [(0,) * nu, self._delays] if thorough else [self._delays]
        shapes = dict.fromkeys(self._shape(order, delays) for delays in guesses for order in self._orders)
        fits = [self._regression.fit(shape, "ARX") for shape in shapes]
        self.trial = self._choose_trial(fits[-1], _SEARCH_ROWS if thorough else _QUICK_ROWS)
        self.reference = best([self._enter(fit) for fit in fits])
        if thorough:
            self._deepen()

    def _deepen(self) -> None:
        samples = self.samples
        if self.wide:
            self._add_network()
            return
        linear = self._linear([order for order in self._orders if order <= 4] or self._orders, [])
        if not linear:
            self._add_network()
            return
        base = self._try_integrator(min(linear, key=lambda each: each.rank * 1.04**each.lags))
        self._grow(base, [each for each in linear if each.lags < base.lags])
        self._simplify(best(self.candidates))
        if best(self.candidates).rank > 0.7 * min(best(linear).rank, self.reference.rank):
            linear = self._linear([order for order in self._orders[1:] if order > 4], linear)
        linear = [each for each in self.candidates if each.fit.member.name in _LINEAR]
        self.reference = best(settling_with(best(self.candidates), linear, self.trial) or linear)
        if len(samples) > 1.5 * self.trial.distinct_rows:
            self._polish()

    def _enter(self, fit: Fit) -> Candidate:
        self.candidates.append(self._judge(fit))
        return self.candidates[-1]

    def _judge(self, fit: Fit) -> Candidate:
        errors = fit.errors
        if errors is None:
            errors = self.trial.held_out_errors(fit.member, fit.replicas)
            self._budget.spend(fit.member, self.trial)
        return Candidate.of(fit, errors, self.trial)

    def _refine(self, start: Fit, iterations: int) -> Fit:
        return refine(start, self.trial, self._budget, iterations)

    def _affords(self, fit: Fit, iterations: int) -> bool:
        return 1.5 * iterations * Budget.cost(fit.member, self.trial, len(fit.member.weights)) < self._budget.left

    def _shape(self, order: int, delays: tuple[int, ...], taps: int = 0) -> Shape:
        room = self._regression.widest.taps - max(delays, default=0)
        return Shape(order, min(taps or order, room), delays)

    def _choose_trial(self, pilot: Fit, most_rows: int) -> Trial:
        """Long enough to show the slowest response, but no longer than a linear model says anything."""
        samples = self.samples
        horizon = 24 if self.wide else max(min(8 * samples.memory, 192), samples.memory // 2, 64)
        horizon = max(min(horizon, len(samples) // 4, int(samples.lengths.max())), 4)
        most_rows = max(most_rows, most_rows * horizon // 120)
        feedback = None
        if self._effort and not self.wide:  # the others are fitted one step ahead, which feedback does not mislead
            plain = self._regression.fit(self._shape(min(self._orders[-1], 4), self._delays), "ARX")
            feedback = find_feedback(samples, plain.member)
        trial = Trial(samples, horizon, most_rows, feedback)
        errors = np.median(np.abs(trial.errors(pilot.member)), axis=1)
        powers = np.bincount(trial.ahead, errors**2) / np.maximum(np.bincount(trial.ahead), 1)
        lost = np.flatnonzero(powers > 1.5)
        if len(lost) and max(lost[0], 16) < horizon:
            return Trial(samples, int(max(lost[0], 16)), most_rows, feedback)
        return trial

    def _linear(self, orders: list[int], found: list[Candidate]) -> list[Candidate]:
        """Members of rising order fitted to their free runs, until a higher order brings nothing."""
        sources = [self._regression] + ([] if found else self._smoothed(orders[-1]))
        for order in orders:
            leader = best(found) if found else None
            if leader and leader.lags <= order // 2 and order > 3 and leader.rank <= self.reference.rank:
                break
            for start in self._starts(order, sources, leader):
                if not self._affords(start, 24):
                    return found
                fit = self._refine(start, 8)
                if not leader or order <= 3 or self._judge(fit).score.prod() < leader.score.prod():
                    fit = self._refine(tune_noise(fit, self.trial, self._budget, self._power), 6)
                found.append(self._enter(fit))
        return found

    def _smoothed(self, order: int) -> list[Regression]:
        memory, widest = self.samples.memory, replace(self._regression.widest, lags=order)
        widths = sorted({max(memory // 8, 2), max(memory // 2, 4)})
        smoothed = [Regression(self.samples, widest, max(4000, 16 * width), width) for width in widths]
        return [regression for regression in smoothed if regression.count > 20]

    def _starts(self, order: int, sources: list[Regression], leader: Candidate | None) -> list[Fit]:
        """The best of several least-squares fits, and the best without delay if that one leans on a long delay."""
        taps, prompt = self._lags or order + 1, (0,) * len(self._delays)
        guesses = [prompt, tuple(max(delay - 1, 0) for delay in self._delays)]
        noises = [(self._power * self.samples.scaling.y_step**2)[:, None] * [1 - q, q, 0, 0] for q in (0.3, 0.003)]
        if leader:
            guesses.append(leader.fit.member.shape.delays)
            noises[0] = leader.fit.member.noise if leader.rank < 1.2 * self.reference.rank else noises[0]
        starts = []
        for source in sources:
            # A fit to smoothed equations makes no allowance for noise in its lags, so it needs them filtered.
            noise = noises[source is not self._regression]
            own = [source.delays(order, taps, self._longest)] if order <= 3 else []
            for delays in dict.fromkeys(guesses + own):
                member = replace(source.fit(self._shape(order, delays, taps), "linear").member, noise=noise)
                self._budget.spend(member, self.trial)
                starts.append((float(self.trial.score(self.trial.errors(member)).prod()), Fit.untried(member)))
        (least, first), *others = sorted(starts, key=lambda pair: pair[0])
        if order in (2, 3) and max(first.member.shape.delays, default=0) > 2:
            return [
                first,
                *[fit for score, fit in others if fit.member.shape.delays == prompt and score < 2 * least][:1],
            ]
        return [first]

    def _try_integrator(self, current: Candidate) -> Candidate:
        """If the samples cannot tell that an output ever settles, say that it does not."""
        member, replicas = current.fit.member, current.fit.replicas
        ny, width = member.parts.linear.shape
        levels = replicas[:, : ny * width].reshape(-1, ny, width)[:, :, 1 : 1 + ny]
        unsure = np.abs(levels.mean(axis=0)) < 4 * np.sqrt(len(levels) - 1) * levels.std(axis=0)
        outputs = np.flatnonzero(unsure.all(axis=0) & ~member.integrates).tolist()
        if not outputs:
            return current
        tried = self._enter(self._refine(grow.integrator(current.fit, outputs), 8))
        drifts, settles = (self.trial.band_errors(each.errors)[-1] for each in (tried, current))
        if (drifts > 1.08 * settles).any():  # the longest runs can tell
            self.candidates.pop()
            return current
        return tried if tried.rank < 1.02 * current.rank else current

    def _simplify(self, current: Candidate) -> None:
        """Drop lags and taps that bring nothing, so that the delay, the modes and a start from one row are right."""
        if current.fit.errors is None:
            return
        for lags, taps, later in () if self._lags else ((-1, -1, 0), (0, -1, 1), (0, -1, 0)):
            while current.lags + lags and current.fit.member.shape.taps + taps and self._affords(current.fit, 2):
                tried = self._enter(self._refine(grow.resized(current.fit, lags, taps, later), 5))
                if tried.rank > current.rank:
                    break
                self.candidates.remove(current)
                current = tried
        self._try_integrator(current)

    def _grow(self, base: Candidate, plainer: list[Candidate]) -> None:
        """Try each part alone, then add the others to the best, and go round again while that pays.

        A linear fit of a curved rig favours too high an order, so two parts are also tried on plainer ones.
        """
        tried = {part: found for part in _PARTS if (found := self._add(part, base))}
        decent = [each for each in (*plainer, base) if each.rank < 2.2 * base.rank]
        plain = min(decent, key=lambda each: each.rank * 3 ** max(each.lags, 2))
        retries = [] if plain is base else [("units", plain)]
        retries += [("input curve", each) for each in plainer if each.lags <= 2]
        for part, start in retries:
            if part in tried and (found := self._add(part, start)):
                tried[part] = best([tried[part], found])
        if found := self._add("rectifier", base):
            tried["sensor curve"] = best([found, tried.get("sensor curve", found)])
        order = sorted(tried, key=lambda part: tried[part].rank)
        if not order or tried[order[0]].rank > 1.02 * base.rank:
            return
        current = tried[order[0]]
        hopeful = [part for part in order[1:] if tried[part].score.prod() < base.score.prod() or part == "units"]
        for part in [*hopeful, "noise", *(["units"] if order[0] == "units" else []), "lags"]:
            found = self._add(part, current)
            if found and found.rank < 0.99 * current.rank:
                current = found

    def _add(self, part: str, base: Candidate) -> Candidate | None:
        start = self._grown(part, base) if self._affords(base.fit, 8) else None
        if not (start and self._affords(start, 3)):
            return None
        found = self._enter(self._refine(start, 12))
        if (
            part in ("stops", "saturation") and found.rank > 0.9 * base.rank
        ):  # a stop that is not there ruins every run that passes it
            self.candidates.pop()
            return None
        return found

    def _grown(self, part: str, base: Candidate) -> Fit | None:
        fit, samples, trial, budget = base.fit, self.samples, self.trial, self._budget
        shape = fit.member.shape
        match part:
            case "units":
                start = add_units(fit, trial, budget)
                return refine(start, trial, budget, 3, NEAR) if start and not shape.hidden else start
            case "input curve" if any(samples.moved):
                return refine(grow.input_curve(fit, samples, 4), trial, budget, 3, NEAR)
            case "sensor curve" if not (shape.sensor_knots or samples.angles or "stops" in fit.member.name):
                return grow.sensor_curve(fit, samples, 3)
            case "rectifier" if samples.moved == [True] and len(base.score) == 1 and not (samples.angles or self._lags):
                left = float(np.sqrt(trial.powers(base.errors)[2:].mean()))
                return rectified(samples, min(1.1 * left, 0.9)) if left > 0.3 else None
            case "stops" if not shape.sensor_knots:
                return grow.stops(fit, samples)
            case "saturation" if not (shape.sensor_knots or samples.angles or "stops" in fit.member.name):
                return grow.saturation(fit, samples)
            case "lags" if not self._lags:
                return grow.resized(fit, 1 + (shape.lags > 1), 2, later=-1)
            case "noise":
                return tune_noise(fit, trial, budget, self._power)
        return None

    def _polish(self) -> None:
        """Fit the leaders again on as many rows as the budget allows, and let only them compete."""
        refined = sorted((each for each in self.candidates if each.fit.errors is not None), key=lambda each: each.rank)
        best_of_kind: dict[str, Candidate] = {}
        for each in refined:
            best_of_kind.setdefault(each.fit.member.name, each)
        leaders = [each for each in list(best_of_kind.values())[:3] if each.rank < 1.3 * refined[0].rank]
        self._budget.left = max(self._budget.left, 0) + self._effort * _FINAL_S
        cost = sum(Budget.cost(each.fit.member, self.trial, len(each.fit.member.weights)) for each in leaders[:2])
        rows = int(min(_FINAL_ROWS, self.trial.distinct_rows * self._budget.left / (8 * cost)))
        if rows < 1.3 * self.trial.distinct_rows:
            return
        arx = best([each for each in self.candidates if each.fit.errors is None])
        self.trial, self.candidates = Trial(self.samples, self.trial.horizon, rows, self.trial.feedback), []
        linear = [self._enter(arx.fit)]
        if self.reference is not arx:
            linear.append(self._enter(self._refine(self.reference.fit, 2)))
        for each in leaders:
            if each is not self.reference and (each is leaders[0] or self._affords(each.fit, 2)):
                self._enter(self._refine(each.fit, 4))
        self.reference = best(linear)

    def _add_network(self) -> None:
        lags = self._lags or min(self._orders[-1], 2)
        delays = self.reference.fit.member.shape.delays
        linear = self._regression.fit(self._shape(lags, delays), "ARX").member
        if trained := train_network(linear, self._guide, self.samples, self._effort * _SEARCH_S):
            member, optimism = trained
            self.candidates.append(Candidate.of(Fit.untried(member), self.trial.errors(member) * optimism, self.trial))
