"""Whether a model can be believed. Each check yields its doubts, which say what to do about them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.gain_sign import find_controller
from rtsid.identify.samples import Samples, clear_of_limits
from rtsid.lti import rate_beyond_poles
from rtsid.model.evidence import Doubt, TrustCode
from rtsid.model.response import Response, jackknife_margin

FEWEST_SAMPLES = 60
_FEWEST_READINGS = 30  # of a slow sensor
_SETTLING_SAMPLES = 150  # after a change
_BEATS_TRIVIAL = 0.7  # a model's error, over the trivial guess's
GAIN_MARGIN = 0.2  # half of a gain's interval, over the gain
_CONTEXT_MARGIN = 0.1  # the same for a gain that has just changed
_LEAST_OWN_SHARE = 0.15  # of an input's innovations: if the outputs leave less unexplained, it is pure feedback

# The regression that finds those innovations:
_MOST_LAGS = 4
_MOST_COLUMNS = 40
_ROWS_A_COLUMN = 10
_MOST_ROWS = 8000

# A transfer is judged at z = 1 + rate. The slowest rate is so many over the number of samples:
_SETTLING_RATE = 0.2  # for a rig that settles
_UNSETTLED_RATE = 6  # for one that integrates or is unstable
_QUICK_RATES = (0.003, 0.02, 0.15)
_LEAST_DECAY = 1e-6  # in a sample, of a rig that settles


Doubts = Iterator[Doubt]


def check_amount(usable: int, changed: bool) -> Doubts:
    """Whether there are enough samples, in all or since the rig changed."""
    if changed and usable < _SETTLING_SAMPLES:
        yield (
            TrustCode.CHANGED,
            f"The rig changed {usable} samples ago. Keep the inputs moving while it is learned again.",
        )
    elif usable < FEWEST_SAMPLES:
        yield (
            TrustCode.FEW_SAMPLES,
            f"Only {usable} samples follow another without a gap. Record a few hundred or more.",
        )


def check_context(inputs: Sequence[str], margins: Floats, contested: bool) -> Doubts:
    """Whether each input's gain is known well enough after a change. `margins` are shares of the gains.

    A gain is `contested` while a load or a push would explain the samples nearly as well.
    """
    for name, share in zip(inputs, margins.tolist(), strict=True):
        if contested or share > _CONTEXT_MARGIN:
            yield TrustCode.CHANGED, f'The rig has just changed. Keep "{name}" moving while its gain is measured.'


def check_readings(samples: Samples, outputs: Sequence[str]) -> Doubts:
    """Whether each output was measured often enough."""
    for name, count in zip(outputs, samples.measured.sum(axis=0).tolist(), strict=True):
        if count < _FEWEST_READINGS:
            yield (
                TrustCode.FEW_SAMPLES,
                f'"{name}" was measured only {count} times. Record for longer, or leave it out.',
            )


def check_excitation(samples: Samples, inputs: Sequence[str], feedthrough: bool) -> Doubts:
    """Whether each input moved, and not only as a controller's answer to the outputs."""
    own, alone = input_innovations(samples, feedthrough) if any(samples.moved) else np.ones((2, len(inputs)))
    shares = own / alone
    for name, moved, share in zip(inputs, samples.moved, shares, strict=True):
        if not moved:
            yield TrustCode.INPUT_STILL, f'"{name}" never moved. Step it up and down while recording, or leave it out.'
        elif share < _LEAST_OWN_SHARE:
            yield no_dither(name)
    if all(samples.moved) and np.count_nonzero(np.diff(samples.u, axis=0).any(axis=1)) == 1:
        yield (
            TrustCode.ONE_STEP,
            "There is only one step, so no other is left to check this model on. Record several steps. For one input "
            "and one output, `rtsid fit` on the recording gives a process model, which needs only one.",
        )


def no_dither(name: str) -> Doubt:
    return (
        TrustCode.NO_DITHER,
        f'"{name}" only follows the outputs, as in closed loop without dither, so the rig cannot be told from '
        "its controller. Add dither or move the set-point.",
    )


def check_direction(response: Response, samples: Samples, inputs: Sequence[str]) -> Doubts:
    """Whether the model of one loop is only its controller's inverse, which that controller would drive away."""
    if samples.y.shape[1] == len(inputs) == 1 and (controller := find_controller(samples)):
        # Behind an integral term, the inverse hardly answers a slow input, and shows its sign only to a quick one.
        pushes = [controller.sign * response.transfers(1 + rate)[0].item() for rate in _judged_rates(response, samples)]
        if min(pushes[0], max(pushes, key=abs)) < 0:
            yield no_dither(inputs[0])


