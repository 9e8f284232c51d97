"""A model's account of itself, for programs and for people."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rtsid.estimate import Estimate
from rtsid.model.response import Mode

if TYPE_CHECKING:
    from rtsid.model.model import Model

_MOST_MODES = 6
_MOST_GAINS = 16
_MOST_IN_3_DIGITS = 999  # a larger number would be printed with an exponent
_NOTABLE_CORRELATION = 0.9  # of two parameters
_MOST_PRINTED_MISFIT = 0.1  # of a transfer function


def summary(model: Model) -> dict[str, Any]:
    """`Model.summary`. Its keys are public, as the output of `--json`."""
    return {
        "outputs": list(model.outputs),
        "inputs": list(model.inputs),
        "units": dict(model.units),
        "dt": model.dt,
        "samples": model.samples,
        "fitted": model.evidence.fitted,
        "changes": model.changes,
        "context": {name: _interval(gain) for name, gain in model.context.items()},
        "trust": {"ok": model.trust.ok, "codes": list(model.trust.codes), "reasons": list(model.trust.reasons)},
        "notes": list(model.notes),
        "members": [
            {"name": member.name, "lags": member.order, "share": float(shares.mean())}
            for member, shares in zip(model.members, model.shares, strict=True)
        ],
        "lags": model.lags,
        "delay": model.delay,
        "delays": model.delays,
        "operating_point": dict(zip(model.outputs + model.inputs, model.evidence.ranges[1].tolist(), strict=True)),
        "gains": [
            {"output": output, "input": name, "integrators": gain.integrators, **_interval(gain)}
            for (output, name), gain in model.gains.items()
        ],
        "time_constants": [_interval(each) for each in model.time_constants],
        "modes": [
            {
                "rate": _interval(mode.rate),
                "frequency_hz": _interval(mode.frequency_hz),
                "damping": _interval(mode.damping),
            }
            for mode in model.modes
        ],
        "horizon": model.evidence.horizon,
        "errors": {
            name: {kind: _interval(error) for kind, error in errors._asdict().items()}
            for name, errors in model.errors.items()
        },
        "parameters": dict(model.parameters),
        "discerned": model.discerned,
    }


def _interval(estimate: Estimate) -> dict[str, float | None]:
    values = {"value": estimate.value, "low": estimate.low, "high": estimate.high}
    return {key: value if math.isfinite(value) else None for key, value in values.items()}


def signal_names(model: Model) -> str:
    """As in "speed from pwm"."""
    return f"{', '.join(model.outputs)} from {', '.join(model.inputs) or 'no input'}"


def gain_unit(model: Model, output: str, input: str) -> str:
    """As in "rpm per V". Behind integrators, a gain is that of the output's rate or acceleration."""
    per_time = ("", "/s", "/s²")[model.gains[output, input].integrators]
    return f"{model.units.get(output, output)}{per_time} per {model.units.get(input, input)}"


def describe(model: Model) -> list[str]:
    """`Model.describe`: lines of a label and a text."""
    rows = [("model", f"{signal_names(model)}, every {model.dt:.4g} s, {model.samples} samples")]
    if model.changes:
        rows.append(("changes", f"{model.changes}; fitted to the {model.evidence.fitted} samples that still hold"))
    if model.evidence.fitted:
        rows += _findings(model)
    rows += [("parameter", _parameter(model, name)) for name in model.parameters]
    rows.append(("trust", "yes" if model.trust.ok else "NO"))
    rows += [("", reason) for reason in model.trust.reasons] + [("note", note) for note in model.notes]
    return [f"{label:<14}{text}" for label, text in rows]


def _findings(model: Model) -> list[tuple[str, str]]:
    """The rows on structure, errors, delays, gains and modes."""
    rows = [("structure", ", blended with ".join(f"{each.name} (order {each.order})" for each in model.members))]
    seconds = model.evidence.horizon * model.dt
    for name, errors in model.errors.items():
        beside = f"linear model {errors.linear.value:.3g}, constant {errors.trivial.value:.3g}"
        rows.append(("error", f"{name}: {_amount(model, name, errors.model.value, 3)} RMS; {beside}"))
    rows.append(
        (
            "",
            f"in free runs of {seconds:.{3 if seconds < _MOST_IN_3_DIGITS else 6}g} s on {model.evidence.judged_on}",
        )
    )
    for name, count in model.delays.items():
        rows.append(("delay", f"{name}: {count} sample{'s' * (count != 1)} ({count * model.dt:.3g} s)"))
    point = zip(model.outputs + model.inputs, model.evidence.ranges[1], strict=True)
    rows.append(
        ("at", ", ".join(f"{name} {_amount(model, name, value, 4)}" for name, value in point) + " (95% intervals):")
    )
    for (output, name), gain in list(model.gains.items())[:_MOST_GAINS]:
        rows.append(("gain", f"{name} to {output}: {gain} {gain_unit(model, output, name)}"))
    rows += [_mode(mode) for mode in model.modes[:_MOST_MODES]]
    if (
        len(model.gains) == 1
        and model.trust.ok
        and (readable := model.transfer_function()).misfit < _MOST_PRINTED_MISFIT
    ):
        rows.append(("transfer", f"about {readable}"))
    if len(model.gains) > _MOST_GAINS or len(model.modes) > _MOST_MODES:
        rows.append(("", "the other gains and modes are in the JSON summary"))
    return rows


def _parameter(model: Model, name: str) -> str:
    """A physical parameter's value, with what is known of its uncertainty."""
    text, found = f"{name} {model.parameters[name]:.4g}", (model.discerned or {}).get(name)
    match found:
        case {"cannot_tell": True}:
            return f"{text}, but these samples cannot tell"
        case {"interval": (float(low), float(high)), **rest}:
            return ", ".join([f"{text} ({low:.4g} to {high:.4g})", *_remarks(rest)])
    return text


def _remarks(found: Mapping[Any, Any]) -> Iterator[str]:
    """What qualifies an estimate, from an entry of `Model.discerned`."""
    if found.get("drifting"):
        yield "at the end of the log"
    if found.get("at_limit"):
        yield "at the end of its range"
    correlations = found.get("correlations")
    for other, correlation in correlations.items() if isinstance(correlations, dict) else ():
        if isinstance(correlation, float) and abs(correlation) > _NOTABLE_CORRELATION:
            yield f"correlation {correlation:.2f} with {other}"


def _amount(model: Model, name: str, value: float, digits: int) -> str:
    return f"{value:.{digits}g} {model.units.get(name, '')}".rstrip()


def _mode(mode: Mode) -> tuple[str, str]:
    if mode.pole.imag:
        return "resonance", f"{mode.frequency_hz} Hz, damping {mode.damping}"
    if mode.pole.real > 0:
        return "unstable pole", f"{mode.rate} 1/s"
    return ("time constant", f"{mode.time_constant} s") if mode.pole.real else ("integrator", "a pole at 0")
