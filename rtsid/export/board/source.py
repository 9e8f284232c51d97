"""The board's law as a C99 header and an Arduino sketch, and what it needs of a board."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from rtsid.arrays import Floats
from rtsid.errors import InputError
from rtsid.export import ctext
from rtsid.export.board.law import Law
from rtsid.export.board.reduction import reduce
from rtsid.export.board.request import ControllerRequest
from rtsid.export.footprint import Footprint
from rtsid.export.header import PREFIX, check_prefix, check_spreads, coarse_signals, is_beyond_avr, template
from rtsid.model.model import Model

# From avr-gcc -Os on an emulated Uno, rounded up.
_CODE_BYTES = 4400
_CODE_BYTES_A_SIGNAL = 200
_FRAMES_BYTES = 130
_STEP_US = 250
_PRODUCT_US = 20
_UNIT_US = 90
_SIGNAL_US = 250

_MOST_BUSY = 0.8  # of the sample time: the sensors need the rest


class ControllerSource:
    """Designs a model's law when it is made, and then writes it out."""

    def __init__(self, model: Model, request: ControllerRequest, prefix: str = PREFIX) -> None:
        check_prefix(prefix)
        check_spreads(model)
        self._model, self._request, self.prefix = model, request, f"{prefix}_control"
        self.law, self.board, self.planner = reduce(model, request)
        self._task, self._arrays = request.task, _arrays(self.law, request)
        self._measured = [i for i in range(len(model.inputs)) if i not in self._task.driven]
        self._undelayed = bool(np.isin(self.law.equations.taps, self._task.driven).any())
        self.notes = list(coarse_signals(model))

    @property
    def footprint(self) -> Footprint:
        equations, arrays = self.law.equations, self._arrays
        signals = len(arrays["ranges"])
        flash = _CODE_BYTES + _CODE_BYTES_A_SIGNAL * signals + 4 * sum(rows.size for rows in arrays.values())
        floats = 2 * arrays["moves"].shape[1] + arrays["equations"].shape[1] + 3 * signals
        return Footprint(flash, _FRAMES_BYTES + 4 * floats + 2 * len(equations.taps))

    @property
    def avr_step_s(self) -> float:
        """The estimated time of a step on an AVR at 16 MHz."""
        law, equations, evaluations = self.law, self.law.equations, 2 + self._undelayed
        products = evaluations * equations.drives.size + (evaluations - 1) * equations.changes.size
        products += 2 * equations.levels.size + min(len(law.gains), 2) * (
            law.gains[0].filter.size + law.gains[0].move.size
        )
        signals, units = len(self._arrays["ranges"]), evaluations * len(equations.hinges)
        return 1e-6 * (_STEP_US + _PRODUCT_US * products + _UNIT_US * units + _SIGNAL_US * signals)

    @property
    def boards(self) -> list[str]:
        return self.footprint.boards(avr=self.avr_step_s < _MOST_BUSY * self._model.dt and not self._beyond_avr)

    @property
    def peak_sensitivity(self) -> float:
        return max(gains.peak_sensitivity for gains in self.law.gains)

    def describe(self) -> Iterator[str]:
        """Sentences on the law's ranges, its simulated performance and its cost."""
        task, request, board, planner = self._task, self._request, self.board, self.planner
        for i, (low, high) in zip(task.tracked, request.setpoints, strict=True):
            yield f'Set-points of "{task.rig.outputs[i].name}" are kept from {low:.4g} to {high:.4g}.'
        read = [(each.name, each.low, each.high) for each in task.rig.outputs]
        read += [(task.rig.inputs[i].name, request.inputs[i, 0], request.inputs[i, 1]) for i in self._measured]
        ranges = [f'"{name}" leaves {low:.4g} to {high:.4g}' for name, low, high in read]
        yield f"It stops, at the safe values, if {' or '.join(ranges)}."
        yield (
            f"In a simulated run on the model, its mean error is {board.error:.2%} of the span and it overshoots by "
            f"{board.overshoot:.1%}. The planner has {planner.error:.2%} and {planner.overshoot:.1%}."
        )
        yield f"Its peak sensitivity is {self.peak_sensitivity:.1f}."
        yield f"On a 16 MHz AVR it takes {self.footprint}, and about {1e3 * self.avr_step_s:.2g} ms a step."
        yield (
            f"Boards that it fits: {', '.join(self.boards)}."
            if self.boards
            else "It fits no usual board. Try --linear."
        )
        yield from self.notes

    def header(self) -> str:
        equations, task = self.law.equations, self._task
        preface = ["A controller, written by `rtsid export`.", "", *self._model.describe(), "", *self.describe(), ""]
        return template("board/controller.h", self.prefix).render(
            preface=ctext.comment_lines([*preface, *self._places()]),
            law=self.law,
            equations=equations,
            task=task,
            arrays=self._arrays,
            curve_starts=np.cumsum([0, *(len(curve.level) for curve in equations.outputs + equations.inputs)]),
            goals=np.array(self._request.goals),
            safe=np.array(task.safe),
            measured=self._measured,
            undelayed=self._undelayed,
            beyond_avr=self._beyond_avr,
        )

    def sketch(self, header_name: str) -> str:
        if not re.fullmatch(r"\w[\w.-]*", header_name, re.ASCII):
            raise InputError(f'a sketch cannot include "{header_name}". Name it with letters, digits, _ and - only.')
        names = {"header": header_name, "task": self._task, "measured": self._measured}
        return template("board/sketch.ino", self.prefix).render(names)

    @property
    def _beyond_avr(self) -> bool:
        return is_beyond_avr(self._arrays.values())

    def _places(self) -> Iterator[str]:
        """A line for each element of the caller's arrays, with its signal's name."""
        rig = self._task.rig
        arrays = {
            "y": [signal.name for signal in rig.outputs],
            "setpoints": [rig.outputs[i].name for i in self._task.tracked],
            "measured": [rig.inputs[i].name for i in self._measured],
            "commands": [f"{s.name}, from {s.low:.7g} to {s.high:.7g}, safe at {s.safe_value:.7g}" for s in rig.driven],
        }
        return (f"{f'{array}[{i}]':<14}{text}" for array, texts in arrays.items() for i, text in enumerate(texts))


def _arrays(law: Law, request: ControllerRequest) -> dict[str, Floats]:
    """controller.h says what each holds."""
    equations, outputs = law.equations, [(signal.low, signal.high) for signal in law.task.rig.outputs]
    arrays = {
        "ranges": np.vstack([outputs, request.inputs, law.setpoints]),
        "curves": np.vstack([np.column_stack(curve) for curve in equations.outputs + equations.inputs]),
        "drives": np.column_stack([equations.drives, equations.hinges]),
        "equations": np.vstack([equations.changes, equations.levels]),
        "rest": equations.rest,
        "filters": np.vstack([gains.filter for gains in law.gains]),
        "moves": np.vstack([gains.move for gains in law.gains]),
    }
    return {name: rows for name, rows in arrays.items() if rows.size}
