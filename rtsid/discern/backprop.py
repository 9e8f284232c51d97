"""The recurrent network in JAX, and its training by truncated backpropagation through time.

cython_ext/physics/recurrent.pxi describes the network, and is what runs it. Here the last axis is the run.
Only `call_in_process` imports this module.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rtsid.arrays import Floats
from rtsid.estimate import NORMAL_95

Weights = dict[str, Any]
Dataset = tuple[Floats, Floats, Floats]
"""The features, whether all their lags were measured, and the true coordinates. Each is (samples, signals, runs)."""

_BATCH = 48  # runs
_UNROLLED = 64  # the samples that a gradient reaches back
_LEARNING_RATE = 0.007
_STEPS_A_WARM_UP_STEP = 30
_COVERAGE = 0.95

# recurrent.pxi explains these, and has the same.
_FIRST_NOISE = 0.01
_LEAST_VARIANCE = 1e-8
_LEAST_TRUST = 1e-6
_MOST_POWER = 9
_ROUNDING_MARGIN = 1.001


class Memory(NamedTuple):
    """What the network carries from one sample to the next: `CdnState` in recurrent.pxi."""

    context: Any
    covariance: Any
    once: Any
    """The equations, filtered once."""
    twice: Any
    poles: Any
    noise: Any
    surprise: Any
    hidden: Any


def soft_sign(x: Any) -> Any:
    return x * jax.lax.rsqrt(1 + x * x)


def layer(weights: Any, *parts: Any) -> Any:
    """A dense layer on these parts, joined. The first row of the weights is the bias."""
    return weights[0][:, None] + jnp.einsum("io,...ir->...or", weights[1:], jnp.concatenate(parts, axis=-2))


def gated(weights: Any, *parts: Any) -> Any:
    gates, values = jnp.split(layer(weights, *parts), 2, axis=-2)
    return soft_sign(gates) * values


def blank_memory(weights: Weights, runs: int) -> Memory:
    """The memory with which a run starts."""
    hidden, equations = len(weights["steer"]) - 1, weights["steer"].shape[1] // 4
    contexts = weights["equations"].shape[1] // equations - 1
    rows, each = jnp.zeros((equations, contexts + 1, runs)), jnp.zeros((equations, runs))
    covariance = jnp.eye(contexts)[:, :, None] * jnp.ones(runs)
    poles = jnp.zeros((2, equations, runs))
    return Memory(
        jnp.zeros((contexts, runs)), covariance, rows, rows, poles, each + _FIRST_NOISE, each, jnp.zeros((hidden, runs))
    )


def recurrent_step(weights: Weights, memory: Memory, sample: tuple[Any, Any]) -> tuple[Memory, Any]:
    """Steps 2 to 4 of recurrent.pxi for one sample. Returns the new memory, and what the last layers read."""
    (equations, whole), (context, covariance) = sample, memory[:2]
    once = whole * (equations + memory.poles[0][:, None] * memory.once)
    twice = whole * (once + memory.poles[1][:, None] * memory.twice)
    slopes, targets = twice[:, :-1], twice[:, -1]
    explained = jnp.maximum((slopes[:, :, None] * covariance * slopes[:, None]).sum(axis=(1, 2)), 0)
    surprise = (targets - (slopes * context).sum(axis=1)) * jax.lax.rsqrt(explained + memory.noise)
    softened = soft_sign(surprise / 2)
    parts = jnp.log1p(surprise**2) / 2, 2 * softened * memory.surprise, jnp.log1p(explained / memory.noise) / 2
    cues = jnp.concatenate([*parts, jnp.log(memory.noise) / 8 + 1])
    gates, proposals = jnp.split(soft_sign(layer(weights["recur"], cues, memory.hidden)), 2)
    hidden = memory.hidden + (1 + gates) / 2 * (proposals - memory.hidden)
    steering = jax.nn.sigmoid(layer(weights["steer"], hidden))
    (trust, noise_rate, *poles), change = steering[:-1].reshape(4, len(targets), -1), steering[-1] ** 2
    covariance += change * (jnp.eye(len(context))[:, :, None] - covariance)
    noise = memory.noise / (4 * trust**2 + _LEAST_TRUST)
    for slope, target, variance in zip(slopes, targets, noise, strict=True):
        cross = (covariance * slope).sum(axis=1)
        gain = cross / (jnp.maximum((cross * slope).sum(axis=0), 0) * _ROUNDING_MARGIN + variance)
        context += gain * (target - (slope * context).sum(axis=0))
        covariance -= gain[:, None] * cross
    power = jnp.minimum(surprise**2, _MOST_POWER)
    noise = jnp.maximum(memory.noise * (1 + noise_rate / 2 * (power - 1)), _LEAST_VARIANCE)
    diagonal = jnp.stack([covariance[i, i] for i in range(len(context))])
    variances = jnp.log(jnp.maximum(diagonal, _LEAST_VARIANCE)) / 4 + 1
    memory = Memory(context, covariance, once, twice, jnp.stack(poles), noise, softened, hidden)
    return memory, jnp.concatenate([context, variances, hidden])


def run(weights: Weights, memory: Memory, features: Any, whole: Any) -> tuple[Memory, Any, Any]:
    """The parameters' coordinates after each sample, and the logs of their mean errors."""
    first = gated(weights["first"], features)
    equations = layer(weights["equations"], features, first, gated(weights["second"], features, first))
    samples = equations.reshape(len(features), *memory.once.shape), whole
    memory, known = jax.lax.scan(lambda memory, sample: recurrent_step(weights, memory, sample), memory, samples)
    means, log_scales = jnp.split(layer(weights["answer"], known, gated(weights["read"], known)), 2, axis=1)
    return memory, means, log_scales


