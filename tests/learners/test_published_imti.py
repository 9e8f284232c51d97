import numpy as np
import pytest
from helpers.ridges import noisy_ridges, nrmse
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rtsid import IMTI, InputError
from rtsid._trees import chow_probability


def fit(x, y):
    design = np.c_[np.ones(len(x)), x]
    weights = np.linalg.lstsq(design, y)[0]
    return weights, np.sum((design @ weights - y) ** 2)


def naive_split(x, y, delta0):
    """The paper's rules on stored samples: (axis, cut, left side), or None."""
    n, d = len(x), x.shape[1] + 1
    candidates = [(axis, cut, x[:, axis] <= cut) for axis in range(d - 1) for cut in np.linspace(-1, 1, 7)[1:-1]]
    candidates = [one for one in candidates if 2 * d <= one[2].sum() <= n - 2 * d]
    if not candidates:
        return None
    losses = [fit(x[left], y[left])[1] + fit(x[~left], y[~left])[1] for _, _, left in candidates]
    whole, parts = fit(x, y)[1], min(losses)
    probability = stats.f.sf((whole - parts) * (n - 2 * d) / (parts * d), d, n - 2 * d)
    delta = (whole / (n - d) - parts / (n - 2 * d)) / y.var()
    return candidates[np.argmin(losses)] if probability < 1e-4 and delta >= delta0 else None


@given(st.floats(1.6, 200), st.integers(2, 129), st.integers(4, 10**7))
def test_the_chow_probability_is_the_tail_of_f(f, d1, d2):
    assert chow_probability(f, d1, d2) == pytest.approx(stats.f.sf(f, d1, d2), rel=1e-3, abs=1e-200)


@pytest.mark.parametrize("seed", range(6))
def test_makes_the_split_that_a_naive_search_makes(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (3000, 2))
    y = 0.15 * (x[:, seed % 2] > 1 / 3) + rng.normal(0, 0.1, 3000)
    tree, n = IMTI.published(2, delta0=0.01), 0
    while tree.n_models == 1:
        tree.learn_one(x[n], y[n])
        n += 1
    x, y = x[:n], y[:n]
    axis, cut, left = naive_split(x, y, 0.01)
    low, high = tree.leaves()
    assert low.bounds[axis, 1] == high.bounds[axis, 0] == pytest.approx(cut)
    for leaf, side in (low, left), (high, ~left):
        np.testing.assert_allclose([leaf.intercept, *leaf.weights], fit(x[side], y[side])[0], atol=1e-9)


def test_predicts_the_gaussian_blend_of_its_leaves():
    tree, probe = IMTI.published(2), noisy_ridges(200, seed=1)[0]
    tree.learn_many(*noisy_ridges(5000))
    boxes, intercepts, slopes = map(np.array, zip(*tree.leaves(), strict=True))
    distance = (probe[:, None] - boxes.mean(2)) / (0.25 * np.ptp(boxes, axis=2))
    weights = np.exp(-0.5 * np.sum(distance**2, axis=2))
    expected = np.average(probe @ slopes.T + intercepts, weights=weights, axis=1)
    np.testing.assert_allclose(tree.predict_many(probe)[:, 0], expected, atol=1e-4)
    assert np.prod(np.ptp(boxes, axis=2), axis=1).sum() == pytest.approx(4)


def test_reproduces_the_papers_tree_on_the_2d_function():
    trees = [IMTI.published(2, delta0=0.004) for _ in range(5)]
    for seed, tree in enumerate(trees):
        tree.learn_many(*noisy_ridges(50_000, seed))
    assert np.mean([tree.n_models for tree in trees]) == pytest.approx(64, abs=8)
    assert np.mean([nrmse(tree) for tree in trees]) < 0.053


def test_a_higher_delta0_stops_it_sooner():
    counts = []
    for delta0 in 0.001, 0.01, 0.1, 1:
        tree = IMTI.published(2, delta0=delta0)
        tree.learn_many(*noisy_ridges(10_000))
        counts.append(tree.n_models)
    assert counts[0] > counts[1] > counts[2] > counts[3] == 1


def test_prunes_a_split_that_later_samples_refute():
    rng = np.random.default_rng(0)
    tree, x = IMTI.published(1), rng.uniform(-1, 1, 40_000)
    tree.learn_many(x[:300], np.abs(x[:300]) + rng.normal(0, 0.1, 300))
    assert tree.n_models > 1
    tree.learn_many(x, rng.normal(0, 2, len(x)))
    assert tree.n_models == 1


def test_each_output_has_its_own_tree_up_to_max_leaves():
    x, y = noisy_ridges(10_000)
    tree = IMTI.published(2, 2, max_leaves=7)
    tree.learn_many(x, np.c_[y, x[:, 0]])
    assert [len(tree.leaves(output)) for output in (0, 1)] == [7, 1]


def test_does_not_depend_on_units_or_offsets():
    x, y = noisy_ridges(5000)
    plain, moved = IMTI.published(2), IMTI.published(2, bounds=[(1e6 - 1, 1e6 + 1), (-1e-6, 1e-6)])
    plain.learn_many(x, y)
    moved.learn_many(x * [1, 1e-6] + [1e6, 0], 1e3 * y + 1e9)
    np.testing.assert_allclose(
        (moved.predict_many(x * [1, 1e-6] + [1e6, 0]) - 1e9) / 1e3, plain.predict_many(x), atol=1e-6
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": [(-1, 1)]}, "bounds must be 2 finite"),
        ({"bounds": [(1, -1), (0, 1)]}, "low < high"),
        ({"bounds": [(0, np.inf), (0, 1)]}, "finite"),
        ({"bounds": "wide"}, "bounds must be"),
        ({"delta0": -1}, "delta0 must be a number 0 or more"),
        ({"max_leaves": 0}, "max_leaves must be"),
        ({"n_outputs": 1000, "max_leaves": 100_000}, "more than 1 GiB"),
    ],
)
def test_refuses_wrong_settings(settings, message):
    with pytest.raises(InputError, match=message):
        IMTI.published(2, **settings)
