"""Whether a model can be believed, and if not, what to do about it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from rtsid.identify.gain_sign import find_controller
from rtsid.identify.samples import Samples, clear_of_limits
from rtsid.model.member import Floats
from rtsid.model.response import Response, jackknife_margin

FEWEST_SAMPLES = 60
_FEWEST_READINGS = 30  # of a slow sensor
_SETTLING_SAMPLES = 150  # after a change
_BEATS_TRIVIAL = 0.7
_GAIN_MARGIN, _CONTEXT_MARGIN = 0.2, 0.1
_OWN_SHARE = 0.15  # of an input's surprises: less than this that the outputs do not explain is pure feedback


Doubts = Iterator[tuple[str, str]]


def check_amount(usable: int, changed: bool) -> Doubts:
    if changed and usable < _SETTLING_SAMPLES:
        yield "changed", f"The rig changed {usable} samples ago. Keep the inputs moving while it is learned again."
    elif usable < FEWEST_SAMPLES:
        yield "few_samples", f"Only {usable} samples follow another without a gap. Record a few hundred or more."


def check_context(inputs: Sequence[str], margins: Floats) -> Doubts:
    for name, share in zip(inputs, margins.tolist(), strict=True):
        if share > _CONTEXT_MARGIN:
            yield "changed", f'The rig has just changed. Keep "{name}" moving while its gain is measured.'


def check_readings(samples: Samples, outputs: Sequence[str]) -> Doubts:
    for name, count in zip(outputs, samples.measured.sum(axis=0).tolist(), strict=True):
        if count < _FEWEST_READINGS:
            yield "few_samples", f'"{name}" was measured only {count} times. Record for longer, or leave it out.'


def check_excitation(samples: Samples, inputs: Sequence[str], feedthrough: bool) -> Doubts:
    own, alone = input_innovations(samples, feedthrough) if any(samples.moved) else np.ones((2, len(inputs)))
    shares = own / alone
    for name, moved, share in zip(inputs, samples.moved, shares, strict=True):
        if not moved:
            yield "input_still", f'"{name}" never moved. Step it up and down while recording, or leave it out.'
        elif share < _OWN_SHARE:
            yield no_dither(name)
    if all(samples.moved) and np.count_nonzero(np.diff(samples.u, axis=0).any(axis=1)) == 1:
        yield (
            "one_step",
            "There is only one step, so no other is left to check this model on. Record several steps. For one input "
            "and one output, `rtsid fit` on the recording gives a process model, which needs only one.",
        )


def no_dither(name: str) -> tuple[str, str]:
    return (
        "no_dither",
        f'"{name}" only follows the outputs, as in closed loop without dither, so the rig cannot be told from '
        "its controller. Add dither or move the set-point.",
    )


def check_direction(response: Response, samples: Samples, inputs: Sequence[str]) -> Doubts:
    """A model of one loop that its controller would drive away is that controller's inverse."""
    if samples.y.shape[1] == len(inputs) == 1 and (controller := find_controller(samples)):
        # Behind an integral term, the inverse hardly answers a slow input, and shows its sign only to a quick one.
        pushes = [controller.sign * response.transfers(1 + rate)[0].item() for rate in _rates(response, samples)]
        if min(pushes[0], max(pushes, key=abs)) < 0:
            yield no_dither(inputs[0])


def input_innovations(samples: Samples, feedthrough: bool = False) -> Floats:
    """For each scaled input, the RMS of what its past and the outputs leave unpredicted, then its past alone."""
    ny, nu = samples.y.shape[1], samples.u.shape[1]
    lags = int(np.clip(min(len(samples) // (10 * (ny + nu)), 40 // (ny + nu), samples.lengths.max() // 3), 1, 4))
    rows = np.flatnonzero(samples.ages >= lags)
    rows = rows[:: 1 + len(rows) // 8000]
    y, u = samples.offsets / samples.deviation, (samples.u - samples.scaling.u_centre) / samples.scaling.u_scale
    y = y[:, samples.mostly_measured]
    found = np.ones((2, nu))
    for i, values in enumerate(u.T):
        clear = rows[clear_of_limits(values, lags)[rows]]
        used = clear if len(clear) > max(len(rows) // 2, 10 * lags) else rows
        past = np.hstack([np.ones((len(used), 1)), *(u[used - lag] for lag in range(1, lags + 1))])
        both = np.hstack([past, *(y[used - lag] for lag in range(feedthrough, lags + 1))])
        found[:, i] = [residual_power(features, values[used]) for features in (both, past)]
    return np.sqrt(found)


def residual_power(features: Floats, target: Floats) -> float:
    gram = features.T @ features
    weights = np.linalg.solve(gram + 1e-12 * (len(target) + 1) * np.eye(len(gram)), features.T @ target)
    return float(np.sum((target - features @ weights) ** 2)) / max(len(target) - len(gram), 1) + 1e-12


def check_fit(outputs: Sequence[str], over_trivial: Floats, closed_loop: bool) -> Doubts:
    """`over_trivial` is by band and output. The best band counts, since no free run of an unstable rig lasts."""
    advice = "Add dither or move the set-point" if closed_loop else "Move the inputs further and for longer"
    for name, ratio in zip(outputs, over_trivial[1:].min(axis=0), strict=True):
        if not ratio < _BEATS_TRIVIAL:
            yield (
                "poor_fit",
                f'The model predicts "{name}" little better than a constant does ({ratio:.0%} of its error). '
                f"{advice}, and check that the inputs act on it.",
            )


def check_gains(response: Response, rivals: Sequence[Response], samples: Samples, inputs: Sequence[str]) -> Doubts:
    """Against both the model's own interval and how far rivals that fit about as well differ from it."""
    rates = _rates(response, samples)
    transfers = np.array([response.transfers(1 + rate) for rate in rates]) / samples.deviation[:, None]
    own = transfers[0, 0]
    others = np.array([own, *(each.transfers(1 + rates[0])[0] / samples.deviation[:, None] for each in rivals)])
    dissent = np.minimum(np.abs(others - own), np.abs(own)).mean(axis=0)
    spread = np.hypot(jackknife_margin(transfers[0, 1:]), dissent).max(axis=0)
    size = np.abs(transfers[:, 0]).max(axis=(0, 1))
    for name, moved, share in zip(inputs, samples.moved, spread / (size + 1e-300), strict=True):
        if moved and not share < _GAIN_MARGIN:
            amount = f"known only to ±{share:.0%}" if share < 1 else "not known"
            yield "gain_uncertain", f'The gain from "{name}" is {amount}. Use larger and longer steps, or more of them.'


def _rates(response: Response, samples: Samples) -> list[float]:
    """At which a transfer is judged, from the slowest that the samples, or an unstable pole, let matter."""
    growth = response.growth() - 1
    slowest = max(2 * growth, 6 / len(samples)) if growth > -1e-6 else 0.2 / len(samples)
    return [slowest, *(rate for rate in (0.003, 0.02, 0.15) if rate > 2 * slowest)]