def descend(
    weights: dict[str, Floats],
    dataset: Dataset,
    steps: int,
    rng: np.random.Generator,
    progress: Callable[[int], object],
) -> dict[str, Floats]:
    """Trains the weights by Jordan's Muon optimiser, which here gets as far as Adam does in half the steps."""
    schedule = optax.warmup_cosine_decay_schedule(0, _LEARNING_RATE, 1 + steps // _STEPS_A_WARM_UP_STEP, steps + 2)
    optimiser = optax.apply_if_finite(optax.chain(optax.clip_by_global_norm(1), optax.contrib.muon(schedule)), steps)

    def loss(weights: Weights, memory: Memory, features: Any, whole: Any, truth: Any) -> tuple[Any, Memory]:
        """The negative log likelihood of Laplace-distributed errors."""
        memory, means, log_scales = run(weights, memory, features, whole)
        return jnp.mean(jnp.abs(means - truth) * jnp.exp(-log_scales) + log_scales), memory

    @jax.jit
    def improve(weights: Weights, moments: Any, memory: Memory, *piece: Any) -> tuple[Weights, Any, Memory]:
        gradient, memory = jax.grad(loss, has_aux=True)(weights, memory, *piece)
        change, moments = optimiser.update(gradient, moments, weights)
        return optax.apply_updates(weights, change), moments, memory

    samples, _, runs = dataset[0].shape
    moments, blank, pieces = optimiser.init(weights), blank_memory(weights, _BATCH), samples // _UNROLLED
    names = list(weights)  # JAX sorts them
    for step in range(steps):
        if step % pieces == 0:
            chosen = rng.integers(runs, size=_BATCH)
            memory, batch = blank, [part[..., chosen] for part in dataset]
        rows = slice(step % pieces * _UNROLLED, (step % pieces + 1) * _UNROLLED)
        weights, moments, memory = jax.block_until_ready(
            improve(weights, moments, memory, *(part[rows] for part in batch))
        )
        progress(1)
    return {name: np.array(weights[name]) for name in names}


def answers(weights: dict[str, Floats], features: Floats, whole: Floats) -> tuple[Floats, Floats]:
    """The two results of `run`, from a blank memory."""
    _, means, log_scales = run(weights, blank_memory(weights, whole.shape[-1]), features, whole)
    return np.asarray(means), np.asarray(log_scales)


def learn(
    weights: dict[str, Floats],
    dataset: Dataset,
    fresh: Dataset,
    steps: int,
    rng: np.random.Generator,
    progress: Callable[[int], object],
) -> dict[str, Floats]:
    """Trains, then calibrates the deviations so that their 95% intervals hold that share of the errors on `fresh`."""
    weights, (features, whole, truth) = descend(weights, dataset, steps, rng, progress), fresh
    means, log_scales = answers(weights, features, whole)
    reach = np.nanquantile(np.abs(means - truth) * np.exp(-log_scales), _COVERAGE, axis=(0, 2))
    weights["answer"][0, len(reach) :] += np.log(reach / NORMAL_95)
    return weights
