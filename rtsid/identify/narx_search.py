"""The search for a NARX model: linear ones first, then one more part at a time while the held-out error falls."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from rtsid.identify import grow
from rtsid.identify.arx import ArxRegression
from rtsid.identify.budget import Budget, cost
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.feedback import LoopStructure
from rtsid.identify.hidden_units import add_units
from rtsid.identify.prediction_error import NEAR, Fit, refine, tune_noise
from rtsid.identify.rectifier import rectified
from rtsid.identify.samples import Samples
from rtsid.identify.selection import Candidate, best
from rtsid.identify.wide_network import train_network
from rtsid.model.evidence import FOLDS
from rtsid.model.member import LONGEST_DELAY
from rtsid.model.narx import NarxModel, NarxShape

_ORDERS = (1, 2, 3, 4, 6, 8, 12, 20)
_PARTS = ("input curve", "units", "stops", "saturation", "sensor curve")
_QUICK_ROWS, _SEARCH_ROWS, _FINAL_ROWS = 1000, 2500, 16_000
_SEARCH_S, _FINAL_S, _CURVE_S, _NETWORK_S = 0.275, 0.175, 0.1, 0.55
NARX_SECONDS = _SEARCH_S + _FINAL_S
_WIDEST_REFINED = 8  # twice the outputs plus the inputs
_WIDE_HORIZON = 24
_FINE_FROM = 10_000  # rows. With so many, the corners of a curve's few knots are most of its error


class NarxSearch:
    """`effort` is 1 for about half a second of work at most, and 0 for a few ARX candidates in milliseconds.

    `guide` is the member that learned on the tick from filtered outputs.
    """

    def __init__(
        self,
        samples: Samples,
        lags: int | None,
        guide: NarxModel,
        loop: LoopStructure | None,
        effort: float,
        horizon: int | None,
    ) -> None:
        self.samples, self._lags, self._guide = samples, lags, guide
        self.candidates: list[Candidate] = []
        self.network: Candidate | None = None  # one with many units, for a wide rig
        self.starved = False  # whether a move was left out for want of work
        self._budget, self._effort, thorough = Budget(effort * _SEARCH_S), effort, effort > 0
        self._granted = self._budget.left
        n, ny, nu = len(samples), samples.y.shape[1], samples.u.shape[1]
        self.wide = 2 * ny + nu > _WIDEST_REFINED
        most = max(min(n // (6 * (ny + nu)), (40 if thorough else 6) // ny), 1)
        self._orders = [lags] if lags else [order for order in _ORDERS if order <= most]
        self._longest = 0 if lags or (nu > 2 and not thorough) else min(LONGEST_DELAY, n // 6, 160 // max(nu, 1))
        top = self._orders[-1]
        widest = NarxShape(top, self._longest + (lags or min(max(top, 5), 40 // max(nu, 1))), (0,) * nu)
        self._regression = ArxRegression(samples, widest, 8000 if thorough else 2000)
        self.delays = self._regression.delays(min(top, 6), min(top, 8), self._longest)
        self.power = self._regression.residual_power(self._shape(top, self.delays))
        self.noise = np.sqrt(self.power) * samples.scaling.y_step * samples.scaling.y_scale
        guesses = [(0,) * nu, self.delays] if thorough else [self.delays]
        shapes = dict.fromkeys(self._shape(order, delays) for delays in guesses for order in self._orders)
        fits = [self._regression.fit(shape, "ARX") for shape in shapes]
        pilot = self._regression.fit(self._shape(min(top, 4), self.delays)).member
        self.feedback = loop.feedback(samples, pilot) if loop else None
        self.validation = self._choose_validation(
            fits[-1], int(_SEARCH_ROWS * max(effort, 1) ** 0.5) if thorough else _QUICK_ROWS, horizon
        )
        self.reference = best([self._enter(fit) for fit in fits])
        if thorough:
            self._deepen()

    @property
    def spent(self) -> float:
        return self._granted - self._budget.left

    def _deepen(self) -> None:
        samples = self.samples
        if self.wide:
            self._add_network()
            return
        linear = self._linear([order for order in self._orders if order <= 4] or self._orders, [])
        if not linear:
            self._add_network()
            return
        base = self._try_integrators(min(linear, key=lambda each: each.rank * 1.04**each.order), 1)
        self._grow(base, [each for each in linear if each.order < base.order])
        leader, curve = best(self.candidates), self._promising_curve()
        self._simplify(leader)
        if curve and curve is not leader:  # or the leader would win by its tuned filter and fewer taps alone
            self._grant(_CURVE_S)
            self._simplify(best([curve, self._add("noise", curve) or curve]))
        if best(self.candidates).rank > 0.7 * min(best(linear).rank, self.reference.rank):
            linear = self._linear([order for order in self._orders[1:] if order > 4], linear)
        self.reference = best([each for each in self.candidates if not each.member.curves])
        if len(samples) > 1.5 * self.validation.distinct_rows:
            self._polish()

    def _grant(self, seconds: float) -> None:
        """More work, and any debt is forgiven."""
        more = self._effort * seconds - min(self._budget.left, 0)
        self._granted, self._budget.left = self._granted + more, self._budget.left + more

    def _enter(self, fit: Fit) -> Candidate:
        self.candidates.append(self._judge(fit))
        return self.candidates[-1]

    def _judge(self, fit: Fit) -> Candidate:
        errors = fit.errors
        if errors is None:
            errors = self.validation.held_out_errors(fit.member, fit.jackknife_weights)
            self._budget.spend(fit.member, self.validation)
        return Candidate.of(fit, errors, self.validation)

    def _refine(self, start: Fit, iterations: int) -> Fit:
        return refine(start, self.validation, self._budget, iterations)

    def _affords(self, fit: Fit, iterations: int) -> bool:
        affordable = 1.5 * iterations * cost(fit.member, self.validation, len(fit.member.weights)) < self._budget.left
        self.starved |= not affordable
        return affordable

    def _shape(self, order: int, delays: tuple[int, ...], taps: int = 0) -> NarxShape:
        room = self._regression.widest.taps - max(delays, default=0)
        return NarxShape(order, min(taps or order, room), delays)

    def _choose_validation(self, pilot: Fit, most_rows: int, asked: int | None) -> CrossValidation:
        """Long enough to show the slowest response, but no longer than a linear model says anything."""
        samples = self.samples
        horizon = samples.affordable(asked or (_WIDE_HORIZON if self.wide else samples.horizon))
        # Longer runs need more rows, but a rig that is sampled very fast must leave work for the moves too.
        most_rows = max(int(most_rows * np.clip(horizon / 120, 1, 2)), FOLDS * horizon)
        # A wide rig is fitted one step ahead, which feedback does not mislead.
        feedback = None if self.wide else self.feedback
        validation = CrossValidation.branching(samples, horizon, most_rows, feedback)
        errors = np.median(np.abs(validation.errors(pilot.member)), axis=1)
        powers = np.bincount(validation.ahead, errors**2) / np.maximum(np.bincount(validation.ahead), 1)
        lost = np.flatnonzero(powers > 1.5)
        if len(lost) and max(lost[0], 16) < horizon:
            return CrossValidation.branching(samples, int(max(lost[0], 16)), most_rows, feedback)
        return validation

    def _linear(self, orders: list[int], found: list[Candidate]) -> list[Candidate]:
        """Members of rising order fitted to their free runs, until a higher order brings nothing."""
        sources = [self._regression] + ([] if found else self._smoothed(orders[-1]))
        for order in orders:
            leader = best(found) if found else None
            if leader and leader.order <= order // 2 and order > 3 and leader.rank <= self.reference.rank:
                break
            for start in self._starts(order, sources, leader):
                if not self._affords(start, 24):
                    return found
                fit = self._refine(start, 8)
                if not leader or order <= 3 or self._judge(fit).score.prod() < leader.score.prod():
                    fit = self._refine(tune_noise(fit, self.validation, self._budget, self.power), 6)
                found.append(self._enter(fit))
        return found

    def _smoothed(self, order: int) -> list[ArxRegression]:
        memory, widest = self.samples.correlation_rows, replace(self._regression.widest, lags=order)
        widths = sorted({max(memory // 8, 2), max(memory // 2, 4)})
        smoothed = [ArxRegression(self.samples, widest, max(4000, 16 * width), width) for width in widths]
        return [regression for regression in smoothed if regression.count > 20]

    def _starts(self, order: int, sources: list[ArxRegression], leader: Candidate | None) -> list[Fit]:
        """The best of several least-squares fits, and the best without delay if that one leans on a long delay."""
        taps, prompt = self._lags or order + 1, (0,) * len(self.delays)
        guesses = [prompt, tuple(max(delay - 1, 0) for delay in self.delays)]
        noises = [(self.power * self.samples.scaling.y_step**2)[:, None] * [1 - q, q, 0, 0] for q in (0.3, 0.003)]
        if leader:
            guesses.append(leader.member.shape.delays)
            noises[0] = leader.member.noise if leader.rank < 1.2 * self.reference.rank else noises[0]
        starts = []
        for source in sources:
            # A fit to smoothed equations makes no allowance for noise in its lags, so it needs them filtered.
            noise = noises[source is not self._regression]
            own = [source.delays(order, taps, self._longest)] if order <= 3 else []
            for delays in dict.fromkeys(guesses + own):
                member = replace(source.fit(self._shape(order, delays, taps)).member, noise=noise)
                self._budget.spend(member, self.validation)
                starts.append(
                    (float(self.validation.score(self.validation.errors(member)).prod()), Fit.initial(member))
                )
        (least, first), *others = sorted(starts, key=lambda pair: pair[0])
        if order in (2, 3) and max(first.member.shape.delays, default=0) > 2:
            return [
                first,
                *[fit for score, fit in others if fit.member.shape.delays == prompt and score < 2 * least][:1],
            ]
        return [first]

    def _try_integrators(self, current: Candidate, most: int) -> Candidate:
        """If the samples cannot tell that an output settles, say that it does not. Then the same of its rate."""
        for count, move in enumerate((grow.integrator, grow.double_integrator)[:most]):
            member, ny = current.member, len(current.score)
            linear = current.fit.jackknife_weights[:, : member.parts.linear.size].reshape(FOLDS, ny, -1)
            if count == 0:
                restoring = linear[:, :, 1 : 1 + ny]
            else:
                restoring = linear[:, :, member.columns.steps].reshape(FOLDS, ny, -1, ny).sum(axis=2) - np.eye(ny)
            unsure = np.abs(restoring.mean(axis=0)) <= 4 * np.sqrt(FOLDS - 1) * restoring.std(axis=0)
            if not (outputs := np.flatnonzero(unsure.all(axis=0) & (member.integrators == count)).tolist()):
                continue
            tried = self._enter(self._refine(move(current.fit, outputs), 8))
            drifts, settles = (self.validation.band_errors(each.errors)[-1] for each in (tried, current))
            if count == 0 and (drifts > 1.08 * settles).any():  # the longest runs can tell a drift from an integrator
                self.candidates.pop()
            elif tried.rank < 1.02 * current.rank:
                current = tried
        return current

    def _simplify(self, current: Candidate) -> None:
        """Drop lags and taps that bring nothing, so that the delay, the modes and a start from one row are right."""
        if current.fit.errors is None:
            return
        for lags, taps, later in () if self._lags else ((-1, -1, 0), (0, -1, 1), (0, -1, 0)):
            while current.order + lags and current.member.shape.taps + taps and self._affords(current.fit, 2):
                tried = self._enter(self._refine(grow.resized(current.fit, lags, taps, later), 5))
                if tried.rank > current.rank:
                    break
                self.candidates.remove(current)
                current = tried
        self._try_integrators(current, 2)  # any sooner, and a second would keep units from learning what damps it

    def _grow(self, base: Candidate, plainer: list[Candidate]) -> None:
        """Try each part alone, then add the others to the best, and go round again while that pays.

        A linear fit of a curved rig favours too high an order, so two parts are also tried on plainer ones.
        """
        tried = {part: found for part in _PARTS if (found := self._add(part, base))}
        decent = [each for each in (*plainer, base) if each.rank < 2.2 * base.rank]
        plain = min(decent, key=lambda each: each.rank * 3 ** max(each.order, 2))
        retries = [] if plain is base else [("units", plain)]
        retries += [("input curve", each) for each in plainer if each.order <= 2]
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
        fit, samples, validation, budget = base.fit, self.samples, self.validation, self._budget
        shape = fit.member.shape
        match part:
            case "units":
                start = add_units(fit, validation, budget)
                return refine(start, validation, budget, 3, NEAR) if start and not shape.hidden else start
            case "input curve" if any(samples.moved):
                return refine(grow.input_curve(fit, samples, 4), validation, budget, 3, NEAR)
            case "sensor curve" if not (shape.sensor_knots or samples.angles or fit.member.stops):
                return grow.sensor_curve(fit, samples, 3)
            case "rectifier" if samples.moved == [True] and len(base.score) == 1 and not (samples.angles or self._lags):
                left = float(np.sqrt(validation.mean_squares(base.errors)[2:].mean()))
                return rectified(samples, min(1.1 * left, 0.9)) if left > 0.3 else None
            case "stops" if not shape.sensor_knots:
                return grow.stops(fit, samples)
            case "saturation" if not (shape.sensor_knots or samples.angles or fit.member.stops):
                return grow.saturation(fit, samples)
            case "lags" if not self._lags:
                return grow.resized(fit, 1 + (shape.lags > 1), 2, later=-1)
            case "noise":
                return tune_noise(fit, validation, budget, self.power)
        return None

    def _polish(self) -> None:
        """Fit the leaders again on as many rows as the budget allows, and let only them compete."""
        refined = sorted((each for each in self.candidates if each.fit.errors is not None), key=lambda each: each.rank)
        best_of_kind: dict[tuple[Any, ...], Candidate] = {}
        for each in refined:
            best_of_kind.setdefault((*each.member.curves, each.member.integrators.max()), each)
        leaders = [each for each in list(best_of_kind.values())[:3] if each.rank < 1.3 * refined[0].rank]
        self._grant(_FINAL_S)
        each_step = sum(cost(each.member, self.validation, len(each.member.weights)) for each in leaders[:2])
        rows = int(min(_FINAL_ROWS, self.validation.distinct_rows * self._budget.left / (8 * each_step)))
        if rows < 1.3 * self.validation.distinct_rows:
            return
        arx = best([each for each in self.candidates if each.fit.errors is None])
        self.validation, self.candidates = (
            CrossValidation.branching(self.samples, self.validation.horizon, rows, self.validation.feedback),
            [],
        )
        linear = [self._enter(arx.fit)]
        if self.reference is not arx:
            linear.append(self._enter(self._refine(self.reference.fit, 2)))
        for each in leaders:
            if each is not self.reference and (each is leaders[0] or self._affords(each.fit, 2)):
                self._enter(self._refine(each.fit, 4))
        self.reference = best(linear)
        if coarse := self._promising_curve():
            self._enter(self._refine(grow.finer_input_curve(coarse.fit, self.samples), 4))

    def _promising_curve(self) -> Candidate | None:
        """With many samples, the best plain input curve, if only its few knots may be keeping it from the lead."""
        curves = [each for each in self.candidates if each.member.curves == ["input curve"]]
        if len(self.samples) > _FINE_FROM and curves and best(curves).rank < 1.1 * best(self.candidates).rank:
            return best(curves)
        return None

    def _add_network(self) -> None:
        lags = self._lags or min(self._orders[-1], 2)
        delays = self.reference.member.shape.delays
        linear = self._regression.fit(self._shape(lags, delays), "ARX").member
        if trained := train_network(linear, self._guide, self.samples, self._effort * _NETWORK_S):
            member, optimism = trained
            self.network = Candidate.of(Fit.initial(member), self.validation.errors(member) * optimism, self.validation)
            self.candidates.append(self.network)
