"""The sections that show how a model responds: to a step, to a sine and to a steady input, and its poles."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from rtsid.arrays import Floats
from rtsid.logs.diagnostics import MeasuredResponse, measured_response
from rtsid.logs.freerun import settles
from rtsid.logs.samples import Samples
from rtsid.lti import Linear
from rtsid.model.model import Model
from rtsid.report.charts import Series, Size, chart
from rtsid.report.section import Grid, Section, number, span, with_unit

_MOST_PAIRS = 8  # of an input and an output
_LEVELS = 41  # at which an input is held for the steady state
_AT_THE_ORIGIN = 1e-6  # a smaller pole only counts a sample of delay, and is not drawn
_COHERENT = 0.5  # below this, a measured response is mostly noise, and is not drawn

# A step response is drawn for so many time constants of the slowest mode, within limits in samples.
_TO_SETTLE, _TO_GROW = 6, 3
_FEWEST_STEPS, _MOST_STEPS = 20, 5000

# The frequencies of a Bode plot, in shares of the Nyquist frequency.
_FREQUENCIES = 160
_LOWEST_TIMES_STEPS = 0.2  # the lowest is this over the samples of the step response,
_MOST_LOWEST = 0.003  # or this if that is less
_HIGHEST = 0.999  # a zero often lies at the Nyquist frequency itself
_MOST_FIRST_PHASE = 100  # degrees: a phase that starts higher is drawn a turn lower, as a double integrator's lag


def response_sections(model: Model, samples: Samples | None) -> Iterator[Section]:
    ours, linear = model.linearize(), model.linear.linearize()
    point = zip(model.outputs + model.inputs, np.concatenate(model.operating_point).tolist(), strict=True)
    about = "about " + ", ".join(f"{name} = {number(value)}" for name, value in point)
    if model.inputs:
        count = _steps_to_show(model)
        steps = ours.step_response(count), linear.step_response(count)
        pairs = _strongest_pairs(model, steps[0])
        some = f" The {_MOST_PAIRS} strongest pairs are drawn." if steps[0][0].size > _MOST_PAIRS else ""
        yield _step_section(model, steps, pairs, f"The change after an input rises by 1, linearised {about}.{some}")
        yield _bode_section(
            model, ours, linear, pairs, count, measured_response(samples, model.angles) if samples else None
        )
        if settles(model):
            yield _steady_state_section(model, pairs, count)
    yield _pole_section(model, ours, about)


def _steps_to_show(model: Model) -> int:
    """The samples until the slowest motion has settled, or an unstable one has grown twentyfold."""
    clear = [mode.pole.real for mode in model.modes if mode.surely_grows or mode.surely_decays]
    growth = max(clear, default=0.0)
    seconds = _TO_GROW / growth if growth > 0 else _TO_SETTLE / -growth if growth else model.horizon * model.dt
    return int(np.clip(seconds / model.dt, _FEWEST_STEPS, _MOST_STEPS)) + model.lags


def _strongest_pairs(model: Model, steps: Floats) -> list[tuple[int, int]]:
    """The (output, input) whose `steps`, (samples, outputs, inputs), are largest in shares of the signals' ranges."""
    reach = {name: (high - low) or 1.0 for name, (low, high) in model.ranges.items()}
    effect = {
        (i, j): np.nan_to_num(np.abs(steps[:, i, j]).max()) * reach[cause] / reach[output]
        for i, output in enumerate(model.outputs)
        for j, cause in enumerate(model.inputs)
    }
    return sorted(sorted(effect, key=effect.__getitem__)[-_MOST_PAIRS:])


def _model_and_linear(x: Floats, ours: Floats, linear: Floats) -> list[Series]:
    return [Series(x, linear, "linear", "linear model"), Series(x, ours, "model", "model")]


def _pair_title(model: Model, i: int, j: int) -> str:
    return f"{with_unit(model.inputs[j], model.units)} → {with_unit(model.outputs[i], model.units)}"


def _size(pairs: list[tuple[int, int]]) -> Size:
    return "wide" if len(pairs) == 1 else "half"


def _step_section(model: Model, steps: tuple[Floats, Floats], pairs: list[tuple[int, int]], text: str) -> Section:
    time_s = np.arange(len(steps[0]), dtype=float) * model.dt
    charts = [
        chart(
            _pair_title(model, i, j),
            "time (s)",
            _model_and_linear(time_s, steps[0][:, i, j], steps[1][:, i, j]),
            _size(pairs),
        )
        for i, j in pairs
    ]
    return Section("Step response", text, charts)


