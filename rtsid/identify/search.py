"""The whole search: NARX models, those that learned on the tick and one with latent states compete, and one wins."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.feedback import examine_loop
from rtsid.identify.latent_search import USUAL_SECONDS, LatentSearch
from rtsid.identify.long_runs import fitted_to_long_runs
from rtsid.identify.narx_search import NARX_SECONDS, NarxSearch
from rtsid.identify.prediction_error import MemberFit
from rtsid.identify.samples import Samples
from rtsid.identify.selection import Candidate, best
from rtsid.identify.stability import StabilityTests
from rtsid.identify.wide_network import averaged
from rtsid.model.narx import NarxModel

# With fewer readings, latent states get less than the usual work, and none on a narrow rig if a controller made the
# inputs or is waiting for the model.
_FULL_EFFORT_READINGS = 3000
_LEAST_SECONDS = 0.6  # for latent states
_FEW_PAST_OUTPUTS = 2  # in a NARX model's state: latent states could not be fewer
_NARX_SHARE = 0.15  # of work that was asked for
_UNDER_A_CONTROLLER = 3  # times the NARX models' usual work, at the expense of latent states, which seldom win there
_OUT_OF_REACH = 1.5  # times the best NARX model's rank. It is generous, since unbroken runs are still to be counted
_JUDGED_ROWS = 4000
_FINALISTS = 5  # candidates that take the stability tests
_RIVALS = 3
_AS_GOOD = 1.05  # a rival's rank, over the winner's

# The errors of the members that learned on the tick are raised, the more the fewer the rows.
_YOUNG_ROWS = 1000
_YOUNG_ROWS_A_FEATURE = 10
_NEW_GROUND = 1.15  # what trees lose away from their samples, beside a member with a few smooth units


class Effort(NamedTuple):
    """The arguments of `Identifier.model`."""

    refine: bool
    seconds: float | None
    horizon: int | None
    progress: Callable[[float], None]


class OnlineMember(NamedTuple):
    """A member that learned on the tick, and each output's RMS error in its recent free runs."""

    member: NarxModel
    error: Floats


