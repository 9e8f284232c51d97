"""Structure selection for a NARX model: ARX models first, then one more part at a time while the rank falls.

A ratio among these constants is one of ranks (`Candidate.rank`), unless it says otherwise.
"""

from __future__ import annotations

from dataclasses import replace
from enum import Enum, auto
from typing import Any

import numpy as np

from rtsid.identify import grow
from rtsid.identify.arx import ArxRegression
from rtsid.identify.budget import Budget, cost
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.feedback import LoopStructure
from rtsid.identify.hidden_units import add_units
from rtsid.identify.prediction_error import NEAR_SHARES, MemberFit, refine, tune_noise
from rtsid.identify.rectifier import rectified
from rtsid.identify.samples import Samples
from rtsid.identify.selection import Candidate, best
from rtsid.identify.wide_network import train_network
from rtsid.model.evidence import FOLDS
from rtsid.model.member import LONGEST_DELAY, Nonlinearity
from rtsid.model.narx import NarxModel, NarxShape

# Work, and the rows that it is spent on:
_SEARCH_SECONDS = 0.275
_FINAL_SECONDS = 0.175
_CURVE_SECONDS = 0.1
_NETWORK_SECONDS = 0.55
NARX_SECONDS = _SEARCH_SECONDS + _FINAL_SECONDS
_QUICK_ROWS = 1000
_SEARCH_ROWS = 2500
_FINAL_ROWS = 16_000
_QUICK_ARX_ROWS = 2000
_ARX_ROWS = 8000
_PASSES_A_STEP = 1.5  # the work of a Levenberg-Marquardt step, in passes with gradients

# The most steps of Levenberg-Marquardt:
_LINEAR_STEPS = 8
_RETUNED_STEPS = 6
_PART_STEPS = 12
_RESIZED_STEPS = 5
# And those that must be affordable before a linear fit, a move, or the last fits are begun:
_AFFORDED_FOR_LINEAR = 24
_AFFORDED_FOR_A_MOVE = 8
_AFFORDED_FOR_FINAL = 8

# The sizes of the ARX models:
_ORDERS = (1, 2, 3, 4, 6, 8, 12, 20)
_LOW_ORDER = 4  # up to this, orders are fitted before any nonlinear part is tried
_ROWS_A_WEIGHT = 6
_MOST_PAST_OUTPUTS = 40
_QUICK_PAST_OUTPUTS = 6
_MOST_PAST_INPUTS = 40
_MOST_DELAYED_INPUTS = 160  # the longest delay times the inputs
_FEWEST_WIDEST_TAPS = 5
_DELAY_SEARCH_LAGS = 6
_DELAY_SEARCH_TAPS = 8

# The windows:
_WIDEST_REFINED = 8  # twice the outputs plus the inputs. A wider rig gets a network instead of moves
_WIDE_HORIZON = 24
_USUAL_HORIZON = 120  # beyond it the windows get more rows, up to twice as many
_SHORTEST_HORIZON = 16
_LOST = 1.5  # a squared error, in variances of the output, at which an ARX model's free run says nothing any more

# The linear starts:
_NARROW_SMOOTHING = 8  # the outputs' correlation time, over the width of the narrower smoothing
_SMOOTHED_ROWS = 4000
_SMOOTHED_WIDTHS = 16
_FEWEST_SMOOTHED_EQUATIONS = 20
_PROCESS_SHARES = (0.3, 0.003)  # of the noise, in the filter of a start from plain and from smoothed equations
_SOUND_FILTER = 1.2  # over the best ARX model: a leader within this lends its noise table to the next order
_PROMPT_RIVAL = 2  # over the best start's score: one without delay is fitted too
_PENALTY_PER_ORDER = 1.04  # in choosing the linear model that is grown
_NONLINEAR_ENOUGH = 0.7  # over the best linear model: a leader below this makes the high orders needless

# Integrators:
_UNSURE = 4  # standard errors of the jackknife, within which the weights that make an output settle may be 0
_DRIFT_NOT_INTEGRATOR = 1.08  # the longest runs' error with an integrator, over that without
_AS_GOOD = 1.02  # an integrator, or a first nonlinear part, may rank this much worse and still be built on

# Nonlinear parts. A linear fit of a curved rig takes too many lags, so hidden units also start from a shorter one.
_DECENT = 2.2
_PENALTY_PER_LAG = 3
_WORTH_A_PART = 0.99
_WORTH_A_STOP = 0.9  # a stop that is not there ruins every run that passes it
_MAY_BE_RECTIFIED = 0.3  # a linear model's error in long runs, in deviations, above which a rectifier is looked for
_RECTIFIER_SLACK = 1.1  # the error that its rough start may have, over that one
_MOST_RECTIFIER_ERROR = 0.9  # and in deviations

