"""Each learner beside its Python peer, through the calls that users make. A round is 2,000 samples."""

import numpy as np
import padasip
import pytest
from helpers.ridges import noisy_ridges
from river.tree import HoeffdingTreeRegressor

from rtsid import IMTI, RLS, baselines

SAMPLES = 2000
TREES = {"IMTI": IMTI, "IMTI.published": IMTI.published}
CURVES = TREES | {name: getattr(baselines, name) for name in baselines.__all__}


def time_each(benchmark, make_step, *columns):
    rows = list(zip(*columns, strict=True))

    def feed(step):
        for row in rows:
            step(*row)

    benchmark.pedantic(feed, setup=lambda: ((make_step(),), {}), rounds=5)


def as_dicts(x):
    return [dict(enumerate(row)) for row in x.tolist()]


@pytest.mark.parametrize("n_inputs", [6, 32])
@pytest.mark.parametrize("name", ["RLS", "padasip"])
def test_linear_learn_one(benchmark, name, n_inputs):
    benchmark.group = f"linear learn_one, {n_inputs} inputs"
    x = np.random.default_rng(0).standard_normal((SAMPLES, n_inputs))
    if name == "RLS":
        time_each(benchmark, lambda: RLS(n_inputs).learn_one, x, x.sum(axis=1))
    else:
        time_each(benchmark, lambda: padasip.filters.FilterRLS(n_inputs, mu=1.0).adapt, x.sum(axis=1), x)


@pytest.mark.parametrize("name", [*CURVES, "river"])
def test_nonlinear_learn_one(benchmark, name):
    benchmark.group = "nonlinear learn_one, 2 inputs"
    x, y = noisy_ridges(SAMPLES)
    if name == "river":
        time_each(benchmark, lambda: HoeffdingTreeRegressor().learn_one, as_dicts(x), y.tolist())
    else:
        time_each(benchmark, lambda: CURVES[name](2).learn_one, x, y)


@pytest.mark.parametrize("name", [*CURVES, "river"])
def test_nonlinear_predict_one(benchmark, name):
    benchmark.group = "nonlinear predict_one, 2 inputs"
    x, y = noisy_ridges(SAMPLES)
    learner, rows = (HoeffdingTreeRegressor(), as_dicts(x)) if name == "river" else (CURVES[name](2), x)
    for row, target in zip(rows, y.tolist(), strict=True):
        learner.learn_one(row, target)
    time_each(benchmark, lambda: learner.predict_one, rows)


@pytest.mark.parametrize("name", [*TREES, "river"])
def test_wide_learn_one(benchmark, name):
    benchmark.group = "nonlinear learn_one, 13 inputs"
    x = np.random.default_rng(0).uniform(-1, 1, (SAMPLES, 13))
    y = np.abs(x[:, 0]) + x[:, 1] * x[:, 2]
    if name == "river":
        time_each(benchmark, lambda: HoeffdingTreeRegressor().learn_one, as_dicts(x), y.tolist())
    else:
        time_each(benchmark, lambda: TREES[name](13).learn_one, x, y)
