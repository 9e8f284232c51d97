"""A model as a C99 header that predicts one sample ahead, in single precision and without a heap."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Iterator
from functools import cache, partial
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.export import ctext
from rtsid.export.footprint import Footprint
from rtsid.export.tables import Centres, bounds, tables_of
from rtsid.model.latent import LatentModel
from rtsid.model.member import LearnedDynamics
from rtsid.model.model import Model
from rtsid.model.rest import resting_states

PREFIX = "rtsid"
TOLERANCE = 1e-3  # of an output's deviation
_LEAST_SPREAD, _MOST_SPREAD = 1e-15, 1e15  # squares must stay within a float
_AVR_TABLE_BYTES, _AVR_NEAR_BYTES = 32_767, 60_000  # the largest array, and what pgm_read_float can reach


class CHeader:
    """Writes a model as C. `notes` warns of signals that a float holds only coarsely."""

    def __init__(self, model: Model, prefix: str = PREFIX) -> None:
        check_prefix(prefix)
        check_spreads(model)
        self._model, self._prefix, self._centres = model, prefix, Centres.of(model)
        members, self._shares, fences = model.running_members
        self._fences = None if fences is None else np.array([bounds(each - self._centres.y).ravel() for each in fences])
        self._members = [tables_of(member, self._centres) for member in members]
        self.footprint = Footprint.of(model, self._members)
        self.notes = list(coarse_signals(model))

    def text(self) -> str:
        remarks = [*(f"{'note':<14}{note}" for note in self.notes), f"{'on an AVR':<14}{self.footprint}"]
        return self._render(template("predictor.h", self._prefix), remarks, stepping=False)

    def stepper(self) -> str:
        """The same equations in double precision, with a state that starts at rest in place of rows to predict from."""
        model = self._model
        states = resting_states(model, np.zeros(len(model.inputs)))
        rest = [_stored(member, x, model.lags) for member, x in zip(model.running_members[0], states, strict=True)]
        return self._render(template("predictor.h", self._prefix, double=True), [], stepping=True, rest=np.array(rest))

    def _render(self, source: jinja2.Template, remarks: list[str], **more: Any) -> str:
        model, arrays = self._model, [item for member in self._members for item in member.arrays.items()]
        preface = ["Written by `rtsid export`.", "", *model.describe(), *remarks, "", *_places(model)]
        return source.render(
            **more,
            model=model,
            preface=ctext.comment_lines(preface),
            fingerprint=f"{zlib.crc32(model.to_bytes()):08X}",
            centres=self._centres,
            latent=isinstance(model.member, LatentModel),
            feedthrough=isinstance(model.member, LatentModel) and model.member.feedthrough,
            members=self._members,
            shares=self._shares,
            fences=self._fences,
            angles=model.reference.scaling.angles,
            uses=lambda *wanted: any(name in wanted for name, _ in arrays),
            beyond_avr=is_beyond_avr(rows for _, rows in arrays),
        )


def check_prefix(prefix: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w{0,19}", prefix, re.ASCII):
        raise InputError(f'--prefix must be a letter and up to 19 more letters, digits or _, not "{prefix}".')


def is_beyond_avr(tables: Iterable[Floats]) -> bool:
    sizes = [4 * rows.size for rows in tables]
    return max(sizes, default=0) > _AVR_TABLE_BYTES or sum(sizes) > _AVR_NEAR_BYTES


@cache
def template(file: str, prefix: str, double: bool = False) -> jinja2.Template:
    """A C file of this package as a Jinja template, with its names under `prefix`, and in doubles if asked."""

    def source(name: str) -> str:
        text = resources.files("rtsid.export").joinpath(name).read_text("utf-8")
        if double:
            text = re.sub(r"\b(sin|cos|sqrt|fabs|floor|\d+\.\d+)f\b", r"\1", re.sub(r"\bfloat\b", "double", text))
        return re.sub(r"rtsid_|RTSID_", lambda old: f"{prefix if old[0].islower() else prefix.upper()}_", text)

    environment = jinja2.Environment(loader=jinja2.FunctionLoader(source), trim_blocks=True, keep_trailing_newline=True)
    environment.filters.update(strings=ctext.strings, comment=ctext.comment)
    for numeric in (ctext.number, ctext.row, ctext.initialiser):
        environment.filters[numeric.__name__] = partial(numeric, double=double)
    return environment.get_template(file)


def _stored(member: LearnedDynamics, state: Floats, lags: int) -> Floats:
    """A state as stepper.h keeps it."""
    if isinstance(member, LatentModel):
        return state[: member.order]
    scaling = member.scaling
    newest_first = state[: member.order * len(scaling.y_scale)].reshape(member.order, -1)
    return np.ravel(
        scaling.y_centre + scaling.y_scale * newest_first[np.minimum(np.arange(lags)[::-1], member.order - 1)]
    )


def _places(model: Model) -> Iterator[str]:
    ranges = model.ranges
    for letter, names in (("y", model.outputs), ("u", model.inputs)):
        for place, name in enumerate(names):
            low, high = ranges[name]
            seen = f"fitted from {low:.7g} to {high:.7g} {model.units.get(name, '')}"
            yield f"{f'{letter}[{place}]':<14}{name}" + (f", {seen}" if model.evidence.fitted else "")


def _spreads(model: Model) -> dict[str, float]:
    scaling = model.reference.scaling
    return dict(zip(model.outputs + model.inputs, [*scaling.y_scale, *scaling.u_scale], strict=True))


def check_spreads(model: Model) -> None:
    for name, spread in _spreads(model).items():
        size = max(spread, *map(abs, model.ranges[name]))
        if spread < _LEAST_SPREAD or size > _MOST_SPREAD:
            amount = spread if spread < _LEAST_SPREAD else size
            raise InputError(
                f'"{name}" has a size of {amount:.3g}, which floats cannot work with. Fit it in other units.'
            )


def coarse_signals(model: Model) -> Iterator[str]:
    for name, spread in _spreads(model).items():
        step = float(np.spacing(np.float32(max(map(abs, model.ranges[name])))))
        if model.evidence.fitted and step > TOLERANCE * spread:
            yield (
                f'A float holds "{name}" only in steps of {step:.2g}, beside a deviation of {spread:.2g}. '
                "For more digits, subtract its offset with --signal and fit again."
            )
