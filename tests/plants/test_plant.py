import math

import numpy as np
import pytest
from helpers.balancing import gymnasium_simulator, textbook_step
from helpers.own_plants import CELL, cell, discharge, lag, python_polecart, steps
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from rtsid import InputError, Plant, RigError
from rtsid.plants import BUILT_IN, Cart, Heater, Motor, Pendulum, PoleCart, find


@pytest.mark.parametrize("make", [PoleCart, python_polecart])
def test_the_polecart_follows_lagranges_equations(make):
    plant = make()
    for z, u, p in zip(*plant.draw(np.random.default_rng(1), 50), strict=True):
        assert plant.advance(z, u, p) == pytest.approx(textbook_step(z, u[0], *p), abs=1e-12)


def test_the_polecart_has_gymnasiums_derivative():
    z = np.array([0.1, -0.4, 0.5, 0.8])
    euler = gymnasium_simulator(0.3, 0.7)(z, 4.0)
    assert PoleCart().derivative(z, [4], {"mass": 0.3, "length": 0.7}) == pytest.approx((euler - z) / 0.02)


def test_the_free_cart_keeps_its_energy_and_momentum():
    cart_mass, mass, length = 1.5, 0.6, 0.8
    _, v, theta, omega = Cart().simulate([0, 0.3, 2, 0], np.zeros(100), [cart_mass, mass, length]).T
    across, up = v - length * omega * np.cos(theta), length * omega * np.sin(theta)
    energy = cart_mass * v**2 / 2 + mass * (across**2 + up**2) / 2 - mass * 9.81 * length * np.cos(theta)
    assert np.ptp(energy) < 0.01 and np.ptp(cart_mass * v + mass * across) < 0.01 < np.ptp(v)


def test_the_motor_rises_with_its_time_constant_beyond_its_deadband():
    assert Motor().simulate([0], np.full(11, 120))[-1] == pytest.approx(400 * (1 - math.exp(-1)))
    assert not Motor().simulate([0], np.full(11, 20)).any()


def test_the_pendulum_swings_at_its_natural_frequency():
    theta = Pendulum().simulate([0.01, 0], np.zeros(51), {"g_over_l": math.tau**2, "friction": 0.2})[:, 0]
    assert theta[-1] == pytest.approx(0.01 * math.exp(-0.1), rel=1e-3)


def test_the_heater_linearises_to_its_matrix_exponential():
    exact = expm(np.array([[-1 / 150, 0, 0.6 / 150], [1 / 15, -1 / 15, 0], [0, 0, 0]]))
    assert np.hstack(Heater().linearize([30, 25], [40])) == pytest.approx(exact[:2], abs=1e-7)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_step_agrees_with_an_adaptive_solver(name):
    plant = find(name)
    z, u, _ = (part[0] for part in plant.draw(np.random.default_rng(2), 1))
    exact = solve_ivp(lambda t, state: plant.derivative(state, u), (0, plant.dt), z, rtol=1e-10, atol=1e-10).y[:, -1]
    assert plant.advance(z, u) == pytest.approx(exact, rel=1e-3, abs=1e-3)


def test_stiff_equations_take_one_exact_step():
    def motor(z, u, p):
        return (u[0] - 2 * z[0] - 0.05 * z[1]) / p[0], 500 * z[0] - z[1]

    plant = Plant(motor, 0.02, {"amps": (-6, 6), "speed": (-250, 250)}, {"volts": (-12, 12)}, {"henries": (1e-6, 1e-2)})
    assert (plant.stiff, plant.substeps) == (True, 1) and not lag().stiff
    for henries in (1e-6, 1e-4, 1e-2):
        exact = expm(0.02 * np.array([[-2 / henries, -0.05 / henries, 1 / henries], [500, -1, 0], [0, 0, 0]]))[:2]
        assert plant.advance([1, 50], [9], [henries]) == pytest.approx(exact @ [1, 50, 9], rel=1e-6)
        assert np.hstack(plant.linearize([1, 50], [9], [henries])) == pytest.approx(exact, rel=0.01, abs=1e-3)


def test_stiff_and_curved_equations_agree_with_an_implicit_solver():
    def fan(z, u, p):
        return (u[0] - 2 * z[0] - 0.05 * z[1]) / 1e-4, p[0] * z[0] - 0.02 * z[1] * abs(z[1])

    plant = Plant(fan, 0.02, {"amps": (-6, 6), "speed": (-250, 250)}, {"volts": (-12, 12)}, {"torque": (100, 900)})
    assert plant.stiff
    for z, u, p in zip(*plant.draw(np.random.default_rng(3), 5), strict=True):
        exact = solve_ivp(lambda t, x, u=u, p=p: fan(x, u, p), (0, 0.02), z, "Radau", rtol=1e-9, atol=1e-9).y[:, -1]
        assert plant.advance(z, u, p) == pytest.approx(exact, abs=0.05)


def test_equations_that_explode_within_a_sample_are_refused():
    with pytest.raises(InputError, match="too fast"):
        lag(lambda z, u, p: [1e9 * p[0] * z[0]])


