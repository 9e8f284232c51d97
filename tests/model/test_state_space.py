"""The compiled interface, for each kind of dynamics, beside finite differences and filterpy."""

import numpy as np
import pytest
from filterpy.kalman import KalmanFilter
from helpers.headers import LATENT_PARTS, PARTS, Workshop

import rtsid
from rtsid import InputError


def learned(kind, **parts):
    shop = Workshop()
    return getattr(shop, kind)(**parts).state_space, shop.y[:40], shop.u[:40]


def heater():
    plant, u = rtsid.plants.Heater(delay=2), np.linspace(0, 80, 40)[:, None]
    return plant.state_space(), plant.simulate([25, 25], u)[:, 1:], u


SYSTEMS = {
    "narx": lambda: learned("member", hidden=3, input_knots=2, sensor_knots=2, lags=3),
    "trees": lambda: learned("member", **PARTS["trees"]),
    "latent": lambda: learned("latent", delay=2, **LATENT_PARTS["everything"]),
    "plant": heater,
}


@pytest.fixture(params=SYSTEMS)
def case(request):
    return SYSTEMS[request.param]()


def test_the_jacobians_equal_finite_differences(case):
    system, y, u = case
    point, n = np.concatenate([system.filter(y[:6], u)[0], u[5]]), system.n_states
    nudges = 1e-7 * np.diag(np.abs(point) + 1e-3)

    def both(rows):
        return np.hstack([system.step(rows[:, :n], rows[:, n:]), system.output(rows[:, :n], rows[:, n:])])

    A, B, C, D = system.jacobians(point[:n], point[n:])
    expected = (both(point + nudges) - both(point - nudges)).T / (2 * nudges.diagonal())
    assert np.block([[A, B], [C, D]]) == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_a_batch_of_simulations_equals_single_steps(case):
    system, y, u = case
    start, batch = system.filter(y[:6], u)[0], np.array([u[:10], u[20:30]])
    for inputs, outputs in zip(batch, system.simulate(start, batch), strict=True):
        state = start
        for row, expected in zip(inputs, outputs, strict=True):
            assert np.array_equal(system.output(state, row), expected)
            state = system.step(state, row)


def test_the_filter_equals_filterpy_s_where_readings_are_missing():
    shop = Workshop()
    member, y, u = shop.latent(feedthrough=True), shop.y[:30].copy(), shop.u[:30]
    system, noise, n = member.state_space, member.noise, member.order
    y[1::3, 0] = y[5:9, 1] = np.nan
    peer = KalmanFilter(system.n_states, 1)
    peer.x, peer.P = system.filter(y[:1], u)
    peer.F, _, C, _ = system.jacobians(peer.x, u[0])
    peer.Q = np.diag(np.append(np.zeros(n), noise[:, 2] * (1 - noise[:, 3] ** 2)))
    peer.Q[:n, :n] = member.disturbances.T * noise[:, 1] @ member.disturbances
    zero = np.zeros(system.n_states)
    for k in range(1, 30):
        peer.predict(u=system.step(zero, u[k - 1]), B=np.eye(system.n_states))
        for i in np.flatnonzero(~np.isnan(y[k])):
            peer.update(y[k, i] - system.output(zero, u[k])[i], noise[i, 0] * shop.scale[i] ** 2, C[i : i + 1])
    state, covariance = system.filter(y, u)
    assert state == pytest.approx(peer.x, abs=1e-8)
    assert covariance == pytest.approx(peer.P, abs=1e-8)


def test_a_plant_s_filter_finds_the_state_that_is_not_measured_and_runs_on_as_the_plant_does():
    plant, u = rtsid.plants.Heater(delay=2), np.repeat([20.0, 90, 50], 100)[:, None]
    states, system = plant.simulate([60, 25], u), plant.state_space()
    found = system.filter(states[:150, 1:], u)[0]
    assert found[:2] == pytest.approx(states[149], abs=0.1)
    assert system.simulate(found, u[149:]) == pytest.approx(states[149:, 1:], abs=0.1)


def test_a_model_s_free_run_is_that_of_its_state_space():
    shop = Workshop()
    model, y, u = shop.model(shop.latent(**LATENT_PARTS["everything"])), shop.y[:20], shop.u[:50]
    state, _ = model.state_space.filter(y, u)
    assert np.array_equal(model.simulate(u, y)[20:], model.state_space.simulate(state, u[19:])[1:])
    assert np.array_equal(model.simulate(np.array([u, u[::-1]]), y)[1], model.simulate(u[::-1], y))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda system: system.step([0], [0, 0]), "x must end in the shape"),
        (lambda system: system.output(np.zeros(system.n_states), "text"), "u must be an array of numbers"),
        (lambda system: system.step(np.zeros((3, system.n_states)), np.zeros((4, 2))), "does not go with"),
        (lambda system: system.filter(np.zeros((5, 2)), np.zeros((4, 2))), "inputs for each row"),
        (lambda system: system.jacobians(np.zeros((2, system.n_states)), [0, 0]), "one state"),
    ],
)
def test_a_wrong_call_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call(learned("member")[0])
