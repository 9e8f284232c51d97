"""What a fitted process leaves in doubt, and what its user should know."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from scipy import ndimage

from rtsid.identify.process.likelihood import EARLIEST, InitialCondition, ProcessFit
from rtsid.identify.process.search import LAG, Selection
from rtsid.identify.trust import GAIN_MARGIN, no_dither
from rtsid.model.evidence import Doubt, TrustCode
from rtsid.model.model import Model

InputSource = Literal["logged", "stated", "placed"]
"""A stated input is the user's word. A placed one is a stated step, put where the response begins."""

# The RMS of the errors that are not noise, as a share of the swing:
_MISFIT = 0.06
_NO_FIT = 0.15
_SMOOTHINGS_A_LOG = 100  # the errors are smoothed over no more than one of so many parts of the log

# In chi-squared: a response must beat a constant or a drift by more than the best of many fits does on a random walk.
_OVER_NOISE = 1000.0
_OVER_DRIFT = 35.0

# One lag and a delay are a rival unless they miss by this many times the best misfit, plus this share of the swing.
# Errors so small may as well come from a curve in the rig, which no likelihood of a linear model knows of.
_FIRST_ORDER_TIMES = 4.0
_FIRST_ORDER_SHARE = 0.003

_BEYOND = 3.0  # lengths of the log, or slowest lags: when the rivals' step responses are compared
_SETTLING_LAGS = 2.0  # a log that is shorter than so many of the slowest has not seen the rig settle
_BEFORE_ITS_INPUT = 1.5 * EARLIEST  # a delay that shows that the step was logged late
_UNSEEN_DELAY = 0.1  # of the main lag, if the time of the step is not known
_MOST_UNSEEN = 1.5  # of the rise that was seen. A first reading further from 0 is a level of its own


