import numpy as np
import pytest
from helpers import balancing
from helpers.balancing import KalmanPeer, balance, error_percent, random_poles, settling_steps
from helpers.own_plants import CELL, cell, discharge, lag, measure, steps
from scipy.optimize import least_squares

from rtsid import Discerner, InputError, Plant
from rtsid.plants import Cart, Heater, Motor, Pendulum, PoleCart

pytestmark = pytest.mark.usefixtures("plain_python")
MOTOR = Motor()
EXCITED = steps(1500, 0, 255)


@pytest.fixture(scope="module")
def swaps():
    return balance(random_poles(200, 0), 50)


def fed(plant, y, u, noise=None):
    discerner = Discerner(plant, noise)
    discerner.observe_many(y, u)
    return discerner


def untold(discerner):
    return {name for name, estimate in discerner.estimates().items() if estimate["cannot_tell"]}


def against_kalman(run):
    ours = Discerner(PoleCart(), noise=0.001).observe_many(run.y, run.u)
    return ours, error_percent(ours, run.truth) / error_percent(KalmanPeer().observe_many(run.y, run.u), run.truth)


def test_one_exact_step_tells_the_pole():
    plant, misses = PoleCart(), []
    discerner = Discerner(plant, noise=0)
    for z, u, p in zip(*plant.draw(np.random.default_rng(0), 100), strict=True):
        discerner.gap()
        misses.append(np.abs(discerner.observe_many([z, plant.advance(z, u, p)], [u, u])[-1] / p - 1).max())
    assert np.quantile(misses, 0.8) < 0.01


@pytest.mark.slow
def test_it_follows_swaps_in_closed_loop_far_better_than_a_kalman_filter(swaps):
    ours, ratio = against_kalman(swaps)
    assert ratio < 0.4 and settling_steps(ours, swaps.truth, 50) <= 11


@pytest.mark.slow
def test_outliers_cost_it_little(swaps):
    ours, ratio = against_kalman(balancing.with_outliers(swaps))
    assert ratio < 0.4 and settling_steps(ours, swaps.truth, 50) <= 16


@pytest.mark.slow
@pytest.mark.parametrize("simulator", [balancing.gymnasium_simulator, balancing.mujoco_simulator])
def test_on_simulators_that_differ_from_its_model_it_has_half_a_kalman_filters_error(simulator):
    assert against_kalman(balance(random_poles(100, 2), 100, simulator=simulator))[1] <= 0.5


@pytest.mark.parametrize("stated", [None, 1e-5, 0.1, {"theta": 0.01}, [0.01, 0.01, 0, 0]])
def test_it_learns_the_noise_whatever_it_is_told(swaps, stated):
    told, right = Discerner(PoleCart(), stated), Discerner(PoleCart(), 0.001)
    errors = [
        error_percent(d.observe_many(swaps.y[:2000], swaps.u[:2000])[500:], swaps.truth[500:2000])
        for d in (told, right)
    ]
    assert errors[0] < 1.15 * errors[1]
    assert list(told.noise.values()) == pytest.approx([0.001] * 4, rel=0.35)


@pytest.mark.parametrize("stated", [-1, np.nan, [0.1, 0.1], {"speed": 1}, "low"])
def test_an_impossible_noise_is_refused(stated):
    with pytest.raises(InputError, match="noise"):
        Discerner(PoleCart(), stated)


@pytest.mark.parametrize(("hold", "settled"), [(50, 40), (500, 100)])
def test_the_intervals_hold_the_truth_about_95_percent_of_the_time(swaps, hold, settled):
    run = swaps if hold == 50 else balance(random_poles(40, 3), hold)
    discerner, held = Discerner(PoleCart(), noise=0.001), []
    for k, (y, u, truth) in enumerate(zip(*run, strict=True)):
        discerner.observe(y, u)
        if k % hold >= settled:
            intervals = [estimate["interval"] for estimate in discerner.estimates().values()]
            held += [low <= value <= high for (low, high), value in zip(intervals, truth, strict=True)]
    assert 0.90 <= np.mean(held) <= 0.99


def test_on_a_constant_rig_it_nears_batch_least_squares():
    y = measure(MOTOR, EXCITED, 5)
    batch = least_squares(lambda p: (MOTOR.simulate([0], EXCITED, p) - y)[:, 0], [3, 0.3, 10])
    best = 5 * np.sqrt(np.diag(np.linalg.inv(batch.jac.T @ batch.jac)))
    estimates = fed(Motor(constant=MOTOR.parameters), y, EXCITED).estimates().values()
    assert np.all(np.abs([estimate["value"] for estimate in estimates] - batch.x) < 2 * best)
    assert all(0.9 < estimate["deviation"] / least < 2.5 for estimate, least in zip(estimates, best, strict=True))


