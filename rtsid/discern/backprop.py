"""The recurrent network in JAX, and its training by truncated backpropagation through time.

cython_ext/physics/recurrent.pxi describes the network, and is what runs it. Here the last axis is the run.
Only `call_apart` imports this module.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rtsid.plants.plant import Array

Weights = dict[str, Any]
Lessons = tuple[Array, Array, Array]
"""The features, whether they are whole, and the true coordinates: by sample, signal and run."""

_BATCH, _UNROLLED = 48, 64  # runs, and the samples that a gradient reaches back
_LEARNING_RATE = 0.007
_LEAST_NOISE = 1e-8


class Memory(NamedTuple):
    context: Any
    covariance: Any
    once: Any
    """The equations, filtered once"""
    twice: Any
    poles: Any
    noise: Any
    surprise: Any
    hidden: Any


def squash(x: Any) -> Any:
    return x * jax.lax.rsqrt(1 + x * x)


def layer(weights: Any, *parts: Any) -> Any:
    """The first row of the weights is the bias."""
    return weights[0][:, None] + jnp.einsum("io,...ir->...or", weights[1:], jnp.concatenate(parts, axis=-2))


def gated(weights: Any, *parts: Any) -> Any:
    gates, values = jnp.split(layer(weights, *parts), 2, axis=-2)
    return squash(gates) * values


def blank_memory(weights: Weights, runs: int) -> Memory:
    hidden, equations = len(weights["steer"]) - 1, weights["steer"].shape[1] // 4
    contexts = weights["equations"].shape[1] // equations - 1
    rows, each = jnp.zeros((equations, contexts + 1, runs)), jnp.zeros((equations, runs))
    covariance = jnp.eye(contexts)[:, :, None] * jnp.ones(runs)
    poles = jnp.zeros((2, equations, runs))
    return Memory(
        jnp.zeros((contexts, runs)), covariance, rows, rows, poles, each + 0.01, each, jnp.zeros((hidden, runs))
    )


def remember(weights: Weights, memory: Memory, sample: tuple[Any, Any]) -> tuple[Memory, Any]:
    (equations, whole), (context, covariance) = sample, memory[:2]
    once = whole * (equations + memory.poles[0][:, None] * memory.once)
    twice = whole * (once + memory.poles[1][:, None] * memory.twice)
    slopes, targets = twice[:, :-1], twice[:, -1]
    doubt = jnp.maximum((slopes[:, :, None] * covariance * slopes[:, None]).sum(axis=(1, 2)), 0)
    surprise = (targets - (slopes * context).sum(axis=1)) * jax.lax.rsqrt(doubt + memory.noise)
    softened = squash(surprise / 2)
    parts = jnp.log1p(surprise**2) / 2, 2 * softened * memory.surprise, jnp.log1p(doubt / memory.noise) / 2
    cues = jnp.concatenate([*parts, jnp.log(memory.noise) / 8 + 1])
    gates, proposals = jnp.split(squash(layer(weights["recur"], cues, memory.hidden)), 2)
    hidden = memory.hidden + (1 + gates) / 2 * (proposals - memory.hidden)
    steering = jax.nn.sigmoid(layer(weights["steer"], hidden))
    (trust, haste, *poles), change = steering[:-1].reshape(4, len(targets), -1), steering[-1] ** 2
    covariance += change * (jnp.eye(len(context))[:, :, None] - covariance)
    noise = memory.noise / (4 * trust**2 + 1e-6)
    for slope, target, variance in zip(slopes, targets, noise, strict=True):
        cross = (covariance * slope).sum(axis=1)
        gain = cross / (jnp.maximum((cross * slope).sum(axis=0), 0) * 1.001 + variance)
        context += gain * (target - (slope * context).sum(axis=0))
        covariance -= gain[:, None] * cross
    power = jnp.minimum(surprise**2, 9)
    noise = jnp.maximum(memory.noise * (1 + haste / 2 * (power - 1)), _LEAST_NOISE)
    variances = jnp.log(jnp.maximum(jnp.stack([covariance[i, i] for i in range(len(context))]), 1e-8)) / 4 + 1
    memory = Memory(context, covariance, once, twice, jnp.stack(poles), noise, softened, hidden)
    return memory, jnp.concatenate([context, variances, hidden])


def run(weights: Weights, memory: Memory, features: Any, whole: Any) -> tuple[Memory, Any, Any]:
    """The parameters' coordinates after each sample, and the logs of their mean errors."""
    first = gated(weights["first"], features)
    equations = layer(weights["equations"], features, first, gated(weights["second"], features, first))
    samples = equations.reshape(len(features), *memory.once.shape), whole
    memory, known = jax.lax.scan(lambda memory, sample: remember(weights, memory, sample), memory, samples)
    means, spreads = jnp.split(layer(weights["answer"], known, gated(weights["read"], known)), 2, axis=1)
    return memory, means, spreads


