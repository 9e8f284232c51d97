import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtsid import RLS, InputError


def batch(x, y, forgetting=1.0):
    """Fitted values of weighted least squares, on standardised columns."""
    design = np.c_[np.ones(len(x)), (x - x.mean(0)) / x.std(0)]
    root = np.sqrt(forgetting ** np.arange(len(x))[::-1])[:, None]
    return design @ np.linalg.lstsq(root * design, root * y)[0]


@given(st.integers(1, 12), st.integers(1, 3), st.sampled_from([1.0, 0.99, 0.9]), st.integers(0, 1000))
def test_equals_batch_least_squares_on_badly_scaled_data(n_inputs, n_outputs, forgetting, seed):
    rng = np.random.default_rng(seed)
    unit = rng.standard_normal((300, n_inputs))
    x = (unit + 1e5 * rng.standard_normal(n_inputs)) * 10.0 ** rng.uniform(-9, 9, n_inputs)
    y = unit @ rng.standard_normal((n_inputs, n_outputs)) + rng.standard_normal((300, n_outputs))
    learner = RLS(n_inputs, n_outputs, forgetting)
    learner.learn_many(x, y)
    np.testing.assert_allclose(learner.predict_many(x), batch(x, y, forgetting), atol=1e-7)


def test_is_exact_as_soon_as_the_samples_determine_it():
    learner = RLS(2)
    learner.learn_many([[0, 0], [1, 0], [0, 1]], [5, 7, 2])
    np.testing.assert_allclose(learner.weights, [[2, -3]])
    np.testing.assert_allclose(learner.intercept, [5])


def test_constant_and_repeated_columns_get_no_weight():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 5000))
    learner = RLS(4)
    learner.learn_many(np.c_[a, np.full(5000, 0.3), b, 0.1 * a + 0.7 * b], a - b + 0.1 * rng.standard_normal(5000))
    np.testing.assert_allclose(learner.weights, [[1, 0, -1, 0]], atol=0.01)


@pytest.mark.parametrize("jitter", [0, 1e-6, 1e-4])
def test_a_long_noisy_rest_does_not_wind_it_up(jitter):
    rng = np.random.default_rng(0)
    slopes, x = np.array([1.0, -2.0, 0.5]), rng.standard_normal((500, 3))
    rest = 0.7 + jitter * rng.standard_normal((200_000, 3))
    learner = RLS(3, forgetting=0.98)
    for part in x, rest:
        learner.learn_many(part, part @ slopes + 0.01 * rng.standard_normal(len(part)))
    np.testing.assert_allclose(learner.weights[0], slopes, atol=0.05)
    learner.learn_many(x[:50], x[:50] @ -slopes - 0.7)
    np.testing.assert_allclose(learner.weights[0], -slopes, atol=0.1)


def test_reset_forgets_everything():
    used, new = RLS(1, forgetting=0.9), RLS(1, forgetting=0.9)
    used.learn_many([0, 1e15, 3], [1, 2, 3])
    used.reset()
    for learner in used, new:
        learner.learn_many([0, 1, 2], [4, 1, 3])
    assert used.predict_one(5) == new.predict_one(5)


@pytest.mark.parametrize("forgetting", [0, -1, 1.01, float("nan"), "0.9"])
def test_refuses_a_wrong_forgetting_factor(forgetting):
    with pytest.raises(InputError, match="forgetting must be a number above 0 and at most 1"):
        RLS(2, forgetting=forgetting)
