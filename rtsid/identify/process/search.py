"""Chooses a process model by the Bayesian information criterion, and gathers the others that the readings allow."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.process.dynamics import ProcessDynamics, Structure
from rtsid.identify.process.likelihood import EARLIEST, InitialCondition, Likelihood, NoiseModel, ProcessFit
from rtsid.identify.process.readings import Run, running_median, thinned, wild_readings

LAG, RAMP = Structure(lags=1), Structure(lags=1, integrators=1)
_BASIC = (LAG, RAMP, Structure(lags=2), Structure(resonant=True))
_FURTHER = (
    Structure(integrators=1),
    Structure(lags=3),
    Structure(lags=2, integrators=1),
    Structure(lags=1, resonant=True),
    Structure(resonant=True, integrators=1),
    Structure(lags=2, zero=True),
    Structure(lags=3, zero=True),
    Structure(resonant=True, zero=True),
    Structure(integrators=2),
)
_PROFILE_RISE = 4.0  # in chi-squared: 95% for one parameter
_AS_LIKELY = 8.0  # in the criterion: odds of about 50 to 1
# A free start can mimic a step that comes early. So it must halve the cost, and errors under this share of the output's
# deviation are left for further structures to explain.
_WORTH_A_FREE_START = 0.5
_SMALL_ERROR = 0.03
_WORTH_AN_UNSEEN_STEP = 20.0  # in chi-squared: what a step from 0 before the first row must gain
_WORTH_A_REFIT = 30.0  # times the least cost: a worse fit is not tried again with coloured noise
_FEW_STEPS = 4  # moves of the input
_STEPPED = 0.1  # the share of rows in which an input that is held in steps may move
_LONG_WAIT = 0.15  # of the log, before the first move
_ACAUSAL_GAIN = 0.5  # a fit whose cost falls to this share if it may answer in the same row is a controller's inverse
_FEWEST_LEVELS = 3  # of the input, to tell a deadband from a gain
_LONGEST_DELAY = 0.9  # of the log

# The seeds from which the optimiser starts:
_SEED_DELAYS = 12
_SEED_LAGS = 7
_SEED_DELAY_SHARES = (1, 0.4)  # of a simpler fit's delay
_SEED_SWINGS = (0.1, 0.2, 0.4, 0.7, 1, 1.5, 2.5, 4)  # a resonance's 1/ω, over that fit's slowest lag
_SEED_DAMPINGS = (0.1, 0.6)
_SEED_DEADBANDS = [0.03, 0.1, 0.25]  # of the input's range to either side


class Selection(NamedTuple):
    """The process that was chosen, and the others that the readings allow."""

    likelihood: Likelihood
    stride: int
    """How many of the log's rows make one of the fit's samples."""
    best: ProcessFit
    linear: ProcessFit
    """The same without a deadband."""
    rivals: list[ProcessFit]
    first_order: ProcessFit
    """One lag and a delay by ordinary least squares, as a person would read the curve."""
    variance: float
    """What a unit of chi-squared is worth in cost."""
    set_aside: int
    """How many wild readings were left out."""


def search(runs: Sequence[Run], longest_delay: int, sign: float = 0) -> Selection | None:
    """Fits each structure, and selects one. It is None if all that fits is the controller which made the input.

    `longest_delay` is in rows. `sign` is that of the gain if such a controller shows it, or else 0.
    """
    flags, limit = wild_readings(runs)
    tame, stride = thinned([Run(u, np.where(wild, np.nan, y)) for (u, y), wild in zip(runs, flags, strict=True)])
    longest = min(longest_delay / stride, _LONGEST_DELAY * max(len(run.u) for run in tame))
    likelihood, fits = _likeliest_start(tame, (_earliest(tame), longest), sign)
    if not fits:
        return None
    set_aside = sum(map(np.count_nonzero, flags))
    if set_aside and stride == 1:
        likelihood, set_aside = _readmit(runs, likelihood, min(fits, key=_cost), limit)
    fits = _with_deadband(likelihood, [likelihood.optimize_from(fit.dynamics) for fit in fits])
    plain = {fit.dynamics.structure: fit for fit in fits}
    fits += [_fit(likelihood, _seeds_from(fits, structure)) for structure in _FURTHER]
    if not (fits := _causal(likelihood, fits, sign)):
        return None
    ranked, variance = _ranked(likelihood, fits)
    if coloured := likelihood.with_noise_of(ranked[0][1]):
        likelihood, least = coloured, min(map(_cost, fits))
        refits = [likelihood.optimize_from(fit.dynamics) for fit in fits if fit.cost <= _WORTH_A_REFIT * least]
        if not (refits := [fit for fit in refits if not sign or _agrees(likelihood, fit, sign)]):
            return None
        ranked, variance = _ranked(likelihood, refits)
    best = next((fit for _, fit in ranked if not fit.dynamics.hides_its_resonance), ranked[0][1])
    unbent = best.dynamics.parameters[: len(best.dynamics.parameters) - len(best.dynamics.deadband)]
    linear = (
        likelihood.optimize_from(ProcessDynamics(best.dynamics.structure, unbent))
        if len(best.dynamics.deadband)
        else best
    )
    first_order = plain.get(RAMP if best.dynamics.structure.integrators else LAG, best)
    rivals = list(_rivals(likelihood, ranked, best, variance))
    return Selection(likelihood, stride, best, linear, rivals, first_order, variance, set_aside)


def _earliest(runs: Sequence[Run]) -> float:
    """The least delay. A step may be logged after it acted, but an input that keeps moving may be a controller's."""
    moves = [np.flatnonzero(np.diff(run.u)) + 1 for run in runs]
    count, rows = sum(map(len, moves)), sum(len(run.u) for run in runs)
    if count > _STEPPED * rows and count > _FEW_STEPS:
        return 0
    if count > _FEW_STEPS:
        return EARLIEST
    return -float(min((each[0] for each in moves if len(each)), default=0))