def _bode_section(
    model: Model,
    ours: Linear,
    linear: Linear,
    pairs: list[tuple[int, int]],
    count: int,
    measured: MeasuredResponse | None,
) -> Section:
    nyquist = 0.5 / model.dt
    hertz = nyquist * np.geomspace(min(_LOWEST_TIMES_STEPS / count, _MOST_LOWEST), _HIGHEST, _FREQUENCIES).astype(
        np.float64
    )
    responses = np.array([system.frequency_response(hertz) for system in (ours, linear)])
    gain, phase = 20 * np.log10(np.abs(responses)), np.degrees(np.unwrap(np.angle(responses), axis=1))
    phase -= 360 * (phase[:, :1] > _MOST_FIRST_PHASE)
    charts = []
    for i, j in pairs:
        dots = _measured_dots(measured, i, j, hertz, phase[0, :, i, j]) if measured else ([], [])
        for what, values, more in zip(("gain (dB)", "phase (°)"), (gain, phase), dots, strict=True):
            series = [*more, *_model_and_linear(hertz, *values[:, :, i, j])]
            charts.append(chart(f"{_pair_title(model, i, j)}: {what}", "frequency (Hz)", series, log_x=True))
    text = "Of the same linearisation, with its delay, up to half the sample rate."
    if measured:
        for i in sorted({i for i, _ in pairs}):
            series = [Series(measured.hertz, measured.coherence[:, i], "measured", "measured")]
            charts.append(chart(f"coherence of {model.outputs[i]}", "frequency (Hz)", series, _size(pairs), log_x=True))
        text += (
            " The dots are measured from the samples, without any model. The coherence is the share of an output that"
            f" the inputs explain linearly, and there are dots only where it is over {_COHERENT}."
            " Under a controller they are biased."
        )
    rows = [
        [_pair_title(model, i, j), str(model.transfer_function(model.outputs[i], model.inputs[j]))] for i, j in pairs
    ]
    return Section("Frequency response", text, charts, [Grid(["pair", "a low-order transfer function"], rows, 2)])


def _measured_dots(
    measured: MeasuredResponse, i: int, j: int, hertz: Floats, phase: Floats
) -> tuple[list[Series], ...]:
    """Gain and phase, the latter within half a turn of the model's."""
    response = np.where(measured.coherence[:, i] > _COHERENT, measured.response[:, i, j], math.nan)
    near = np.interp(measured.hertz, hertz, phase)
    both = 20 * np.log10(np.abs(response)), near + np.angle(response * np.exp(-1j * np.radians(near)), deg=True)
    return tuple([Series(measured.hertz, values, "measured", "measured", "dots")] for values in both)


def _steady_state_section(model: Model, pairs: list[tuple[int, int]], count: int) -> Section:
    y, u = model.operating_point
    charts = []
    for j in sorted({j for _, j in pairs}):
        levels = np.linspace(*model.ranges[model.inputs[j]], _LEVELS)
        held = np.tile(u, (_LEVELS, 2 * count, 1))
        held[:, :, j] = levels[:, None]
        ours, linear = (each.simulate(held, [y])[:, -1] for each in (model, model.linear))
        x_label = with_unit(model.inputs[j], model.units)
        for i in (i for i, cause in pairs if cause == j):
            series = _model_and_linear(levels, ours[:, i], linear[:, i])
            charts.append(chart(with_unit(model.outputs[i], model.units), x_label, series, _size(pairs)))
    text = "Where the output comes to rest if an input is held. A deadband or a limit shows here."
    return Section("Steady state", text, charts)


def _pole_section(model: Model, system: Linear, about: str) -> Section:
    poles = system.poles()
    poles = poles[np.abs(poles) > _AT_THE_ORIGIN]
    turn = np.linspace(0, 2 * math.pi, 121)
    reach = float(np.abs(poles).max(initial=1.0))
    series = [
        Series(np.cos(turn), np.sin(turn), "guide", form="curve"),
        Series([-reach, reach, math.nan, 0, 0], [0, 0, math.nan, -reach, reach], "guide", form="curve"),
        Series(poles.real, poles.imag, "model", form="marks"),
    ]
    rows = []
    for mode in model.modes:
        constant = mode.time_constant
        ringing = [number(mode.frequency_hz.value), number(mode.damping.value, 3)] if mode.pole.imag else ["", ""]
        rows.append([_behaviour(mode.pole), number(constant.value), span(constant.low, constant.high), *ringing])
    grid = Grid(["mode", "time constant (s)", "95% interval", "Hz", "damping"], rows)
    text = f"Linearised {about}. A pole inside the circle dies away, and the nearer to 1, the more slowly."
    return Section("Poles", text, [chart("imaginary part", "real part", series, "square")], [grid])


def _behaviour(pole: complex) -> str:
    """A word for a pole in continuous time."""
    if pole.real > 0:
        return "unstable"
    return "rings" if pole.imag else "settles" if pole else "integrates"
