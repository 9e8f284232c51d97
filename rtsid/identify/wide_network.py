"""A NARX neural network, trained one step ahead by Adam, for rigs that are too wide for Levenberg-Marquardt."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from rtsid.arrays import Floats
from rtsid.identify.budget import adam_cost
from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.samples import Samples
from rtsid.model.member import MEASUREMENT, readings_of_gain
from rtsid.model.narx import NarxModel

_FEWEST_ROWS = 1000
_ROWS_A_UNIT = 300
_FEWEST_UNITS = 12
_MOST_UNITS = 64
_EXACT_ENOUGH = 0.7  # a filter's gain, above which the readings are as good as the state

# One block of rows in twelve is held out.
_HELD_ONE_IN = 12
_HELD_BLOCK = 5
_FEWEST_BLOCKS = 60
_LONGEST_BLOCK = 50

_BATCH = 192
_MOST_EPOCHS = 200
_LEARNING_RATE = 0.012
_WEIGHT_DECAY = 0.02
_MOMENTUM_RATE = 0.1  # Adam's 1 - β1
_POWER_RATE = 0.01  # and its 1 - β2
_HUBER_KNEE = 4  # in RMS errors of the linear model: an impact must not throw the weights far

_WHITENING_ROWS = 8000
_WHITENING_RIDGE = 0.1
_STILL_FEATURE = 1e-6  # a deviation
_RESCALING_ROWS = 2000


def train_network(
    linear: NarxModel, guide: NarxModel, samples: Samples, seconds: float
) -> tuple[NarxModel, Floats] | None:
    """Adds hidden units to the linear member that learn what it misses, in `seconds` of counted work.

    Returns that member and each output's held-out error over its fitted one; or None if the rows are too few.
    """
    rows = np.flatnonzero(samples.ages >= linear.shape.lags)
    if len(rows) < _FEWEST_ROWS:
        return None
    scaling, random = linear.scaling, np.random.default_rng(0)
    state, gain = _filtered(guide, samples)
    features = linear.regressors(state, samples.u, rows, samples.firsts[rows])
    missed = (samples.y[rows] - state[rows - 1]) / (scaling.y_scale * scaling.y_step)
    missed -= features @ linear.parts.linear.T
    size = np.sqrt(np.mean(missed**2, axis=0)) + 1e-12
    whitening = _whitening(features)
    x, target = (features @ whitening).astype(np.float32), (missed / size).astype(np.float32)
    held = np.arange(len(rows)) // min(len(rows) // _FEWEST_BLOCKS, _LONGEST_BLOCK) % _HELD_ONE_IN == _HELD_BLOCK
    hidden = int(np.clip(len(rows) // _ROWS_A_UNIT, _FEWEST_UNITS, _MOST_UNITS))
    steps = min(int(seconds / adam_cost(_BATCH, hidden, x.shape[1], len(size))), _MOST_EPOCHS * len(rows) // _BATCH)
    inner, outer = _adam(x[~held], target[~held], hidden, steps, random)
    errors = (target - _forward(x, inner)[0] @ outer) ** 2 + 1e-12
    optimism = np.sqrt(np.maximum(errors[held].mean(axis=0) / errors[~held].mean(axis=0), 1))

    shape = replace(linear.shape, hidden=hidden)
    weights = np.zeros(linear.count_weights(shape, scaling))
    parts, outer = linear.split(weights, shape, scaling), outer * size
    parts.hidden[:], parts.mixing[:] = (whitening @ inner).T, outer[:hidden].T
    parts.linear[:] = linear.parts.linear + (whitening @ outer[hidden:]).T
    innovations = errors.mean(axis=0) * (size * scaling.y_step) ** 2
    noise = innovations[:, None] * readings_of_gain(gain)
    return replace(linear, label="", shape=shape, weights=weights, noise=noise), optimism


def averaged(trees: NarxModel, network: NarxModel, samples: Samples) -> NarxModel | None:
    """The member whose increments are the mean of these two's, if they have the same features.

    Trees and a network err in unlike ways, so their mean can beat both.
    """
    if trees.forest is None or replace(network.shape, hidden=0) != trees.shape:
        return None
    rows = np.flatnonzero(samples.ages >= trees.order)[:: 1 + len(samples) // _RESCALING_ROWS]
    raw, scaled = (each.regressors(samples.y, samples.u, rows, samples.firsts[rows]) for each in (trees, network))
    slopes = np.where(raw.std(axis=0) > 0, scaled.std(axis=0) / (raw.std(axis=0) + 1e-300), 0)
    to_scaled = np.diag(slopes)
    to_scaled[:, 0] = scaled.mean(axis=0) - slopes * raw.mean(axis=0)
    member = NarxModel.blank(network.shape, trees.scaling)
    half_step = 0.5 * (network.scaling.y_scale * network.scaling.y_step)[:, None]
    member.parts.linear[:] = half_step * network.parts.linear @ to_scaled
    member.parts.mixing[:], member.parts.hidden[:] = half_step * network.parts.mixing, network.parts.hidden @ to_scaled
    return replace(member, label="IMTI + network", noise=trees.noise, forest=trees.forest.scaled(0.5))


def _filtered(guide: NarxModel, samples: Samples) -> tuple[Floats, Floats]:
    """The outputs as the guide's filter sees them, and its gains. A fit to noisy ones would be biased."""
    gain = 1 - guide.noise[:, MEASUREMENT]
    if gain.min() > _EXACT_ENOUGH:
        return samples.y, np.ones_like(gain)
    following, state = CrossValidation.one_step_ahead(samples), samples.y.copy()
    state[following.rows] -= (1 - gain) * following.errors(guide) * samples.deviation
    return state, gain