def _cost(fit: ProcessFit) -> float:
    return fit.cost


def _causal(likelihood: Likelihood, fits: Iterable[ProcessFit], sign: float) -> list[ProcessFit]:
    """Drops the inverse of a controller, which fits that controller's log too.

    With its sign, the controller would drive the rig away. Where no controller was seen, it still answers within a
    sample or so, or fits far better if it may answer an input in the same row.
    """
    if sign:
        return [fit for fit in fits if _agrees(likelihood, fit, sign)]
    if likelihood.delays[0] < 0 or not any(np.ptp(run.u) for run in likelihood.runs):
        return list(fits)
    early = Likelihood(likelihood.runs, likelihood.starts, (EARLIEST, likelihood.delays[1]), likelihood.noise)

    def is_causal(fit: ProcessFit) -> bool:
        dynamics = fit.dynamics
        sluggish = dynamics.structure.integrators or max([*dynamics.lags, *dynamics.resonance[:1]]) > 1
        return dynamics.delay > 1 or bool(sluggish and early.optimize_from(dynamics).cost > _ACAUSAL_GAIN * fit.cost)

    return list(filter(is_causal, fits))


def _agrees(likelihood: Likelihood, fit: ProcessFit, sign: float) -> bool:
    """Whether a step's response has this sign, in the end and at its furthest. A zero can make those differ."""
    step = sign * fit.gains @ fit.dynamics.respond(np.ones(likelihood.length))
    return bool(sign * fit.gains[0] > 0 and step.max() >= -step.min())


def _likeliest_start(
    runs: Sequence[Run], delays: tuple[float, float], sign: float
) -> tuple[Likelihood, list[ProcessFit]]:
    """The likelihood with the initial conditions under which the basic structures fit best, and those fits."""
    moved = any(np.ptp(run.u) for run in runs) or len({run.u[0] for run in runs}) > 1
    firsts = [InitialCondition.ZERO] * any(run.u[0] for run in runs) + [InitialCondition.HELD] * moved
    # With few moves, only a long wait before the first tells a free start from the response to it.
    moves = np.flatnonzero(np.diff(runs[0].u))
    loose = moved and (len(moves) > _FEW_STEPS or not len(moves) or moves[0] > _LONG_WAIT * len(runs[0].u))
    choices = [(first, later) for first in firsts for later in (first, InitialCondition.FREE)] + [
        (InitialCondition.FREE,) * 2
    ] * bool(loose)
    tried = []
    for starts in dict.fromkeys((first, *[later] * (len(runs) - 1)) for first, later in choices):
        likelihood = Likelihood(runs, starts, delays, NoiseModel.in_closed_loop(runs, starts) if sign else NoiseModel())
        either_sign = (_causal(likelihood, _fit_each_sign(likelihood, structure), sign) for structure in _BASIC[:2])
        fits = [min(pair, key=_cost) for pair in either_sign if pair]
        fits += _causal(likelihood, [_fit(likelihood, _seeds_from(fits, each)) for each in _BASIC[2:] if fits], sign)
        handicap = _WORTH_A_FREE_START ** -(
            (starts[0] is InitialCondition.FREE) + (InitialCondition.FREE in starts[1:])
        )
        cost, count = min(map(_cost, fits), default=math.inf), len(likelihood.y)
        cost *= 1 + _WORTH_AN_UNSEEN_STEP / count * (starts[0] is InitialCondition.ZERO)
        cost += count * (_SMALL_ERROR * likelihood.y.std()) ** 2
        tried.append((handicap * cost, likelihood, fits))
    return min(tried, key=lambda each: each[0])[1:]


def _fit_each_sign(likelihood: Likelihood, structure: Structure) -> Iterator[ProcessFit]:
    """The best fit with a gain of each sign, from a coarse grid.

    Half a period of delay, or a controller, can pass for the other sign.
    """
    delays = np.geomspace(1, likelihood.delays[1] + 1, _SEED_DELAYS) - 1
    grid = itertools.product(delays, np.log(np.geomspace(1, 2 * likelihood.length, _SEED_LAGS)))
    seeds = sorted((likelihood.solve(ProcessDynamics(structure, np.array(point))) for point in grid), key=_cost)
    for seed in {fit.gains[0] > 0: fit for fit in reversed(seeds)}.values():
        yield likelihood.optimize_from(seed.dynamics)