def input_innovations(samples: Samples, feedthrough: bool = False) -> Floats:
    """(2, inputs): the RMS of what is left of each scaled input by its past and the outputs, then by its past alone."""
    ny, nu = samples.y.shape[1], samples.u.shape[1]
    columns = min(len(samples) // _ROWS_A_COLUMN, _MOST_COLUMNS)
    lags = int(np.clip(min(columns // (ny + nu), samples.lengths.max() // 3), 1, _MOST_LAGS))
    rows = np.flatnonzero(samples.ages >= lags)
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    y, u = samples.offsets / samples.deviation, (samples.u - samples.scaling.u_centre) / samples.scaling.u_scale
    y = y[:, samples.mostly_measured]
    found = np.ones((2, nu))
    for i, values in enumerate(u.T):
        clear = rows[clear_of_limits(values, lags)[rows]]
        used = clear if len(clear) > max(len(rows) // 2, _ROWS_A_COLUMN * lags) else rows
        past = np.hstack([np.ones((len(used), 1)), *(u[used - lag] for lag in range(1, lags + 1))])
        both = np.hstack([past, *(y[used - lag] for lag in range(feedthrough, lags + 1))])
        found[:, i] = [_residual_variance(features, values[used]) for features in (both, past)]
    return np.sqrt(found)


def _residual_variance(features: Floats, target: Floats) -> float:
    gram = features.T @ features
    weights = np.linalg.solve(gram + 1e-12 * (len(target) + 1) * np.eye(len(gram)), features.T @ target)
    return float(np.sum((target - features @ weights) ** 2)) / max(len(target) - len(gram), 1) + 1e-12


def check_fit(outputs: Sequence[str], over_trivial: Floats, closed_loop: bool) -> Doubts:
    """Whether the model beats the trivial guess. `over_trivial` is the ratio of their errors, as (BANDS, outputs).

    The best band of free runs counts, since no long one of an unstable rig lasts.
    """
    advice = "Add dither or move the set-point" if closed_loop else "Move the inputs further and for longer"
    for name, ratio in zip(outputs, over_trivial[1:].min(axis=0), strict=True):
        if not ratio < _BEATS_TRIVIAL:
            yield (
                TrustCode.POOR_FIT,
                f'The model predicts "{name}" little better than a constant does ({ratio:.0%} of its error). '
                f"{advice}, and check that the inputs act on it.",
            )


def check_gains(response: Response, rivals: Sequence[Response], samples: Samples, inputs: Sequence[str]) -> Doubts:
    """Whether each input's gain is known, by its jackknife interval and by how far the rivals differ from it."""
    rates = _judged_rates(response, samples)
    transfers = np.array([response.transfers(1 + rate) for rate in rates]) / samples.deviation[:, None]
    own = transfers[0, 0]
    others = np.array([own, *(each.transfers(1 + rates[0])[0] / samples.deviation[:, None] for each in rivals)])
    dissent = np.minimum(np.abs(others - own), np.abs(own)).mean(axis=0)
    spread = np.hypot(jackknife_margin(transfers[0, 1:]), dissent).max(axis=0)
    size = np.abs(transfers[:, 0]).max(axis=(0, 1))
    for name, moved, share in zip(inputs, samples.moved, spread / (size + 1e-300), strict=True):
        if moved and not share < GAIN_MARGIN:
            amount = f"known only to ±{share:.0%}" if share < 1 else "not known"
            yield (
                TrustCode.GAIN_UNCERTAIN,
                f'The gain from "{name}" is {amount}. Use larger and longer steps, or more of them.',
            )


def _judged_rates(response: Response, samples: Samples) -> list[float]:
    """The rates at which a transfer is judged, from the slowest that the samples, or an unstable pole, let matter."""
    radius = response.spectral_radius()
    settles = not radius - 1 > -_LEAST_DECAY
    slowest = _SETTLING_RATE / len(samples) if settles else rate_beyond_poles(radius, _UNSETTLED_RATE / len(samples))
    return [slowest, *(rate for rate in _QUICK_RATES if rate > 2 * slowest)]
