import numpy as np
import pytest
from helpers.ridges import noisy_ridges, nrmse, ridges

from rtsid import IMTI
from rtsid._trees import Forest


def hills(x):
    return np.sin(4 * x[:, 0]) * np.cos(2 * x[:, 1]) + x[:, 1]


def teach(learner, x, function=hills, noise=0.05):
    learner.learn_many(x, function(x) + np.random.default_rng(len(x)).normal(0, noise, len(x)))
    return learner


def scattered(n, width=2):
    return np.random.default_rng(n + 1).uniform(-1, 1, (n, width))


def lissajous(n):
    return np.sin(np.arange(n)[:, None] * [0.0062, 0.00346] + [0, 1])


def test_learns_the_2d_function_fast_and_well():
    (x, y), learner = noisy_ridges(50_000), IMTI(2)
    for part, limit in (slice(1000), 0.14), (slice(1000, 10_000), 0.047), (slice(10_000, None), 0.025):
        learner.learn_many(x[part], y[part])
        assert nrmse(learner) < limit
    assert learner.changes == 0


def test_does_not_depend_on_units_or_offsets():
    (x, y), plain, moved = noisy_ridges(3000), IMTI(2), IMTI(2)
    elsewhere = x * [1e4, 1e-7] + [1e8, 0]
    plain.learn_many(x, y)
    moved.learn_many(elsewhere, 1e-3 * y + 50)
    np.testing.assert_allclose((moved.predict_many(elsewhere) - 50) * 1e3, plain.predict_many(x), atol=1e-5)


@pytest.mark.parametrize(
    "changed", [lambda x: -ridges(x), lambda x: ridges((x + 0.5) % 2 - 1), lambda x: ridges(x) + 0.2]
)
def test_learns_again_when_the_function_changes(changed):
    learner = teach(IMTI(2), scattered(20_000), ridges, 0.1)
    teach(learner, scattered(2500), changed, 0.1)
    assert nrmse(learner, changed) < 0.11
    assert learner.changes == 1


def test_follows_a_slow_drift():
    learner = teach(IMTI(2), scattered(60_000), lambda x: hills(x) * np.linspace(0.3, 1, len(x)))
    assert nrmse(learner, hills) < 0.12


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize(
    "path", [lissajous(30_000), np.array(sorted(scattered(20_000).tolist()))], ids=["curve", "sweep"]
)
def test_new_ground_is_no_change_and_old_ground_is_kept(path, noise):
    learner = teach(IMTI(2), path, noise=noise)
    assert nrmse(learner, hills) < 0.08
    assert learner.changes == 0


def test_more_noise_is_no_change():
    learner = teach(teach(IMTI(2), scattered(10_000)), scattered(3000), noise=0.5)
    assert learner.changes == 0
    assert nrmse(learner, hills) < 0.08


@pytest.mark.parametrize("jitter", [0, 0.005])
def test_a_long_rest_does_no_harm_before_or_after(jitter):
    rest = 0.3 + jitter * np.random.default_rng(0).standard_normal((50_000, 2))
    learner = teach(IMTI(2), rest[:5000], lambda x: hills(np.full_like(x, 0.3)))
    assert nrmse(teach(learner, scattered(5000)), hills) < 0.04
    assert nrmse(teach(learner, rest, lambda x: hills(np.full_like(x, 0.3))), hills) < 0.04


@pytest.mark.parametrize(("x", "y"), [([0, 0], 65535), ([-1e4, 0], 0)])
def test_ignores_a_wild_sample(x, y):
    learner = teach(IMTI(2), scattered(2000))
    before = learner.predict_many(scattered(100))
    learner.learn_one(x, y)
    np.testing.assert_array_equal(learner.predict_many(scattered(100)), before)
    assert learner.glitches == 1


@pytest.mark.parametrize(("row", "column"), [(0, 0), (0, 2), (17, 1)])
def test_recovers_from_a_wild_sample_among_its_first(row, column):
    learner, rows = IMTI(2), np.c_[scattered(3000), hills(scattered(3000))]
    rows[row, column] = 1e9
    learner.learn_many(rows[:, :2], rows[:, 2])
    assert nrmse(learner, hills) < 0.02
    assert learner.glitches == 1


def test_believes_wild_samples_that_keep_coming():
    learner = teach(IMTI(2), 1e-4 * scattered(500))
    assert nrmse(teach(learner, scattered(5000)), hills) < 0.04


def test_continues_a_line_beyond_the_data_and_tames_a_curve():
    def plane(x):
        return x @ [2, -1] + 3

    assert nrmse(teach(IMTI(2), scattered(3000), plane), plane, scale=100) < 0.01
    bowl = teach(IMTI(2), scattered(3000), lambda x: np.sum(x**2, axis=1))
    assert np.abs(bowl.predict_many(10 * scattered(100))).max() < 4


@pytest.mark.parametrize(("n_inputs", "limit"), [(6, 0.05), (13, 0.1), (40, 0.2)])
def test_finds_the_input_that_matters_among_many(n_inputs, limit):
    def kink(x):
        return np.abs(x[:, -2])

    assert nrmse(teach(IMTI(n_inputs), scattered(10_000, n_inputs), kink), kink) < limit


def test_a_full_tree_trades_small_splits_for_large_ones():
    def function(x):
        return np.where(x[:, 0] < 0, 0.02 * np.sin(60 * x[:, 0]), np.sin(20 * x[:, 0]))

    forest, left = Forest(1, max_bytes=200_000), -np.abs(scattered(20_000, 1))
    teach(forest, left, function, noise=0.001)
    assert forest.n_models == 8 * forest.max_leaves
    assert nrmse(teach(forest, scattered(20_000, 1), function, noise=0.001), function) < 0.1


@pytest.mark.parametrize(("n_inputs", "n_outputs", "budget"), [(6, 1, 2e6), (13, 9, 16e6), (64, 16, 32e6)])
def test_keeps_to_its_memory_budget(n_inputs, n_outputs, budget):
    assert 0.7 * budget < Forest(n_inputs, n_outputs, max_bytes=int(budget)).nbytes < 1.05 * budget


def test_reset_equals_a_new_forest():
    used = teach(IMTI(2), scattered(5000), ridges)
    used.reset()
    probe = scattered(100)
    assert not used.predict_many(probe).any()
    np.testing.assert_array_equal(*(teach(one, scattered(2000)).predict_many(probe) for one in (used, IMTI(2))))
