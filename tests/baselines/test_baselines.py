import itertools

import numpy as np
import pytest
from helpers.ridges import noisy_ridges, nrmse

from rtsid import InputError
from rtsid.baselines import LOLIMOT, NLWL, NRBF, RFWR, NeuralNetwork

CENTRES = np.array(list(itertools.product(np.linspace(-0.75, 0.75, 4), repeat=2)))
PROBE = noisy_ridges(100, seed=1)[0]


def gaussians(x, k_sigma):
    return np.exp(-0.5 * np.sum(((x[:, None] - CENTRES) / (0.5 * k_sigma)) ** 2, axis=2))


def trained(learner, n, **data):
    learner.learn_many(*noisy_ridges(n, **data))
    return learner


def test_nrbf_equals_batch_least_squares_over_all_its_models():
    def design(x):
        share = gaussians(x, 0.5) / gaussians(x, 0.5).sum(axis=1, keepdims=True)
        return np.hstack([share, *(share * (x[:, [axis]] - CENTRES[:, axis]) for axis in (0, 1))])

    x, y = noisy_ridges(2000)
    weights = np.linalg.solve(design(x).T @ design(x) + 1e-3 * np.eye(48), design(x).T @ y)
    np.testing.assert_allclose(
        trained(NRBF(2, grid=4), 2000).predict_many(PROBE)[:, 0], design(PROBE) @ weights, atol=1e-7
    )


def test_nlwl_equals_a_weighted_batch_fit_for_each_model():
    x, y = noisy_ridges(2000)
    roots = np.sqrt(gaussians(x, 0.3) * (gaussians(x, 0.3) > 1e-3)).T
    fits = np.array([np.linalg.lstsq(root[:, None] * np.c_[np.ones(2000), x], root * y)[0] for root in roots])
    expected = np.average(np.c_[np.ones(100), PROBE] @ fits.T, weights=gaussians(PROBE, 0.3), axis=1)
    np.testing.assert_allclose(trained(NLWL(2, grid=4), 2000).predict_many(PROBE)[:, 0], expected, atol=1e-3)


def test_the_network_descends_the_numerical_gradient():
    def forward(weights, x):
        hidden = 1 / (1 + np.exp(-weights[:9].reshape(3, 3) @ np.r_[1, x]))
        return 1 / (1 + np.exp(-weights[9:] @ np.r_[1, hidden]))

    x, y = noisy_ridges(60)
    weights = np.random.default_rng(5).uniform(-4, 4, 13)
    for k in range(1, 60):
        target = 0.1 + 0.8 * (y[k] - y[: k + 1].min()) / np.ptp(y[: k + 1])
        losses = [
            [(target - forward(weights + step, x[k])) ** 2 for step in side * np.eye(13)] for side in (1e-6, -1e-6)
        ]
        weights -= 0.1 * np.subtract(*losses) / 2e-6
    expected = [y.min() + np.ptp(y) * (forward(weights, row) - 0.1) / 0.8 for row in PROBE]
    np.testing.assert_allclose(
        trained(NeuralNetwork(2, hidden=3, seed=5), 60).predict_many(PROBE)[:, 0], expected, atol=1e-6
    )


def test_rfwr_is_as_accurate_as_its_authors_library():
    assert nrmse(trained(RFWR(2), 10_000)) < 1.25 * 0.069
    assert nrmse(trained(RFWR(2), 50_000)) < 1.25 * 0.039


def test_rfwr_learns_its_metric():
    fixed, learned = (trained(RFWR(2, metric=25, learning_rate=rate), 30_000) for rate in (0, 250))
    assert nrmse(learned) < 0.5 * nrmse(fixed)
    assert learned.n_models > 1.4 * fixed.n_models


def test_rfwr_keeps_fewer_fields_under_a_higher_penalty():
    light, heavy = (trained(RFWR(2, metric=25, penalty=penalty), 30_000) for penalty in (1e-7, 1e-5))
    assert heavy.n_models < 0.8 * light.n_models


def test_lolimot_halves_the_input_that_bends():
    rng = np.random.default_rng(0)
    x, tree = rng.uniform(-1, 1, (5000, 2)), LOLIMOT(2, max_models=2)
    tree.learn_many(x, np.abs(x[:, 1]) + rng.normal(0, 0.01, 5000))
    np.testing.assert_allclose(tree.predict_many([[0.5, 0.6], [-0.5, -0.6]])[:, 0], 0.6, atol=0.03)


@pytest.mark.parametrize("kind", [RFWR, LOLIMOT])
def test_stops_at_max_models(kind):
    assert trained(kind(2, max_models=9), 5000, noise=0.01).n_models == 9


def test_ranks_as_in_the_paper():
    rbf, lwl, rfwr, lolimot, network = (
        nrmse(trained(kind(2), 30_000)) for kind in (NRBF, NLWL, RFWR, LOLIMOT, NeuralNetwork)
    )
    assert rbf < lwl
    assert rfwr < lolimot < network < 0.7


@pytest.mark.parametrize("kind", [NeuralNetwork, NRBF, NLWL, RFWR, LOLIMOT])
def test_bounds_take_the_units_out(kind):
    (x, y), moved = noisy_ridges(1000), kind(2, bounds=[(0, 1024), (-3, -2)])
    moved.learn_many(x * [512, 0.5] + [512, -2.5], y)
    expected = trained(kind(2), 1000).predict_many(PROBE)
    np.testing.assert_allclose(moved.predict_many(PROBE * [512, 0.5] + [512, -2.5]), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: NRBF(5), "a grid of 8 along 5 inputs has more than 682 models"),
        (lambda: NLWL(13), "lower grid"),
        (lambda: RFWR(2, metric=0), "metric must be a number above 0"),
        (lambda: RFWR(128, max_models=100_000), "more than 1 GiB"),
        (lambda: LOLIMOT(2, 4, max_models=3), "max_models must be a whole number from 4"),
        (lambda: NeuralNetwork(2, bounds=[(0, 1)]), "bounds must be 2 finite"),
    ],
)
def test_refuses_wrong_settings(make, message):
    with pytest.raises(InputError, match=message):
        make()
