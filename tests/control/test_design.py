import control
import numpy as np
import pytest
from random_rigs import Bench, motor, random_rig, sampled, servo
from rig_trials import on_true_plant, true_law, true_problem

from rtsid import Signal
from rtsid.control.design import design
from rtsid.control.law import Law
from rtsid.control.linear import Bounds, Loop, Problem, System
from rtsid.control.pid import Pid, Shapes
from rtsid.plants import PoleCart

NO_DEADBAND = [(0.0, 0.0)]


def system(A, B, C):
    return System(A, B, C, np.zeros((len(C), B.shape[1])))


@pytest.mark.parametrize("seed", range(12))
def test_a_design_on_the_true_plant_holds_it(seed):
    assert on_true_plant(random_rig(seed)).reached


@pytest.mark.parametrize(("seed", "kinds"), [(0, "PI PID"), (4, "PI PID"), (9, "LQR"), (5, "LQR")])
def test_simple_loops_get_a_pid_and_others_an_lqr(seed, kinds):
    problem = true_problem(random_rig(seed))
    assert design(problem, NO_DEADBAND * len(problem.spans)).kind in kinds.split()


@pytest.mark.parametrize("seed", [0, 1, 3, 4, 6, 9])
def test_the_margins_are_python_controls_and_are_safe(seed):
    problem = true_problem(random_rig(seed))
    found = design(problem, NO_DEADBAND)
    A, B, C, D = Loop(problem, found.regulator).controller
    loop = -control.ss(A, B[:, :1], C, D[:, :1], dt=1) * control.ss(*problem.plant, dt=1)
    response = loop(np.exp(1j * np.geomspace(1e-4, np.pi, 3000)))
    data = control.frd(response, np.geomspace(1e-4, np.pi, 3000), smooth=True)
    gains, phases, *_ = control.stability_margins(data, returnall=True)
    assert found.margins.gain == pytest.approx(min([*gains[gains > 1], 1 / abs(response[-1])]), rel=0.03)
    assert found.margins.phase_deg == pytest.approx(abs(phases).min(), abs=1)
    assert found.margins.peak_sensitivity == pytest.approx(1 / abs(1 + response).min(), rel=0.01)
    assert found.margins.gain > 2.3
    assert found.margins.phase_deg > 34


def test_the_gain_margin_is_where_the_simulated_loop_starts_to_oscillate():
    truth = motor(noise=0.0)
    margin = design(true_problem(truth), NO_DEADBAND).margins.gain
    for share, quiet in ((0.9, True), (1.1, False)):
        bench, law = Bench(truth), true_law(truth)
        bench.gain = share * margin
        for _ in range(1500):
            bench.write(law.step(bench.read()[0].y, [300.0]))
        assert (np.ptp(bench.outputs[-100:]) < 0.1) == quiet


@pytest.mark.parametrize("truth", [motor(), servo(), random_rig(5)], ids=["speed", "position", "coupled"])
def test_a_long_time_at_the_limit_does_not_wind_it_up(truth):
    bench, law = Bench(truth), true_law(truth)
    for k in range(3000):
        bench.gain = float(k > 2000)
        bench.write(law.step(bench.read()[0].y, truth.setpoint.tolist()))
    shares = (np.array(bench.outputs[2000:]) - truth.setpoint) / truth.size * np.sign(truth.setpoint - truth.offset)
    assert shares.max() < 0.25
    assert abs(shares[-100:].mean(axis=0)).max() < 0.01


def test_it_goes_on_from_the_last_command_without_a_bump():
    law = true_law(motor())
    law.follow([250.0], [300.0], [40.0])
    gentle = law.step([250.0], [300.0])[0]
    law = true_law(motor())
    law.start([250.0], [250.0], [150.0])
    law.follow([250.0], [300.0], [40.0])
    assert abs(gentle - 40) < 60
    assert abs(law.step([250.0], [300.0])[0] - 40) < 0.5 * (150 + 50 - 40)


def test_an_unstable_pole_cart_is_balanced_and_brought_to_its_place():
    plant = PoleCart()
    linear = system(*plant.linearize(np.zeros(4), [0.0]), np.eye(4))
    found = design(Problem(linear, [0], np.array([40.0]), np.full(4, 1e-3), plant.dt), NO_DEADBAND)
    assert (found.kind, found.unstable_rig) == ("LQR", True)
    law, state = Law(found, [Signal("force", -20, 20)]), np.array([0, 0, 0.03, 0])
    law.start(state.tolist(), [0.0], [0.0])
    for _ in range(1500):
        state = plant.advance(state, [law.step(state.tolist(), [0.3])[0] + 0.5], None)
    assert state == pytest.approx([0.3, 0, 0, 0], abs=0.01)


def test_a_plant_that_cannot_be_controlled_gets_a_reason():
    A, B, C = sampled(1, [0.3, 1], 0.02)
    assert "do not move" in design(Problem(system(A, 0 * B, C), [0], np.ones(1), np.ones(1), 0.02), NO_DEADBAND)
    twins = system(A, B @ np.ones((1, 2)), np.ones((2, 1)) @ C)
    assert "safe margins" in design(Problem(twins, [0, 1], np.ones(2), np.full(2, 1e-3), 0.02), NO_DEADBAND * 2)


def test_step_responses_from_the_frequency_response_equal_simulated_ones():
    problem = true_problem(random_rig(1))
    shapes = Shapes(problem, Bounds(), [0.1])
    steps = shapes.steps(shapes.gains)
    for index in np.flatnonzero(shapes.gains)[40:200:40]:
        times, exact = Pid(*shapes.pids[index].times(shapes.gains[index])).close(problem).closed.steps(1000)
        assert np.interp(steps.times[:70], times, exact[:, 0, 0]) == pytest.approx(
            steps.following(1)[index, :70], abs=0.02
        )


@pytest.mark.parametrize("denominator", [[0.3, 1], [0.2, 1, 0], [0.04, 0.08, 1]], ids=["lag", "integrator", "ringing"])
@pytest.mark.parametrize("dt", [0.005, 0.03, 0.1])
def test_resampling_equals_sampling_the_continuous_plant(denominator, dt):
    points = np.exp(1j * dt * np.array([0.1, 1, 5]))
    found = system(*sampled(2, denominator, 0.02)).resampled(dt / 0.02).at(points)
    assert found == pytest.approx(system(*sampled(2, denominator, dt)).at(points), rel=0.02)
