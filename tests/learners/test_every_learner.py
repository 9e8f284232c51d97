"""What holds for every implementation of the learner seam."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import rtsid
from rtsid import InputError, baselines

LEARNERS = {
    "RLS": rtsid.RLS,
    "IMTI": rtsid.IMTI,
    "published": rtsid.IMTI.published,
} | {name: getattr(baselines, name) for name in baselines.__all__}


@pytest.fixture(params=LEARNERS)
def make(request):
    return LEARNERS[request.param]


def samples(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (n, 2))
    return x, np.c_[0.5 + 0.3 * np.sin(2 * x[:, 0]), 0.5 - 0.2 * x[:, 1]] + 0.01 * rng.standard_normal((n, 2))


PROBE = samples(200, seed=1)[0]


def trained(make, n=600):
    learner = make(2, 2)
    learner.learn_many(*samples(n))
    return learner


def test_learns_each_output(make):
    x, y = samples(500, seed=2)
    error = trained(make, 12_000).predict_many(x) - y
    assert (error.std(0) < 0.35 * y.std(0)).all()


def test_predicts_before_it_has_learned(make):
    prediction = make(2, 3).predict_one([0.1, 0.2])
    assert prediction.shape == (3,)
    assert np.isfinite(prediction).all()


def test_one_at_a_time_equals_many_and_predicting_changes_nothing(make):
    learner = make(2, 2)
    for x, y in zip(*samples(600), strict=True):
        learner.predict_one(x)
        learner.learn_one(x, y)
    np.testing.assert_array_equal([learner.predict_one(x) for x in PROBE], trained(make).predict_many(PROBE))


@pytest.mark.parametrize(
    "form",
    [
        lambda a: a.tolist(),
        lambda a: tuple(map(tuple, a)),
        lambda a: a.astype(int),
        lambda a: a.astype(int).tolist(),
        lambda a: a.astype(np.float32),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(object),
        np.asfortranarray,
        lambda a: a[:, ::-1].copy()[:, ::-1],
    ],
)
def test_takes_any_form_of_the_same_numbers(make, form):
    x, y = np.random.default_rng(0).integers(-1, 2, (2, 40, 2)).astype(float)
    plain, one, many = make(2, 2), make(2, 2), make(2, 2)
    plain.learn_many(x, y)
    many.learn_many(form(x), form(y))
    for row, target in zip(form(x), form(y), strict=True):
        one.learn_one(row, target)
    for learner in one, many:
        np.testing.assert_array_equal(learner.predict_many(form(x)), plain.predict_many(x))


def test_a_single_column_may_be_scalars(make):
    x = np.linspace(-1, 1, 50)
    columns, flat, scalars = make(1), make(1), make(1)
    columns.learn_many(x[:, None], x[:, None] ** 2)
    flat.learn_many(x, x**2)
    for value in x:
        scalars.learn_one(value, float(value**2))
    assert columns.predict_one([0]) == flat.predict_one(0.0) == scalars.predict_one(0)


def test_takes_no_rows(make):
    learner = make(2)
    learner.learn_many([], [])
    assert learner.predict_many(np.empty((0, 2))).shape == (0, 1)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("learn_one", ([0.0, np.nan], [0, 0]), r"x\[1\] is nan"),
        ("learn_one", (np.zeros(2), np.array([np.inf, 0])), r"y\[0\] is inf"),
        ("learn_one", ([1e200, 0], [0, 0]), r"x\[0\] is 1e\+200"),
        ("learn_one", ([0, None], [0, 0]), r"x\[1\] is nan"),
        ("learn_one", (np.zeros(3), [0, 0]), "x must have length 2, not 3"),
        ("learn_one", ([0, 0], 1.0), "y must have length 2, not 1"),
        ("learn_one", (["a", "b"], [0, 0]), "x must be an array of real numbers"),
        ("learn_one", ({"a": 1, "b": 2}, [0, 0]), "x must be an array of real numbers"),
        ("learn_one", ([1j, 0], [0, 0]), "x must be an array of real numbers"),
        ("learn_many", ([[0, 0], [0, 0]], [[1, 1], [1, np.nan]]), r"Y\[1, 1\] is nan"),
        ("learn_many", ([[0, 0], [0]], [[1, 1], [1, 1]]), "X must be an array of real numbers"),
        ("learn_many", (np.zeros((3, 2)), np.zeros((2, 2))), "X has 3 rows, but Y has 2"),
        ("learn_many", (np.zeros((2, 5)), np.zeros((2, 2))), r"X must have shape \(n, 2\), not \(2, 5\)"),
        ("predict_one", ([np.nan, 0],), r"x\[0\] is nan"),
        ("predict_many", ([0, 0],), r"X must have shape \(n, 2\)"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(make, method, arguments, message):
    learner = trained(make, 50)
    with pytest.raises(InputError, match=message):
        getattr(learner, method)(*arguments)
    np.testing.assert_array_equal(learner.predict_many(PROBE), trained(make, 50).predict_many(PROBE))


@pytest.mark.parametrize("shape", [(0, 1), (2, 0), (-1, 1), (2.5, 1), ("2", 1), (10**9, 1)])
def test_refuses_a_wrong_size(make, shape):
    with pytest.raises(InputError, match=r"n_(in|out)puts must be a whole number"):
        make(*shape)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_goes_on_alike_and_apart(make, duplicate):
    original = trained(make)
    twin, before = duplicate(original), original.predict_many(PROBE)
    np.testing.assert_array_equal(twin.predict_many(PROBE), before)
    twin.learn_many(*samples(600, seed=3))
    np.testing.assert_array_equal(original.predict_many(PROBE), before)
    original.learn_many(*samples(600, seed=3))
    np.testing.assert_array_equal(twin.predict_many(PROBE), original.predict_many(PROBE))
    assert twin.n_models == original.n_models


def test_the_repr_builds_the_same_learner(make):
    rebuilt = eval(repr(make(2, 2)), dict(LEARNERS))
    rebuilt.learn_many(*samples(600))
    np.testing.assert_array_equal(rebuilt.predict_many(PROBE), trained(make).predict_many(PROBE))


@pytest.mark.parametrize("x", [np.zeros((1500, 2)), np.linspace([-1, -1], [1, 1], 1500), 1e50 * samples(1500)[0]])
def test_stays_finite_on_degenerate_data_and_far_from_it(make, x):
    learner = make(2, 2)
    learner.learn_many(x, samples(1500)[1])
    for scale in 1, 1e3, 1e50:
        assert np.isfinite(learner.predict_many(scale * PROBE)).all()


@pytest.mark.realtime  # or a thread of xdist may allocate meanwhile
def test_learning_allocates_nothing(make):
    learner, (x, y) = make(2, 2), samples(2000)
    tracemalloc.start()
    learner.learn_many(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000