class Search:
    """It starts with the NARX models, on which `share` of the usual work is spent. `finish` does the rest.

    `candidates` are all judged on `validation`.
    """

    def __init__(
        self, samples: Samples, running: Sequence[OnlineMember], lags: int | None, effort: Effort, share: float = 1
    ) -> None:
        self.samples, self._running, self._lags, self._effort = samples, running, lags, effort
        self._loop = examine_loop(samples) if effort.refine else None
        self.feedthrough = bool(self._loop and self._loop.feedthrough.any())
        self._latent_possible = effort.refine and not (lags or samples.angles)
        if effort.seconds is not None:
            seconds = effort.seconds * (_NARX_SHARE if self._latent_possible else 1)
            share *= max(seconds, min(effort.seconds, NARX_SECONDS)) / NARX_SECONDS
        elif self._loop and self._loop.laws.any():
            share *= _UNDER_A_CONTROLLER
        self._search_narx(share * effort.refine)

    def finish(self) -> tuple[Candidate, Candidate, list[Candidate]]:
        """Returns the winner, the best linear candidate, and others that are about as good as the winner."""
        if seconds := self._latent_seconds():
            self._search_latent(seconds)
        field = sorted(self.candidates, key=lambda each: each.rank)
        linear = [
            each for each in field if not each.member.nonlinearities and each.member.scaling is self.samples.scaling
        ]
        stability = StabilityTests(self.samples, bool(self.feedback))
        latent = [each for each in field if not isinstance(each.member, NarxModel)]
        errors = {each: stability.errors(each.member) for each in {*field[:_FINALISTS], *linear[:_FINALISTS], *latent}}
        stability.calibrate(errors.values())
        ranked = {each: stability.ranked(each, errors[each], self.validation) for each in field if each in errors}
        chosen, *others = sorted(ranked.values(), key=lambda each: each.rank)
        rivals = [each for each in others[:_RIVALS] if each.rank < _AS_GOOD * chosen.rank]
        if self._effort.refine and not self._effort.horizon:
            chosen = fitted_to_long_runs(chosen, self.validation)
        return chosen, best(ranked[each] for each in linear[:_FINALISTS]), rivals

    def noise(self, chosen: Candidate) -> Floats:
        """Each output's RMS error one sample ahead, in its own units.

        It is the ARX regression's, but the chosen filter's for a slow sensor or with feedthrough, where that one is
        wrong.
        """
        filtered = np.sqrt(self.validation.mean_squares(chosen.errors)[0]) * self.samples.deviation
        return np.where(self.samples.mostly_measured & (not self.feedthrough), self._narx.noise, filtered)

    def _search_narx(self, effort: float) -> None:
        narx = NarxSearch(self.samples, self._lags, self._running[-1].member, self._loop, effort, self._effort.horizon)
        self._narx, self.validation, self.feedback = narx, narx.validation, narx.feedback
        self.candidates = narx.candidates + self._judge_running()

    def _latent_seconds(self) -> float:
        """The work to spend on models with latent states. It is 0 where they cannot help."""
        if not self._latent_possible:
            return 0
        if self._effort.seconds is not None:
            return (1 - _NARX_SHARE) * self._effort.seconds
        readings = self.samples.y.size
        short = readings < _FULL_EFFORT_READINGS and (self.feedback or self._effort.horizon) and not self._narx.wide
        leader = best(self.candidates)
        # Where only noise is left, latent states could still say the same with fewer of them.
        brief = readings < _FULL_EFFORT_READINGS or leader.order * len(leader.score) <= _FEW_PAST_OUTPUTS
        if not self.feedthrough and (short or (brief and self.validation.is_white(leader.errors))):
            return 0
        left = USUAL_SECONDS - max(self._narx.spent - NARX_SECONDS, 0)
        return max(left * min(readings / _FULL_EFFORT_READINGS, 1) ** 2, _LEAST_SECONDS)

    def _search_latent(self, seconds: float) -> None:
        """Adds candidates with latent states. The work that they cannot use goes back to the NARX models."""
        assert self._loop
        samples, effort, leader = self.samples, self._effort, best(self.candidates)
        horizon = samples.affordable(effort.horizon or samples.horizon)
        search = LatentSearch(samples, horizon, self.feedback, self._loop.feedthrough, self.noise(leader), seconds)
        judge, rivals = self.validation, self.candidates
        if self._narx.wide and horizon > judge.horizon:  # its NARX models were judged on short runs
            judge = CrossValidation.branching(samples, horizon, _JUDGED_ROWS, self.feedback)
            rivals = [each.rejudged(self.validation, judge) for each in dict.fromkeys([leader, self._narx.reference])]
        bar = best(rivals).rank

        def in_reach(candidate: Candidate, windows: CrossValidation) -> bool:
            return candidate.rejudged(windows, judge).rank < _OUT_OF_REACH * bar

        cores = 1 if effort.seconds is None else os.cpu_count() or 1
        found = list(search.run(self._narx.delays, cores, effort.progress, in_reach))
        judged = [candidate.rejudged(windows, judge) for candidate, windows in found]
        if judged and best(judged).rank < _OUT_OF_REACH * bar:
            self.validation, self.candidates = judge, rivals + judged
        narx_leads = isinstance(best(self.candidates).member, NarxModel)
        if narx_leads and self._narx.starved and not self._narx.wide and search.unspent > 2 * NARX_SECONDS:
            self._search_narx(search.unspent / NARX_SECONDS)
            self.candidates += [each.rejudged(judge, self.validation) for each in (leader, *judged)]

    def _judge_running(self) -> list[Candidate]:
        """Candidates from RLS and IMTI, which learned on the tick, and from IMTI's mean with a wide rig's network.

        They have seen every stored sample, so their errors on those are too low. RLS is linear and can have overfitted
        little, so the ratio of its score to its error on the tick says what IMTI's score should be.
        """
        if not self.samples.mostly_measured.all():  # on the tick, they held the last reading
            return []
        validation, (linear, trees), rows = self.validation, self._running, len(self.samples)
        errors = [validation.errors(each.member) for each in self._running]
        scores = [validation.score(each) for each in errors]
        youth = (1 + _YOUNG_ROWS_A_FEATURE * linear.member.columns.taps.stop / rows) * (1 + _YOUNG_ROWS / rows)
        optimism = youth * np.maximum(scores[0] / (linear.error + 1e-300) * trees.error / scores[1], 1)
        raised = [
            (linear.member, youth * errors[0]),
            (trees.member, optimism * errors[1] * (1 if self._narx.wide else _NEW_GROUND)),
        ]
        if (network := self._narx.network) and (both := averaged(trees.member, network.member, self.samples)):
            own = network.score / validation.score(validation.errors(network.member))
            raised.append((both, np.sqrt(optimism * own) * validation.errors(both)))
        return [Candidate.of(MemberFit.initial(member), held_out, validation) for member, held_out in raised]