def _whitening(features: Floats) -> Floats:
    """A matrix that keeps the constant feature, centres and scales the rest, and partly decorrelates them."""
    mean, deviation = features[:, 1:].mean(axis=0), features[:, 1:].std(axis=0)
    inverse = np.where(deviation > _STILL_FEATURE, 1 / np.maximum(deviation, _STILL_FEATURE), 0)
    standard = (features[:: 1 + len(features) // _WHITENING_ROWS, 1:] - mean) * inverse
    powers, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    whitening = np.eye(features.shape[1])
    whitening[1:, 1:] = inverse[:, None] * (axes / np.sqrt(powers + _WHITENING_RIDGE)) @ axes.T
    whitening[0, 1:] = -mean @ whitening[1:, 1:]
    return whitening


def _forward(x: np.ndarray, inner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The units beside the features, and 1 / sqrt(1 + drive²)."""
    drive = x @ inner
    damping = 1 / np.sqrt(1 + drive * drive)
    return np.concatenate([drive * damping, x], axis=1), damping


def _adam(
    x: np.ndarray, target: np.ndarray, hidden: int, steps: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Trains the (features, hidden) and (hidden + features, outputs) weights, at a rate that falls to zero.

    The method is Kingma and Ba's Adam, with Loshchilov and Hutter's decoupled weight decay.
    """
    width, ny = x.shape[1], target.shape[1]
    weights, gradient, momentum, power = np.zeros((4, width * hidden + (hidden + width) * ny), np.float32)
    (inner, outer), (by_inner, by_outer) = (
        (flat[: width * hidden].reshape(width, hidden), flat[width * hidden :].reshape(-1, ny))
        for flat in (weights, gradient)
    )
    inner[:] = random.standard_normal(inner.shape) / np.sqrt(width)
    inner[0] = random.standard_normal(hidden)
    for step in range(steps):
        batch = random.integers(len(x), size=_BATCH)
        inputs = x.take(batch, axis=0)
        units, damping = _forward(inputs, inner)
        errors = units @ outer - target.take(batch, axis=0)
        errors /= np.sqrt(1 + errors * errors / _HUBER_KNEE**2)
        np.matmul(units.T, errors, out=by_outer)
        np.matmul(inputs.T, (errors @ outer[:hidden].T) * (damping * damping * damping), out=by_inner)
        momentum += _MOMENTUM_RATE * (gradient - momentum)
        power += max(_POWER_RATE, 1 / (step + 1)) * (gradient * gradient - power)
        rate = _LEARNING_RATE * (1 - step / steps)
        weights -= rate * (momentum / np.sqrt(power + 1e-10) + _WEIGHT_DECAY * weights)
    return inner, outer
