"""From a logbook to a design: the fit, whether the rig has changed, and whether to trust it. This runs off the tick."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import ndimage

from rtsid._statespace import fill_missing
from rtsid.control.drive import Drive
from rtsid.control.law import Matrix
from rtsid.control.mpc.design import Answer, Design, Lessons, Task
from rtsid.control.mpc.designer import NoDesign, design
from rtsid.control.mpc.request import Request
from rtsid.control.mpc.stops import off_the_stop, only
from rtsid.control.mpc.subject import Subject, follow
from rtsid.identify.identifier import one_thread
from rtsid.identify.one_step_ahead import OneStepSearch, Scored
from rtsid.identify.samples import Samples
from rtsid.model.member import MEASUREMENT

_MOST_READINGS = 12_000
_NEIGHBOURS = 7
_STRICT_TURNS = 10
_ROUGH = 2.0  # a filter that its margins have made this much worse gives the next best model a chance
_NUDGE = 0.1  # of the weights' doubt: so little that the response follows it in proportion
_LENIENCE = 1.1  # for each fit that was refused
_FEWEST_ROWS = 50  # on either side of a change
_CHANGED = 1.0  # in cost, for each reading since the upset: what a model of its own must gain there


def learn(request: Request) -> Answer:
    with one_thread(), np.errstate(all="ignore"):
        task, (rivals, turn) = request.task, request.lessons
        first = max(len(request.rows) - _MOST_READINGS // len(task.rig.outputs), 0)
        rows, starts, upset = *_since(request.rows, request.starts, first), request.upset - first
        kept = off_the_stop(rows, request.rests)
        (rows, starts), upset = only(kept, rows, starts), int(kept[: max(upset, 0)].sum())
        rows = _without_spikes(rows, len(task.rig.outputs))
        limits = {i: (drive.low, drive.high) for i, drive in zip(task.driven, map(Drive, task.rig.driven), strict=True)}
        search = OneStepSearch(_samples(task, rows, starts), limits)
        if rivals and rivals[0].member.shape.drift:  # its filter starts afresh at each jump, which is then no noise
            search = OneStepSearch(_samples(task, rows, [*starts, *search.jumps(rivals[0])]), limits)
        found = search.run(rivals, turn)
        if changed := min(upset, len(rows) - upset) >= _FEWEST_ROWS and _has_changed(search, found[0], upset):
            rows, starts = _since(rows, starts, upset)
            search = OneStepSearch(_samples(task, rows, starts), limits)
            found = search.run([each.fit for each in found], turn + 1)
        lessons = Lessons([each.fit for each in found], turn + 1)
        try:
            subject = _subject(request, search, found[0], rows, starts, doubted=changed or not request.proven)
            # A lone loop that has borne the excitation is not unstable, so a first model that needs more is wrong.
            strict = not request.proven and len(task.tracked) == len(task.rig.outputs) and turn < _STRICT_TURNS
            best = design(task, subject, request.lateness, request.idle, strict)
            if request.proven and not changed and best.estimation.roughness > _ROUGH and len(found) > 1:
                with suppress(NoDesign):
                    other = _subject(request, search, found[1], rows, starts, doubted=False)
                    designs = best, design(task, other, request.lateness, request.idle, strict=True)
                    best = min(designs, key=lambda each: _missed(task, each, rows, starts))
            return Answer(best, "", lessons, changed)
        except NoDesign as reason:
            return Answer(None, str(reason), request.lessons if changed else lessons, changed)


def _missed(task: Task, found: Design, rows: Matrix, starts: list[int]) -> float:
    """A likelihood belongs to the quickest filter. This is how well the one that keeps the margins predicts."""
    follow(observer := found.estimation.observer(task), rows, starts)
    return float(np.log(np.take(observer.missed, task.tracked)).sum())


def _since(rows: Matrix, starts: list[int], first: int) -> tuple[Matrix, list[int]]:
    return rows[first:], [0, *(start - first for start in starts if start > first)]


def _without_spikes(rows: Matrix, outputs: int) -> Matrix:
    """Hampel's filter, for readings that lie further from their neighbours than the output ever moves."""
    y = fill_missing(rows[:, :outputs], np.zeros(outputs))
    usual = ndimage.median_filter(y, (_NEIGHBOURS, 1), mode="nearest")
    distances = np.abs(y - usual)
    wild = 3 * np.abs(np.diff(usual, axis=0)).max(axis=0) + 6 * np.quantile(distances, 0.9, axis=0)
    return np.hstack([np.where(distances > wild, np.nan, rows[:, :outputs]), rows[:, outputs:]])


def _samples(task: Task, rows: Matrix, starts: list[int]) -> Samples:
    """In a logbook, a command stands a row after the readings that it answered."""
    outputs, numbers = len(task.rig.outputs), np.arange(len(rows))
    table = np.column_stack([rows, numbers, np.isin(numbers, starts)])
    commands = [outputs + i for i in task.driven]
    table[:-1, commands] = table[1:, commands]
    return Samples.from_table(table, outputs, task.angles)


def _has_changed(search: OneStepSearch, pooled: Scored, upset: int) -> bool:
    """Chow's test: two models, one for each side of the upset, do far better than one. A mere load is no change."""
    samples = search.samples
    sides = [samples.subset(np.arange(len(samples)) < upset), samples.since(upset)]
    gain = 0.0
    for side in sides:
        own = OneStepSearch(side, search.limits)
        gain += own.retuned(pooled.fit).cost - own.refitted(pooled.fit).cost
    return bool(gain > _CHANGED * sides[1].y.size + pooled.price)


def _subject(
    request: Request, search: OneStepSearch, chosen: Scored, rows: Matrix, starts: list[int], doubted: bool
) -> Subject:
    task, samples, member = request.task, search.samples, chosen.member
    noise = member.noise.copy()
    noise[:, MEASUREMENT] = np.maximum(noise[:, MEASUREMENT], search.least_noise / member.scaling.y_scale**2)
    member = replace(member, noise=noise)
    seen = np.hstack([samples.y, samples.u[:, task.driven]])
    seen = np.vstack([seen, [*samples.y[0], *task.safe]])  # which the rows on a stop may have taken with them
    wild = 2 * np.abs(np.diff(samples.y, axis=0))[samples.ages[1:] > 0].max(axis=0)
    subject = Subject.learned(member, request.dt, np.array([seen.min(axis=0), seen.max(axis=0)]), wild)
    others = [subject.with_weights(weights) for weights in search.draws(chosen, _NUDGE)] if doubted else []
    # Where a relay has long taught little, a planner that keeps to known ground will soon teach more.
    lenience = 1 if request.proven else min(_LENIENCE**request.lessons.turn, 2)
    return subject.visited(task, rows, starts, request.goals)._replace(others=others, doubt_scale=1 / _NUDGE / lenience)
