"""Fits a process model to those rows of a log that show how its input acts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.feedback import CLOSED_LOOP_NOTE
from rtsid.identify.gain_sign import find_controller
from rtsid.identify.process.assembly import Assembly
from rtsid.identify.process.readings import FEWEST_READINGS, Run, usable_runs, while_driven
from rtsid.identify.process.review import InputSource, Review
from rtsid.identify.process.search import search
from rtsid.identify.process.stuck import stuck_readings
from rtsid.identify.samples import Samples
from rtsid.model.evidence import TrustCode
from rtsid.model.member import MOST_DELAY
from rtsid.model.model import Model

_LOPSIDED = 0.025  # a pulse's misfit, as a share of its swing, above which its rise is also fitted alone
_EXPLAINS_THE_RISE = 0.5  # the rise's misfit over that, below which the model is of the rise


def fit_process(runs: Sequence[Run], general: Model, source: InputSource) -> tuple[Model, float] | None:
    """Fits a process model. Returns it with the RMS of its errors that are not noise, or None if none fits.

    `general` gives the names and the sample time.
    """
    stuck, notes = [stuck_readings(run) for run in runs], []
    if count := sum(map(np.count_nonzero, stuck)):
        notes.append(
            f'In {count:,} rows "{general.outputs[0]}" stays on one value, as a sensor does that is starting up, '
            "unplugged or at its limit. They were set aside."
        )
    runs = usable_runs([Run(u, np.where(flags, np.nan, y)) for (u, y), flags in zip(runs, stuck, strict=True)])
    if len(runs) == 1 and (driven := _driven_part(runs[0], source)) is not runs[0]:
        runs = [driven]
        notes.append(
            f'"{general.outputs[0]}" comes back, as if the input was switched off, so only the first '
            f"{len(driven.u) * general.dt:.3g} s are fitted."
        )
    readings = np.concatenate([[], *(run.y[run.measured] for run in runs)])
    if len(readings) < FEWEST_READINGS or not np.ptp(readings) or not any(run.u.any() for run in runs):
        return None
    with np.errstate(all="ignore"):
        if controller := find_controller(Samples.of_one_loop(runs)):
            notes.append(CLOSED_LOOP_NOTE)
        if not (found := search(runs, MOST_DELAY - 1, controller.sign if controller else 0)):
            return None
        review, doubts = Review(found, general, source), []
        rise = _rise_of_a_pulse(runs, found.likelihood.rest_input) if review.misfit_share > _LOPSIDED else None
        if rise and (alone := search([rise], MOST_DELAY - 1)):
            second = Review(alone, general, source)
            if second.misfit_share < _EXPLAINS_THE_RISE * review.misfit_share:
                reason = (
                    f'"{general.outputs[0]}" falls otherwise than it rises, as a motor that coasts does, so the model '
                    "is of the rise alone. Log steps up and down around where it will work."
                )
                found, review, doubts = alone, second, [(TrustCode.MISFIT, reason)]
        return Assembly(found, general, review).model(notes, doubts), review.misfit(found.best)


def _rise_of_a_pulse(runs: Sequence[Run], rest: float) -> Run | None:
    """The run up to where its input is switched off, if all that the input does is one pulse from `rest`."""
    u, y = runs[0]
    off = np.flatnonzero(np.diff(abs(u)) < 0)
    if len(runs) > 1 or len(np.unique(u)) != 2 or not len(off) or abs(rest) == abs(u).max():
        return None
    rise = Run(u[: off[0] + 1], y[: off[0] + 1])
    return rise if np.count_nonzero(rise.measured) >= FEWEST_READINGS else None


def _driven_part(run: Run, source: InputSource) -> Run:
    """The run up to where its output comes back, if the step was only assumed or stated: nobody logged its end."""
    moves = np.count_nonzero(np.diff(run.u))
    unseen = not moves if source == "logged" else run.u[-1] and np.all(np.diff(abs(run.u)) >= 0)
    return Run(run.u[:end], run.y[:end]) if unseen and (end := while_driven(run.y)) < len(run.u) else run


def onset(y: Floats) -> float | None:
    """The row at which a step began to act, going by its response `y` alone."""
    with np.errstate(all="ignore"):
        runs = [_driven_part(run, "placed") for run in usable_runs([Run(np.ones(len(y)), y)])]
        found = search(runs, len(y)) if runs and np.nanmax(y) > np.nanmin(y) else None
    return max(found.best.dynamics.delay, 0) * found.stride if found else None