def test_it_follows_slow_drift():
    time = np.arange(400)
    run = balance(np.column_stack([0.6 + 0.3 * np.sin(time / 70), 0.7 + 0.4 * np.cos(time / 100)]), 10)
    assert error_percent(Discerner(PoleCart()).observe_many(run.y, run.u), run.truth) < 3


@pytest.mark.slow
@pytest.mark.parametrize("growth", [1.02, 1.2, 2])
def test_the_intervals_hold_under_wear(growth):
    held, gain = [], np.geomspace(1, growth, 8000)
    for seed in range(4):
        plant, u = lag(), steps(8000, -1, 1, seed=seed)
        y, discerner = measure(plant, gain * u, 0.01, [2, 0.3], seed=seed), Discerner(plant)
        for end in range(50, 8001, 50):
            discerner.observe_many(y[end - 50 : end], u[end - 50 : end])
            low, high = discerner.estimates()["gain"]["interval"]
            held.append(low <= 2 * gain[end - 1] <= high)
        assert high - low < 0.03 * high
    assert np.mean(held) > 0.85


def test_a_constant_parameter_is_kept_through_a_change_of_another():
    u = steps(1000, -1, 1)
    y = measure(lag(), np.where(np.arange(1000) < 990, u, 2 * u), 0.01, [2, 0.3])
    free, held = (fed(plant, y, u).estimates()["tau"] for plant in (lag(), lag(constant=["tau"])))
    assert held["value"] == pytest.approx(0.3, rel=0.01) and held["deviation"] < 0.1 * free["deviation"]


def test_a_battery_is_discerned_through_its_output_equation():
    discerner = fed(cell(), *discharge())
    assert discerner.parameters == pytest.approx(CELL, rel=0.03) and not untold(discerner)


def test_a_sensor_may_be_slower_than_the_others():
    plant, u = Cart(measured=["theta", "x"]), steps(1500, -3, 3, 3)
    y = measure(plant, u, 0.002)
    y[np.arange(1500) % 7 != 2, 1] = np.nan
    assert fed(plant, y, u).parameters == pytest.approx(plant.nominal, rel=0.01)


def test_an_inductance_that_shows_only_after_each_step_can_be_told():
    def motor(z, u, p):
        return (u[0] - p[0] * z[0] - 0.05 * z[1]) / p[1], 500 * z[0] - z[1]

    states, ranges = {"amps": (-6, 6), "speed": (-250, 250)}, {"ohms": (0.5, 10), "henries": (5e-4, 2e-2)}
    plant, u = Plant(motor, 0.02, states, {"volts": (-12, 12)}, ranges), steps(400, -12, 12, 10)
    discerner = fed(plant, measure(plant, u, 0.01, [2, 0.003]), u)
    assert discerner.parameters["henries"] == pytest.approx(0.003, rel=0.02) and not untold(discerner)


def test_a_knock_is_not_taken_for_a_new_pole():
    rng = np.random.default_rng(0)

    def knocked(mass, length):
        step = balancing.own_simulator(mass, length)
        return lambda state, force: step(state, force + (rng.random() < 0.01) * rng.normal(0, 2))

    run = balance([(0.8, 0.6)], 3000, simulator=knocked)
    history = Discerner(PoleCart()).observe_many(run.y, run.u)
    assert np.mean(np.abs(history[500:] / (0.8, 0.6) - 1).max(axis=1) > 0.2) < 0.02


@pytest.mark.parametrize(
    ("plant", "u", "noise", "start"),
    [
        (Pendulum(), steps(2000, -1, 1, 5), 0.002, None),
        (Heater(), steps(3000, 0, 100, 100), 0.1, [21, 21]),
        (Cart(measured=["theta", "x"]), steps(1500, -3, 3, 3), 0.002, None),
    ],
    ids=repr,
)
def test_states_that_are_not_measured_are_estimated_too(plant, u, noise, start):
    discerner = fed(plant, measure(plant, u, noise, start=start), u)
    assert discerner.parameters == pytest.approx(plant.nominal, rel=0.03) and not untold(discerner)
    last = plant.simulate(start or np.zeros(len(plant.states)), u)[-1]
    assert discerner.state == pytest.approx(last, abs=10 * noise)