def descend(
    weights: dict[str, Array], lessons: Lessons, steps: int, rng: np.random.Generator, progress: Callable[[int], object]
) -> dict[str, Array]:
    """By Jordan's Muon, which here gets as far as Adam does in half the steps."""
    schedule = optax.warmup_cosine_decay_schedule(0, _LEARNING_RATE, 1 + steps // 30, steps + 2)
    optimiser = optax.apply_if_finite(optax.chain(optax.clip_by_global_norm(1), optax.contrib.muon(schedule)), steps)

    def loss(weights: Weights, memory: Memory, features: Any, whole: Any, truth: Any) -> tuple[Any, Memory]:
        """Laplace's negative log likelihood."""
        memory, means, spreads = run(weights, memory, features, whole)
        return jnp.mean(jnp.abs(means - truth) * jnp.exp(-spreads) + spreads), memory

    @jax.jit
    def improve(weights: Weights, moments: Any, memory: Memory, *lesson: Any) -> tuple[Weights, Any, Memory]:
        gradient, memory = jax.grad(loss, has_aux=True)(weights, memory, *lesson)
        change, moments = optimiser.update(gradient, moments, weights)
        return optax.apply_updates(weights, change), moments, memory

    samples, _, runs = lessons[0].shape
    moments, blank, pieces = optimiser.init(weights), blank_memory(weights, _BATCH), samples // _UNROLLED
    names = list(weights)  # JAX sorts them
    for step in range(steps):
        if step % pieces == 0:
            chosen = rng.integers(runs, size=_BATCH)
            memory, batch = blank, [part[..., chosen] for part in lessons]
        rows = slice(step % pieces * _UNROLLED, (step % pieces + 1) * _UNROLLED)
        weights, moments, memory = jax.block_until_ready(
            improve(weights, moments, memory, *(part[rows] for part in batch))
        )
        progress(1)
    return {name: np.array(weights[name]) for name in names}


def answers(weights: dict[str, Array], features: Array, whole: Array) -> tuple[Array, Array]:
    """Those of `run`, from a blank memory."""
    _, means, spreads = run(weights, blank_memory(weights, whole.shape[-1]), features, whole)
    return np.asarray(means), np.asarray(spreads)


def learn(
    weights: dict[str, Array],
    lessons: Lessons,
    fresh: Lessons,
    steps: int,
    rng: np.random.Generator,
    progress: Callable[[int], object],
) -> dict[str, Array]:
    """Descend, and then scale the deviations so that 1.96 of them hold 95% of the errors on the fresh lessons."""
    weights, (features, whole, truth) = descend(weights, lessons, steps, rng, progress), fresh
    means, spreads = answers(weights, features, whole)
    reach = np.nanquantile(np.abs(means - truth) * np.exp(-spreads), 0.95, axis=(0, 2))
    weights["answer"][0, len(reach) :] += np.log(reach / 1.96)
    return weights