class Review:
    """Judges a selected process. `general` gives the names and the sample time."""

    def __init__(self, found: Selection, general: Model, source: InputSource) -> None:
        self._found, self._general, self._source = found, general, source
        self._likelihood, self._best = found.likelihood, found.best
        self.errors = found.likelihood.plain_errors(found.best)
        self.swing = float(np.ptp(found.likelihood.y - self.errors)) + 1e-100
        self.misfit_share = self.misfit(found.best) / self.swing

    def misfit(self, fit: ProcessFit) -> float:
        """The RMS of the errors that outlast noise and hum."""
        errors = self._likelihood.plain_errors(fit)
        path = self._likelihood.y - errors
        width = int(max(min(len(errors) / _SMOOTHINGS_A_LOG, path.std() / (np.diff(path).std() + 1e-300)), 3))
        slow = np.mean(ndimage.uniform_filter1d(errors, width) ** 2) - np.mean(np.diff(errors) ** 2) / 2 / width
        return math.sqrt(max(slow, 0))

    def is_nearly_first_order(self) -> bool:
        """Whether one lag and a delay fit about as well."""
        return (
            self.misfit(self._found.first_order)
            < (_FIRST_ORDER_TIMES * self.misfit_share + _FIRST_ORDER_SHARE) * self.swing
        )

    def is_blind_at_the_step(self) -> bool:
        """Whether the sensor was wild as the input first moved, so that its next readings may be off too."""
        u, y = self._likelihood.runs[0]
        first = int(np.argmax(u != self._likelihood.rest_input))
        return bool(self._found.set_aside and np.isnan(y[first : first + 2]).all())

    def mistiming(self) -> str | None:
        """Why the log cannot show the delay, or None if it can."""
        (output,), (name,), delay = self._general.outputs, self._general.inputs, self._best.dynamics.delay
        if self._source == "placed":
            return "The time of the step is not known"
        if max(fit.dynamics.delay for fit in (self._best, *self._found.rivals)) < _BEFORE_ITS_INPUT:
            return f'"{output}" moves {-delay * self._found.stride * self._general.dt:.2g} s before "{name}" does'
        return f'"{output}" is moving from the first row' if self._starts_late() else None

    def _starts_late(self) -> bool:
        """Whether the log may have begun after its step."""
        runs = zip(self._likelihood.starts, self._likelihood.runs, strict=True)
        return all(start is InitialCondition.ZERO and run.u[0] for start, run in runs) and self._is_abrupt()

    def _is_abrupt(self) -> bool:
        """Whether a step's response is at its steepest from the start."""
        rates = abs(np.diff(self._best.gains @ self._best.dynamics.respond(np.ones(self._likelihood.length))))
        return bool(rates[0] > rates.max() / 2)

    def unseen_rise(self) -> float:
        """By what factor the gain would be larger if the output had set out from 0 before the log began."""
        fit, first = self._best, self._likelihood.runs[0].u[0]
        if fit.dynamics.structure.integrators or not self._starts_late():
            return 1.0
        share = float(fit.offset / (fit.gains[0] * first))
        return 1 + share if 0 < share < _MOST_UNSEEN else 1.0

    def unseen_delay(self) -> float:
        """The samples of delay to allow for if the log cannot show them."""
        dynamics = self._best.dynamics
        main = min(max([*dynamics.lags, *dynamics.resonance[:1], 0]), self._likelihood.length / 2)
        return max(_UNSEEN_DELAY * main * self._found.stride, 2)

    def doubts(self, gain_margin: float) -> Iterator[Doubt]:
        """The gravest reason not to trust the fit, if any. `gain_margin` is half the gain's interval, over the gain."""
        (output,), (name,), fit = self._general.outputs, self._general.inputs, self._best
        over_noise = (self._likelihood.solve(fit.dynamics, 0 * fit.gains).cost - fit.cost) / self._found.variance
        if self._likelihood.noise.taps and self._likelihood.likelihood_ratio(fit) < _OVER_DRIFT:
            yield no_dither(name)
        elif over_noise < _OVER_NOISE and self._likelihood.likelihood_ratio(fit) < _OVER_DRIFT:
            yield (
                TrustCode.NO_RESPONSE,
                f'"{output}" shows no clear response to "{name}". Check that it acts, and use a larger step.',
            )
        elif (misfit := self.misfit_share) > _MISFIT:
            yield (
                TrustCode.MISFIT if misfit < _NO_FIT else TrustCode.POOR_FIT,
                f'Lags and a delay miss "{output}" by {misfit:.0%} of its swing, so something else moves it or the rig '
                f'is far from linear. Log several smaller steps of "{name}" around where it will work.',
            )
        elif advice := self._settling_advice(output, max(gain_margin, self._gain_spread())):
            yield (
                TrustCode.GAIN_UNCERTAIN,
                f'The settled gain from "{name}" is in doubt. {advice} PID gains can do without it.',
            )

    def _settling_advice(self, output: str, spread: float) -> str | None:
        """What to do if the settled gain is in doubt. A log that ends early cannot rule out a slower lag."""
        dynamics = self._best.dynamics
        rest = self._likelihood.rest_input
        seen = max(len(u) - np.argmax(~np.isnan(y[::-1])) - np.argmax(u != rest) for u, y in self._likelihood.runs)
        early = not dynamics.structure.integrators and seen < _SETTLING_LAGS * max(dynamics.lags, default=0)
        if early or (dynamics.structure.integrators and spread > GAIN_MARGIN):
            return f'The log ends before "{output}" levels off, if it does. Hold a step for longer.'
        if self.unseen_rise() > 1 + GAIN_MARGIN:
            return "The log may have missed the start of the rise. Begin it before the step."
        if spread > GAIN_MARGIN:
            return f"Models that fit as well differ by {spread:.0%}. Use larger and longer steps, or more of them."
        return None

    def _gain_spread(self) -> float:
        """How far the rivals disagree on where a step ends. Behind an integrator, that is well beyond the log's end."""
        rows = _BEYOND * max([self._likelihood.length, *self._best.dynamics.lags])
        own, *others = (fit.gains @ fit.dynamics.step_at(rows) for fit in (self._best, *self._found.rivals))
        return float(np.abs(np.array(others) / own - 1).max())

    def notes(self) -> Iterator[str]:
        """Sentences on the model's parts, and on what was assumed or set aside."""
        (output,), (name,), dynamics = self._general.outputs, self._general.inputs, self._best.dynamics
        dt = self._general.dt * self._found.stride
        parts = [f"a delay of {max(dynamics.delay, 0) * dt:.3g} s"]
        parts += [f"a lag of {lag * dt:.3g} s" for lag in sorted(dynamics.lags, reverse=True)]
        parts += ["a resonance"] * dynamics.structure.resonant + ["an integrator"] * dynamics.structure.integrators
        parts += ["a zero"] * dynamics.structure.zero
        if len(dynamics.deadband):
            parts.append("a deadband from {:.3g} to {:.3g}".format(*np.sort(dynamics.deadband).round(9)))
        yield f"Fitted as a process model: {', '.join(parts[:-1])} and {parts[-1]}."
        plain = self._found.first_order.dynamics
        if dynamics.structure.lags > 1 and plain.structure == LAG and self.is_nearly_first_order():
            yield f"As one lag and a delay, it has {plain.lags[0] * dt:.2g} s and {max(plain.delay, 0) * dt:.2g} s."
        if self._likelihood.starts[0] is InitialCondition.ZERO and (first := self._likelihood.runs[0].u[0]):
            yield (
                f'"{name}" is {first:g} from the first row, which is taken as a step from 0 with the rig at rest. '
                "If the step came later, give its time with --step."
            )
        if cause := self.mistiming():
            allowed = self.unseen_delay() * self._general.dt
            yield f"{cause}, so a delay cannot be seen. `rtsid tune` allows for {allowed:.2g} s."
        elif dynamics.delay < EARLIEST / 2 and self._is_abrupt():
            yield f'"{output}" moves in the row of "{name}". If that acted before the row, add --inputs-before.'
        if count := self._found.set_aside:
            yield f'{count} wild readings of "{output}" were set aside. Check the sensor and its wiring.'