def test_an_output_equation_gives_the_readings():
    volts, amps = discharge(400)
    plant = cell()
    states = plant.simulate([0.9, 0], amps, CELL)
    assert plant.measured == ("volts",)
    assert plant.measure(states, amps, CELL)[:, 0] == pytest.approx(volts, abs=0.008)
    late = cell(commanded=["amps"], measured=["sag", "volts"]).measure(states, amps, CELL)
    assert late[1:, 1] == pytest.approx(volts[1:] + 0.03 * np.diff(amps), abs=0.008)
    assert late[:, 0] == pytest.approx(states[:, 1])


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"commanded": ["amps"]}, {"delay": 2}, {"commanded": ["amps"], "delay": 1}])
def test_the_state_space_has_the_output_equation(changes):
    plant, amps = cell(**changes), np.r_[0, 0, 0, steps(60, -2, 5, 3)]
    system, expected = plant.state_space(CELL), plant.measure(plant.simulate([0.9, 0], amps, CELL), amps, CELL)
    state = np.r_[0.9, np.zeros(system.n_states - 1)]
    for u, y in zip(amps[:, None], expected, strict=True):
        assert system.output(state, u) == pytest.approx(y)
        state = system.step(state, u)


def test_dry_friction_does_not_count_as_fast():
    assert lag(lambda z, u, p: [p[0] * u[0] - p[1] * np.sign(z[0])]).substeps == 1


def test_a_delayed_input_acts_late():
    u = np.r_[0, np.ones(9)]
    assert lag(delay=3).simulate([0], u)[3:] == pytest.approx(lag().simulate([0], u)[:-3])


@pytest.mark.parametrize(
    "derivative",
    [
        lambda z, u, p: (p[0] * u - z) / p[1],
        lambda z, u, p: (p[0] * u[0] - z[0]) / p[1],
        lambda z, u, p: (np.divide(np.subtract(p[0] * u, z, out=z), p[1]).item(),),
    ],
    ids=["array", "bare number", "spoils its arguments"],
)
def test_a_derivative_may_be_written_in_any_style(derivative):
    assert lag(derivative).advance([1], [0.5]) == pytest.approx(lag().advance([1], [0.5]))


@pytest.mark.parametrize(
    ("derivative", "message"),
    [
        (lambda z, u, p: [p[2]], r"raised IndexError.*test_plant.py, line \d+\) at x=0, u=0, gain="),
        (lambda z, u, p: [np.sqrt(z[0])], r'returned NaN for "x" at x=-'),
        (lambda z, u, p: [1 / z[0]], 'returned infinity for "x" at x=0'),
        (lambda z, u, p: [1, 2], "returned 2 values for 1 states"),
        (lambda z, u, p: None, "returned None, not a sequence"),
        (lambda z, u, p: ["fast"], "not a sequence of 1 numbers"),
        (lambda z, u, p: [u], "not a sequence of 1 numbers"),
        (lambda t, z: [0], "raised TypeError"),
        (3, "must be a function"),
    ],
)
def test_a_broken_derivative_is_named_when_the_plant_is_made(derivative, message):
    with pytest.raises(InputError, match=message):
        lag(derivative)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dt": 0}, "dt must be"),
        ({"dt": "fast"}, "dt must be"),
        ({"states": ["x"]}, "give each name its range"),
        ({"states": {}}, "at least one"),
        ({"states": {"x": (1, 1)}}, "low < high"),
        ({"inputs": {"u": 5}}, "finite range"),
        ({"inputs": {"x": (0, 1)}}, '"x" is named twice'),
        ({"measured": ["y"]}, 'has x, but no "y"'),
        ({"angles": "theta"}, 'no "theta"'),
        ({"outputs": {"y": (0, 1)}}, "go together"),
        ({"output": lambda z, u, p: z}, "go together"),
        ({"output": lambda z, u, p: [1, 2], "outputs": {"y": (0, 1)}}, "output of .* 2 values for 1 outputs"),
        ({"constant": ["gain"], "drifting": ["gain"]}, "both constant and drifting"),
        ({"delay": 0.5}, "whole number"),
        ({"nominal": {"mass": 1}}, 'no "mass"'),
        ({"nominal": {"gain": math.nan}}, "nominal"),
        ({"inputs": {f"u{i}": (0, 1) for i in range(17)}}, "at most 16"),
    ],
)
def test_a_wrong_description_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        lag(**changes)


def test_noise_just_outside_the_equations_domain_is_forgiven():
    tank = Plant(lambda z, u, p: [u[0] + 0.1 - 0.1 * math.sqrt(z[0])], 0.1, {"level": (0, 1)}, {"flow": (0, 1)})
    assert tank.derivative([-0.01], [0]) == pytest.approx([0.1])
    with pytest.raises(RigError, match=r"ValueError.*level=-0\.5"):
        tank.advance([-0.5], [0])


def test_find_takes_a_name_or_a_file(tmp_path):
    file = tmp_path / "rig.py"
    file.write_text("import rtsid\nmine = rtsid.plants.Motor(delay=2)\nnumber = 3\n")
    assert (find(f"{file}:mine").delay, find("Pole-Cart").name) == (2, "polecart")
    for reference, message in ((f"{file}:number", "not an rtsid.Plant"), ("robot", "one of polecart, cart")):
        with pytest.raises(InputError, match=message):
            find(reference)