# The last fits:
_WORTH_MORE_ROWS = 1.5  # the samples, over the rows that the search saw
_FEWEST_FINAL_ROWS = 1.3  # over the same
_FINALIST = 1.3
_FINE_FROM = 10_000  # rows. With so many, the corners of a curve's few knots are most of its error
_PROMISING_CURVE = 1.1
_LOW_ORDER = 3  # up to here, every order is tried, with delays of its own and a tuned filter


class _Move(Enum):
    """A way to grow a candidate."""

    INPUT_CURVE = auto()
    UNITS = auto()
    STOPS = auto()
    SATURATION = auto()
    SENSOR_CURVE = auto()
    RECTIFIER = auto()
    LAGS = auto()
    NOISE = auto()


_FIRST_MOVES = (_Move.INPUT_CURVE, _Move.UNITS, _Move.STOPS, _Move.SATURATION, _Move.SENSOR_CURVE)


class NarxSearch:
    """Searches as it is made. It leaves `candidates`, all judged on `validation`, and the best linear one, `reference`.

    `effort` is 1 for about half a second of work at most, and 0 for a few ARX candidates in milliseconds. `guide` is
    the member that learned on the tick from filtered outputs. `noise` is each output's RMS error one step ahead, and
    `power` its square in scaled increments.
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
        self._budget, self._effort, thorough = Budget(effort * _SEARCH_SECONDS), effort, effort > 0
        self._granted = self._budget.left
        n, ny, nu = len(samples), samples.y.shape[1], samples.u.shape[1]
        self.wide = 2 * ny + nu > _WIDEST_REFINED
        past_outputs = _MOST_PAST_OUTPUTS if thorough else _QUICK_PAST_OUTPUTS
        most = max(min(n // (_ROWS_A_WEIGHT * (ny + nu)), past_outputs // ny), 1)
        self._orders = [lags] if lags else [order for order in _ORDERS if order <= most]
        longest = min(LONGEST_DELAY, n // _ROWS_A_WEIGHT, _MOST_DELAYED_INPUTS // max(nu, 1))
        self._longest = 0 if lags or (nu > 2 and not thorough) else longest
        top = self._orders[-1]
        taps = lags or min(max(top, _FEWEST_WIDEST_TAPS), _MOST_PAST_INPUTS // max(nu, 1))
        widest = NarxShape(top, self._longest + taps, (0,) * nu)
        self._regression = ArxRegression(samples, widest, _ARX_ROWS if thorough else _QUICK_ARX_ROWS)
        self.delays = self._regression.delays(min(top, _DELAY_SEARCH_LAGS), min(top, _DELAY_SEARCH_TAPS), self._longest)
        self.power = self._regression.residual_power(self._shape(top, self.delays))
        self.noise = np.sqrt(self.power) * samples.scaling.y_step * samples.scaling.y_scale
        guesses = [(0,) * nu, self.delays] if thorough else [self.delays]
        shapes = dict.fromkeys(self._shape(order, delays) for delays in guesses for order in self._orders)
        fits = [self._regression.fit(shape, "ARX") for shape in shapes]
        pilot = self._regression.fit(self._shape(min(top, _LOW_ORDER), self.delays)).member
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
        """Goes beyond ARX: linear prediction-error fits, then nonlinear parts, pruning, and a fit to more rows."""
        samples = self.samples
        if self.wide:
            self._add_network()
            return
        linear = self._fit_linear([order for order in self._orders if order <= _LOW_ORDER] or self._orders, [])
        if not linear:
            self._add_network()
            return
        base = self._try_integrators(min(linear, key=lambda each: each.rank * _PENALTY_PER_ORDER**each.order), 1)
        self._grow(base, [each for each in linear if each.order < base.order])
        leader, curve = best(self.candidates), self._promising_curve()
        self._simplify(leader)
        if curve and curve is not leader:  # or the leader would win by its tuned filter and fewer taps alone
            self._grant(_CURVE_SECONDS)
            self._simplify(best([curve, self._add(_Move.NOISE, curve) or curve]))
        if best(self.candidates).rank > _NONLINEAR_ENOUGH * min(best(linear).rank, self.reference.rank):
            linear = self._fit_linear([order for order in self._orders[1:] if order > _LOW_ORDER], linear)
        self.reference = best([each for each in self.candidates if not each.member.nonlinearities])
        if len(samples) > _WORTH_MORE_ROWS * self.validation.distinct_rows:
            self._refit_leaders()

    def _grant(self, seconds: float) -> None:
        """Adds work to the budget, and forgives any debt."""
        more = self._effort * seconds - min(self._budget.left, 0)
        self._granted, self._budget.left = self._granted + more, self._budget.left + more

    def _enter(self, fit: MemberFit) -> Candidate:
        """Judges a fit, and makes it a candidate."""
        self.candidates.append(self._judge(fit))
        return self.candidates[-1]

    def _judge(self, fit: MemberFit) -> Candidate:
        errors = fit.errors
        if errors is None:
            errors = self.validation.held_out_errors(fit.member, fit.jackknife_weights)
            self._budget.spend(fit.member, self.validation)
        return Candidate.of(fit, errors, self.validation)

    def _refine(self, start: MemberFit, iterations: int) -> MemberFit:
        return refine(start, self.validation, self._budget, iterations)

    def _affords(self, fit: MemberFit, iterations: int) -> bool:
        """Whether the work for this many steps is left. If not, the search counts as `starved`."""
        work = _PASSES_A_STEP * iterations * cost(fit.member, self.validation, len(fit.member.weights))
        affordable = work < self._budget.left
        self.starved |= not affordable
        return affordable

    def _shape(self, order: int, delays: tuple[int, ...], taps: int = 0) -> NarxShape:
        room = self._regression.widest.taps - max(delays, default=0)
        return NarxShape(order, min(taps or order, room), delays)

    def _choose_validation(self, pilot: MemberFit, most_rows: int, asked: int | None) -> CrossValidation:
        """Windows that are long enough to show the slowest response, but end where an ARX model loses track."""
        samples = self.samples
        horizon = samples.affordable(asked or (_WIDE_HORIZON if self.wide else samples.horizon))
        # Longer runs need more rows, but a rig that is sampled very fast must leave work for the moves too.
        most_rows = max(int(most_rows * np.clip(horizon / _USUAL_HORIZON, 1, 2)), FOLDS * horizon)
        # A wide rig is fitted one step ahead, which feedback does not mislead.
        feedback = None if self.wide else self.feedback
        validation = CrossValidation.branching(samples, horizon, most_rows, feedback)
        errors = np.median(np.abs(validation.errors(pilot.member)), axis=1)
        powers = np.bincount(validation.ahead, errors**2) / np.maximum(np.bincount(validation.ahead), 1)
        lost = np.flatnonzero(powers > _LOST)
        if len(lost) and max(lost[0], _SHORTEST_HORIZON) < horizon:
            return CrossValidation.branching(samples, int(max(lost[0], _SHORTEST_HORIZON)), most_rows, feedback)
        return validation

    def _fit_linear(self, orders: list[int], found: list[Candidate]) -> list[Candidate]:
        """Adds to `found` linear members of rising order, fitted to their free runs, until an order brings nothing."""
        sources = [self._regression] + ([] if found else self._smoothed(orders[-1]))
        for order in orders:
            leader = best(found) if found else None
            if leader and leader.order <= order // 2 and order > _LOW_ORDER and leader.rank <= self.reference.rank:
                break
            for start in self._starts(order, sources, leader):
                if not self._affords(start, _AFFORDED_FOR_LINEAR):
                    return found
                fit = self._refine(start, _LINEAR_STEPS)
                if not leader or order <= _LOW_ORDER or self._judge(fit).score.prod() < leader.score.prod():
                    fit = self._refine(tune_noise(fit, self.validation, self._budget, self.power), _RETUNED_STEPS)
                found.append(self._enter(fit))
        return found

    def _smoothed(self, order: int) -> list[ArxRegression]:
        """Regressions on equations that are smoothed over two widths, which noise biases less."""
        correlation_rows, widest = self.samples.correlation_rows, replace(self._regression.widest, lags=order)
        widths = sorted({max(correlation_rows // _NARROW_SMOOTHING, 2), max(correlation_rows // 2, 4)})
        smoothed = [
            ArxRegression(self.samples, widest, max(_SMOOTHED_ROWS, _SMOOTHED_WIDTHS * width), width)
            for width in widths
        ]
        return [regression for regression in smoothed if regression.count > _FEWEST_SMOOTHED_EQUATIONS]

    def _starts(self, order: int, sources: list[ArxRegression], leader: Candidate | None) -> list[MemberFit]:
        """The best of several least-squares fits, and the best without delay if that one leans on a long delay."""
        taps, prompt = self._lags or order + 1, (0,) * len(self.delays)
        guesses = [prompt, tuple(max(delay - 1, 0) for delay in self.delays)]
        noises = [(self.power * self.samples.scaling.y_step**2)[:, None] * [1 - q, q, 0, 0] for q in _PROCESS_SHARES]
        if leader:
            guesses.append(leader.member.shape.delays)
            noises[0] = leader.member.noise if leader.rank < _SOUND_FILTER * self.reference.rank else noises[0]
        starts = []
        for source in sources:
            # A fit to smoothed equations makes no allowance for noise in its lags, so it needs them filtered.
            noise = noises[source is not self._regression]
            own = [source.delays(order, taps, self._longest)] if order <= _LOW_ORDER else []
            for delays in dict.fromkeys(guesses + own):
                member = replace(source.fit(self._shape(order, delays, taps)).member, noise=noise)
                self._budget.spend(member, self.validation)
                starts.append(
                    (float(self.validation.score(self.validation.errors(member)).prod()), MemberFit.initial(member))
                )
        (least, first), *others = sorted(starts, key=lambda pair: pair[0])
        if order in (2, 3) and max(first.member.shape.delays, default=0) > 2:
            near = [fit for score, fit in others if score < _PROMPT_RIVAL * least]
            return [first, *[fit for fit in near if fit.member.shape.delays == prompt][:1]]
        return [first]

    def _try_integrators(self, current: Candidate, most: int) -> Candidate:
        """Gives an output up to `most` integrators, if the samples cannot tell that it, or its rate, settles."""
        for count, move in enumerate((grow.integrator, grow.double_integrator)[:most]):
            member, ny = current.member, len(current.score)
            linear = current.fit.jackknife_weights[:, : member.parts.linear.size].reshape(FOLDS, ny, -1)
            if count == 0:
                restoring = linear[:, :, 1 : 1 + ny]
            else:
                restoring = linear[:, :, member.columns.steps].reshape(FOLDS, ny, -1, ny).sum(axis=2) - np.eye(ny)
            unsure = np.abs(restoring.mean(axis=0)) <= _UNSURE * np.sqrt(FOLDS - 1) * restoring.std(axis=0)
            if not (outputs := np.flatnonzero(unsure.all(axis=0) & (member.integrators == count)).tolist()):
                continue
            tried = self._enter(self._refine(move(current.fit, outputs), _LINEAR_STEPS))
            drifts, settles = (self.validation.band_errors(each.errors)[-1] for each in (tried, current))
            if count == 0 and (drifts > _DRIFT_NOT_INTEGRATOR * settles).any():
                self.candidates.pop()
            elif tried.rank < _AS_GOOD * current.rank:
                current = tried
        return current

    def _simplify(self, current: Candidate) -> None:
        """Prunes lags and taps that bring nothing, so that the delay, the modes and a start from one row are right."""
        if current.fit.errors is None:
            return
        for lags, taps, later in () if self._lags else ((-1, -1, 0), (0, -1, 1), (0, -1, 0)):
            while current.order + lags and current.member.shape.taps + taps and self._affords(current.fit, 2):
                tried = self._enter(self._refine(grow.resized(current.fit, lags, taps, later), _RESIZED_STEPS))
                if tried.rank > current.rank:
                    break
                self.candidates.remove(current)
                current = tried
        # A second integrator is tried last, or it would keep the hidden units from learning what damps the rig.
        self._try_integrators(current, 2)

    def _grow(self, base: Candidate, plainer: list[Candidate]) -> None:
        """Greedy forward selection: tries each move alone, then adds the hopeful others to the best.

        `plainer` are linear models of lower order than `base`, from which two of the moves are tried too.
        """
        tried = {move: found for move in _FIRST_MOVES if (found := self._add(move, base))}
        decent = [each for each in (*plainer, base) if each.rank < _DECENT * base.rank]
        plain = min(decent, key=lambda each: each.rank * _PENALTY_PER_LAG ** max(each.order, 2))
        retries = [] if plain is base else [(_Move.UNITS, plain)]
        retries += [(_Move.INPUT_CURVE, each) for each in plainer if each.order <= 2]
        for move, start in retries:
            if move in tried and (found := self._add(move, start)):
                tried[move] = best([tried[move], found])
        if found := self._add(_Move.RECTIFIER, base):
            tried[_Move.SENSOR_CURVE] = best([found, tried.get(_Move.SENSOR_CURVE, found)])
        order = sorted(tried, key=lambda move: tried[move].rank)
        if not order or tried[order[0]].rank > _AS_GOOD * base.rank:
            return
        current = tried[order[0]]
        hopeful = [move for move in order[1:] if tried[move].score.prod() < base.score.prod() or move == _Move.UNITS]
        for move in [*hopeful, _Move.NOISE, *([_Move.UNITS] if order[0] == _Move.UNITS else []), _Move.LAGS]:
            found = self._add(move, current)
            if found and found.rank < _WORTH_A_PART * current.rank:
                current = found

    def _add(self, move: _Move, base: Candidate) -> Candidate | None:
        """The fitted candidate after this move, or None if the move does not apply or cannot be afforded."""
        start = self._moved(move, base) if self._affords(base.fit, _AFFORDED_FOR_A_MOVE) else None
        if not (start and self._affords(start, 3)):
            return None
        found = self._enter(self._refine(start, _PART_STEPS))
        if move in (_Move.STOPS, _Move.SATURATION) and found.rank > _WORTH_A_STOP * base.rank:
            self.candidates.pop()
            return None
        return found

    def _moved(self, move: _Move, base: Candidate) -> MemberFit | None:
        """The start that this move makes of a candidate, if it applies."""
        fit, samples, validation, budget = base.fit, self.samples, self.validation, self._budget
        shape = fit.member.shape
        match move:
            case _Move.UNITS:
                start = add_units(fit, validation, budget)
                return refine(start, validation, budget, 3, NEAR_SHARES) if start and not shape.hidden else start
            case _Move.INPUT_CURVE if any(samples.moved):
                return refine(grow.input_curve(fit, samples), validation, budget, 3, NEAR_SHARES)
            case _Move.SENSOR_CURVE if not (shape.sensor_knots or samples.angles or fit.member.stops):
                return grow.sensor_curve(fit, samples)
            case _Move.RECTIFIER if (
                samples.moved == [True] and len(base.score) == 1 and not (samples.angles or self._lags)
            ):
                left = float(np.sqrt(validation.mean_squares(base.errors)[2:].mean()))
                to_beat = min(_RECTIFIER_SLACK * left, _MOST_RECTIFIER_ERROR)
                return rectified(samples, to_beat) if left > _MAY_BE_RECTIFIED else None
            case _Move.STOPS if not shape.sensor_knots:
                return grow.stops(fit, samples)
            case _Move.SATURATION if not (shape.sensor_knots or samples.angles or fit.member.stops):
                return grow.saturation(fit, samples)
            case _Move.LAGS if not self._lags:
                return grow.resized(fit, 1 + (shape.lags > 1), 2, later=-1)
            case _Move.NOISE:
                return tune_noise(fit, validation, budget, self.power)
        return None

    def _refit_leaders(self) -> None:
        """Fits the best of each kind again on as many rows as the budget allows, and lets only them compete."""
        refined = sorted((each for each in self.candidates if each.fit.errors is not None), key=lambda each: each.rank)
        best_of_kind: dict[tuple[Any, ...], Candidate] = {}
        for each in refined:
            best_of_kind.setdefault((*each.member.nonlinearities, each.member.integrators.max()), each)
        leaders = [each for each in list(best_of_kind.values())[:3] if each.rank < _FINALIST * refined[0].rank]
        self._grant(_FINAL_SECONDS)
        each_step = sum(cost(each.member, self.validation, len(each.member.weights)) for each in leaders[:2])
        rows = int(
            min(_FINAL_ROWS, self.validation.distinct_rows * self._budget.left / (_AFFORDED_FOR_FINAL * each_step))
        )
        if rows < _FEWEST_FINAL_ROWS * self.validation.distinct_rows:
            return
        arx = best([each for each in self.candidates if each.fit.errors is None])
        horizon, feedback = self.validation.horizon, self.validation.feedback
        self.validation, self.candidates = CrossValidation.branching(self.samples, horizon, rows, feedback), []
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
        curves = [each for each in self.candidates if each.member.nonlinearities == [Nonlinearity.INPUT_CURVE]]
        if (
            len(self.samples) > _FINE_FROM
            and curves
            and best(curves).rank < _PROMISING_CURVE * best(self.candidates).rank
        ):
            return best(curves)
        return None

    def _add_network(self) -> None:
        """Enters a network with many units, for a rig that is too wide or too dear for the moves."""
        lags = self._lags or min(self._orders[-1], 2)
        delays = self.reference.member.shape.delays
        linear = self._regression.fit(self._shape(lags, delays), "ARX").member
        if trained := train_network(linear, self._guide, self.samples, self._effort * _NETWORK_SECONDS):
            member, optimism = trained
            self.network = Candidate.of(
                MemberFit.initial(member), self.validation.errors(member) * optimism, self.validation
            )
            self.candidates.append(self.network)