def test_an_angle_may_wrap():
    plant, u, truth = Pendulum(), steps(1000, -1, 1, 10), [10, 0.3, 60]
    turning = measure(plant, u, 0.002, truth)
    assert np.ptp(turning) > 20
    assert Discerner(plant).observe_many(np.angle(np.exp(1j * turning)), u)[-1] == pytest.approx(truth, rel=0.01)


def test_a_stiff_plant_is_discerned():
    def motor(z, u, p):
        current, speed = z
        return (u[0] - 2 * current - 0.02 * speed) / 0.004, p[0] * current - p[1] * speed

    states = {"current": (-6, 6), "speed": (-600, 600)}
    plant = Plant(
        motor, 0.02, states, {"volts": (-12, 12)}, {"torque": (50, 2000), "drag": (0.1, 5)}, measured=["speed"]
    )
    u = steps(150, -12, 12, 10)
    assert plant.stiff
    assert Discerner(plant).observe_many(measure(plant, u, 0.5, [400, 1]), u)[-1] == pytest.approx([400, 1], rel=0.05)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: np.round(y / 30) * 30,
        lambda y: np.where(np.arange(len(y))[:, None] % 97 == 0, 65535, y),
        lambda y: np.where(np.arange(len(y))[:, None] % 41 == 0, 0, y),
        lambda y: np.vstack([y[:2], y[:-2]]),
    ],
    ids=["coarse counts", "overflows", "dropouts", "a delay that the plant lacks"],
)
def test_a_poor_sensor_still_gives_the_motor(spoil):
    found = fed(MOTOR, spoil(measure(MOTOR, EXCITED, 2)), EXCITED)
    assert found.parameters == pytest.approx(MOTOR.nominal, rel=0.04)


def test_a_slow_quantised_thermometer_gives_the_heater():
    plant, u = Heater(), steps(3000, 0, 100, 100)
    y = np.round(measure(plant, u, 0.05, start=[21, 21]) / 0.32) * 0.32
    assert fed(plant, y, u).parameters == pytest.approx(plant.nominal, rel=0.03)


@pytest.mark.parametrize("level", [0, 150])
def test_what_was_learned_is_held_while_nothing_happens(level):
    u = np.r_[EXCITED[:500], np.full(30_000, level)]
    discerner = fed(MOTOR, measure(MOTOR, u, 3), u)
    assert discerner.parameters == pytest.approx(MOTOR.nominal, rel=0.04) and not untold(discerner)


def test_a_change_is_seen_after_a_long_steady_run():
    u = np.r_[EXCITED[:500], np.full(10_000, 150)]
    y = measure(MOTOR, u, 2)
    discerner = fed(MOTOR, y, u)
    discerner.observe_many(measure(MOTOR, u[-50:], 2, {"gain": 3}, start=[520]), u[-50:])
    assert MOTOR.simulate([0], u[-200:], discerner.parameters)[-1] == pytest.approx([390], rel=0.01)


@pytest.mark.parametrize(
    ("u", "start", "expected"),
    [
        (np.zeros(3000), 0, {"gain", "deadband", "time_constant"}),
        (np.full(3000, 150), 520, {"gain", "deadband", "time_constant"}),
        (np.tile(np.repeat([0, 255], 50), 30), 0, {"gain", "deadband"}),
        (EXCITED, 0, set()),
    ],
    ids=["off", "steady", "on and off", "many levels"],
)
def test_it_says_which_parameters_the_data_cannot_tell(u, start, expected):
    estimates = (discerner := fed(MOTOR, measure(MOTOR, u, 2, start=[start]), u)).estimates()
    assert untold(discerner) == expected
    assert all(
        estimates[name]["interval"][0] < MOTOR.nominal[name] < estimates[name]["interval"][1] for name in expected
    )


@pytest.mark.parametrize("join", [np.add, np.multiply])
def test_parameters_that_only_act_together_cannot_be_told(join):
    ranges = {"a": (0.5, 10), "b": (0.5, 10), "c": (1, 9)}
    plant, u = lag(lambda z, u, p: [join(p[0], p[1]) * u[0] - p[2] * z[0]], parameters=ranges), steps(500, -1, 1)
    assert untold(fed(plant, measure(plant, u, 0.01, [2, 5, 3]), u)) == {"a", "b"}


def test_a_range_that_is_too_narrow_is_pointed_out():
    narrow = Motor(parameters=MOTOR.parameters | {"time_constant": (0.02, 0.18)}, nominal={})
    estimates = fed(narrow, measure(MOTOR, EXCITED, 2), EXCITED).estimates()
    assert estimates["time_constant"]["at_limit"] and not estimates["gain"]["at_limit"]