def _fit(likelihood: Likelihood, seeds: Iterable[ProcessDynamics]) -> ProcessFit:
    """The optimum nearest to the best of these seeds."""
    return likelihood.optimize_from(min(map(likelihood.solve, seeds), key=_cost).dynamics)


def _seeds_from(fits: Sequence[ProcessFit], structure: Structure) -> Iterator[ProcessDynamics]:
    """Seeds from the times of the best simpler fits: part of a delay may be a lag, and one lag may be two."""
    for parent in (fit.dynamics for fit in sorted(fits, key=_cost)[:2]):
        delay, early = max(parent.delay, 0), min(parent.delay, 0)
        times = sorted([*parent.lags.tolist(), *parent.resonance[:1].tolist()], reverse=True) or [1 + delay]
        pool = [*times, times[0] / 2.2, times[-1] / 6, times[0] * 5, delay / 2 + 0.3]
        swings = [times[0] * factor for factor in _SEED_SWINGS] + [delay + 1, 3 * delay + 2]
        resonances = list(itertools.product(swings, _SEED_DAMPINGS)) if structure.resonant else [()]
        if structure.resonant and parent.structure.resonant:
            resonances = [tuple(parent.resonance)]
        for share, lags, resonance in itertools.product(
            _SEED_DELAY_SHARES,
            itertools.combinations(pool if not structure.resonant else pool[::2], structure.lags),
            resonances,
        ):
            yield ProcessDynamics(
                structure, np.array([share * delay + early, *np.log([*lags, *resonance]), *parent.deadband])
            )


def _readmit(runs: Sequence[Run], likelihood: Likelihood, fit: ProcessFit, limit: float) -> tuple[Likelihood, int]:
    """Takes back the wild readings that the model explains, such as the crests of a quick swing.

    Returns the likelihood with them, and how many are still set aside.
    """
    everything = Likelihood(runs, likelihood.starts, likelihood.delays, NoiseModel())
    errors = everything.solve(fit.dynamics, fit.gains).errors
    far = np.split(
        np.abs(errors - running_median(errors)) > limit, np.cumsum([run.measured.sum() for run in runs])[:-1]
    )
    kept, count = [], 0
    for run, tame, flags in zip(runs, likelihood.runs, far, strict=True):
        rows = np.flatnonzero(run.measured)[flags & ~tame.measured[run.measured]]
        kept.append(Run(run.u, run.y.copy()))
        kept[-1].y[rows], count = np.nan, count + len(rows)
    return Likelihood(kept, likelihood.starts, likelihood.delays, likelihood.noise), count


def _with_deadband(likelihood: Likelihood, fits: list[ProcessFit]) -> list[ProcessFit]:
    """The same structures behind a deadband, if the best of them earns one."""
    low, high = likelihood.input_range
    levels = np.unique(np.abs(np.concatenate([[0], *(run.u for run in likelihood.runs)])))
    if not low <= 0 <= high or len(levels) < _FEWEST_LEVELS:
        return fits

    def with_edges(fit: ProcessFit, edges: Iterable[Floats]) -> ProcessFit:
        dynamics = fit.dynamics
        return _fit(
            likelihood, (ProcessDynamics(dynamics.structure, np.append(dynamics.parameters, each)) for each in edges)
        )

    straight = min(fits, key=_cost)
    trial = with_edges(straight, np.outer(_SEED_DEADBANDS, [low, high]))
    if _ranked(likelihood, [straight, trial])[0][0][1] is straight:
        return fits
    return [with_edges(fit, [trial.dynamics.deadband]) for fit in fits]


def _ranked(likelihood: Likelihood, fits: Sequence[ProcessFit]) -> tuple[list[tuple[float, ProcessFit]], float]:
    """Each fit after its BIC, the best first; and the variance on which that rests."""
    variance, price = likelihood.variance(min(fits, key=_cost)), math.log(len(likelihood.y))
    return sorted(((fit.cost / variance + price * fit.size, fit) for fit in fits), key=lambda each: each[0]), variance


def _rivals(
    likelihood: Likelihood, ranked: Sequence[tuple[float, ProcessFit]], best: ProcessFit, variance: float
) -> Iterator[ProcessFit]:
    """The structures that are about as likely, and the ends of the best two's profiles."""
    bar = next(criterion for criterion, fit in ranked if fit is best) + _AS_LIKELY
    likely = [best, *(fit for criterion, fit in ranked if criterion < bar and fit is not best)]
    edges = (edge for fit in likely[:2] for edge in likelihood.profile_ends(fit, _PROFILE_RISE * variance))
    # With a zero, a response can turn round after the log has ended. No log could rule that out.
    for fit in (*likely[1:], *edges):
        if not fit.dynamics.structure.zero or fit.gains[0] * best.gains[0] > 0:
            yield fit
