"""The methods that Potts and Sammut compare with IMTI, with their settings for the 2D function as defaults.

`bounds` has each input's (low, high), by default (-1, 1). Every method sees its inputs scaled from there to ±1.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtsid import _baselines
from rtsid.errors import InputError
from rtsid.learners.settings import Configured, box, positive, sizes, whole

__all__ = ["LOLIMOT", "NLWL", "NRBF", "RFWR", "NeuralNetwork"]

MOST_INPUTS = 128
MOST_MODELS = 100_000
_MOST_HIDDEN = 10_000
_MOST_NRBF_REGRESSORS = 4096
_MOST_NETWORK_RATE = 1e6
_MOST_RFWR_RATE = 2e4
_SEEDS = 2**63


def _domain(n_inputs: int, n_outputs: int, bounds: ArrayLike | None) -> dict[str, Any]:
    return {**sizes(n_inputs, n_outputs, MOST_INPUTS), "bounds": box(bounds, n_inputs)}


def _grid(domain: dict[str, Any], grid: int, k_sigma: float, most: int) -> dict[str, Any]:
    grid = whole("grid", grid, 1, most)
    if grid ** domain["n_inputs"] > most:
        raise InputError(f"a grid of {grid} along {domain['n_inputs']} inputs has more than {most} models: lower grid")
    return {**domain, "grid": grid, "k_sigma": positive("k_sigma", k_sigma)}


class NeuralNetwork(Configured, _baselines.NeuralNetwork):
    """For each output, one hidden layer of sigmoids, trained by plain gradient descent."""

    n_models = 0

    def __init__(
        self,
        n_inputs: int,
        n_outputs: int = 1,
        bounds: ArrayLike | None = None,
        hidden: int = 10,
        learning_rate: float = 0.1,
        seed: int = 0,
    ) -> None:
        settings = {
            **_domain(n_inputs, n_outputs, bounds),
            "hidden": whole("hidden", hidden, 1, _MOST_HIDDEN),
            "learning_rate": positive("learning_rate", learning_rate, most=_MOST_NETWORK_RATE),
        }
        self._keep(**settings, seed=whole("seed", seed, 0, _SEEDS))
        super().__init__(**settings, random=lambda count: np.random.default_rng(seed).uniform(-4, 4, count))


class NRBF(Configured, _baselines.NRBF):
    """A normalised radial basis function network: linear models under Gaussians on a grid, fitted by one RLS."""

    def __init__(
        self, n_inputs: int, n_outputs: int = 1, bounds: ArrayLike | None = None, grid: int = 8, k_sigma: float = 0.5
    ) -> None:
        domain = _domain(n_inputs, n_outputs, bounds)
        super().__init__(**self._keep(**_grid(domain, grid, k_sigma, _MOST_NRBF_REGRESSORS // (n_inputs + 1))))


class NLWL(Configured, _baselines.NLWL):
    """Normalised locally weighted learning: linear models under Gaussians on a grid, each fitted alone by RLS."""

    def __init__(
        self, n_inputs: int, n_outputs: int = 1, bounds: ArrayLike | None = None, grid: int = 8, k_sigma: float = 0.3
    ) -> None:
        super().__init__(**self._keep(**_grid(_domain(n_inputs, n_outputs, bounds), grid, k_sigma, MOST_MODELS)))


class RFWR(Configured, _baselines.RFWR):
    """Receptive field weighted regression: Gaussians that appear where samples fall, and learn their own shape.

    A new field's distance metric is `metric` times the identity, and `penalty` keeps fields from shrinking for ever.
    `learning_rate` serves for the metric and for its meta-learning, and suits outputs of about unit size.
    The paper does not state its metric for the 2D function. With 25, as in RFWR's own example, learning is far slower.
    """

    def __init__(
        self,
        n_inputs: int,
        n_outputs: int = 1,
        bounds: ArrayLike | None = None,
        metric: float = 400.0,
        penalty: float = 1e-7,
        learning_rate: float = 250.0,
        max_models: int = 1000,
    ) -> None:
        super().__init__(
            **self._keep(
                **_domain(n_inputs, n_outputs, bounds),
                metric=positive("metric", metric),
                penalty=positive("penalty", penalty, or_zero=True),
                learning_rate=positive("learning_rate", learning_rate, most=_MOST_RFWR_RATE, or_zero=True),
                max_models=whole("max_models", max_models, 1, MOST_MODELS),
            )
        )


class LOLIMOT(Configured, _baselines.LOLIMOT):
    """Online LOLIMOT: a tree for each output, which halves a region when that cuts its loss `k_improve` times.

    `max_models` counts the leaves of all the trees.
    """

    def __init__(
        self,
        n_inputs: int,
        n_outputs: int = 1,
        bounds: ArrayLike | None = None,
        k_improve: float = 1.5,
        max_models: int = 64,
        k_sigma: float = 0.25,
    ) -> None:
        super().__init__(
            **self._keep(
                **_domain(n_inputs, n_outputs, bounds),
                k_improve=positive("k_improve", k_improve),
                max_models=whole("max_models", max_models, n_outputs, MOST_MODELS),
                k_sigma=positive("k_sigma", k_sigma),
            )
        )
