"""The planner and its filter, beside independent solvers."""

import dataclasses
import tracemalloc

import control
import numpy as np
import pytest
from helpers.random_rigs import sampled
from scipy import optimize, signal

import rtsid
from rtsid import Rig
from rtsid._planner import AugmentedModel, Objective, Observer, Planner
from rtsid.control.linear import ClosedLoop, transfer_at
from rtsid.control.mpc.barrier import measured_responses
from rtsid.control.mpc.design import Task
from rtsid.control.mpc.design_model import DesignModel
from rtsid.control.mpc.designer import design
from rtsid.lti import Linear
from rtsid.model.member import Scaling
from rtsid.model.narx import NarxModel, NarxShape
from rtsid.tuning.linearize import resampled

HORIZON = 12


def curved_member(seed, outputs, inputs):
    """Stable, with two lags, unequal delays, units and a product."""
    rng = np.random.default_rng(seed)
    shape = NarxShape(2, 2, tuple(range(1, inputs + 1)), hidden=2, products=((1, 1 + 2 * outputs),))
    member = NarxModel.blank(shape, Scaling.identity(outputs, inputs, ()))
    member.weights[:] = 0.04 * rng.standard_normal(len(member.weights))
    member.parts.linear[:, member.columns.levels] -= 0.2 * np.eye(outputs)
    member.parts.linear[:, member.columns.taps][:, ::2] += 0.3 * np.eye(outputs, inputs)
    member.parts.hidden[:] *= 10
    member.noise[:] = [1e-4, 1e-4, 0, 1]
    return member


def planner_of(member, low=-1.0, high=1.0, penalty=0.3):
    outputs, inputs = len(member.noise), len(member.shape.delays)
    system = AugmentedModel(
        member.compile(), list(range(inputs)), np.zeros(inputs), np.ones(inputs), member.noise[:, 0]
    )
    nothing = np.zeros(system.order - system.n_dynamic)
    observer = Observer(system, nothing, nothing, nothing, np.zeros(system.order), np.full(outputs, np.inf))
    objective = Objective(HORIZON, np.ones(outputs), np.ones(outputs), ())
    np.asarray(objective.tolerances)[:] = 1e9  # so that no error is taken for a step
    usual = 0 * system.slopes_by_taps(np.zeros(system.order), np.zeros(inputs))
    planner = Planner(observer, objective, usual, np.full(inputs, penalty))
    np.asarray(planner.optimizer.low)[:], np.asarray(planner.optimizer.high)[:] = low, high
    observer.observe([0.0] * outputs, [0.0] * inputs)
    return planner


@pytest.mark.parametrize("high", [5, 0.35], ids=["free", "at a limit"])
@pytest.mark.parametrize(("seed", "outputs", "inputs"), [(0, 1, 1), (1, 2, 2), (2, 1, 2), (3, 3, 3)])
def test_the_plan_is_scipys_optimum(seed, outputs, inputs, high):
    member = curved_member(seed, outputs, inputs)
    planner, system = planner_of(member, -high, high), member.state_space
    goals = np.asarray(planner.objective.setpoints)
    goals[:] = np.outer(np.linspace(0.3, 0.9, HORIZON), (-1) ** np.arange(outputs))

    def cost(flat):
        u = flat.reshape(HORIZON, inputs)
        y = system.simulate(np.zeros(system.n_states), np.vstack([u, u[-1:]]))[1:]
        return np.sum((y - goals) ** 2) + 0.3 * np.sum(np.diff(u, axis=0, prepend=0) ** 2), y

    bounds = [(-high, high)] * (HORIZON * inputs)
    best = optimize.minimize(lambda u: cost(u)[0], np.zeros(len(bounds)), bounds=bounds, tol=1e-13).x
    for _ in range(20):
        first = planner.plan()
    assert first == pytest.approx(best[:inputs], abs=0.01)
    assert planner.outputs == pytest.approx(cost(best)[1], abs=0.01)
    assert (abs(best).max() == high) == (high < 1)


def test_a_plan_keeps_to_a_slew_limit_and_a_soft_limit():
    planner = planner_of(curved_member(0, 1, 1), -5, 5, penalty=0.01)
    np.asarray(planner.objective.setpoints)[:] = 2
    planner.objective.tracking[0], planner.objective.soft_limits[1, 0], planner.objective.margins[0] = 0.9, 0.8, 0.1
    planner.optimizer.slews[0] = 0.3
    for _ in range(20):
        first = planner.plan()
    assert first == [0.3]
    assert 0.79 < planner.outputs.max() < 0.82


def test_a_late_plan_follows_its_last_law_and_the_next_catches_up():
    planner = planner_of(curved_member(0, 1, 1), -5, 5)
    np.asarray(planner.objective.setpoints)[:] = 0.5
    for _ in range(20):
        settled = planner.plan()
    np.asarray(planner.objective.setpoints)[:] = 1
    assert planner.plan(hurried=True) == pytest.approx(settled)
    assert planner.plan()[0] > 1.5 * settled[0]


@pytest.mark.parametrize("drift", [0, 1e-4], ids=["the controller's", "its own too"])
def test_the_slopes_of_a_model_with_a_context_are_its_finite_differences(drift):
    member, rng = curved_member(1, 2, 2), np.random.default_rng(0)
    member = dataclasses.replace(member, shape=dataclasses.replace(member.shape, drift=drift, rests=(0.3, -0.1)))
    system = AugmentedModel(member.compile(), [1], [0.2], [3.0], member.noise[:, 0])
    point = 0.3 * rng.standard_normal(system.n_states + 2)

    def step(at):
        return system.step(at[:-2], at[-2:])

    A, B, *_ = system.jacobians(point[:-2], point[-2:])
    assert np.hstack([A, B]) == pytest.approx(optimize.approx_fprime(point, step, 1e-7), abs=1e-5)


@pytest.mark.realtime  # or a thread of xdist may allocate meanwhile
def test_observing_and_planning_allocate_only_the_list_of_commands():
    planner = planner_of(curved_member(1, 2, 2))
    np.asarray(planner.objective.setpoints)[:] = 9
    y, u = [0.1, 0.2], [0.0, 0.0]
    tracemalloc.start()
    for _ in range(200):
        planner.observer.observe(y, u)
        planner.plan()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300


def lagging(delay):
    """Two lags, as a NARX model, and the task of holding it."""
    ((_, b1, b2),), (_, a1, a2), _ = signal.cont2discrete(([2], [0.02, 0.3, 1]), 0.02)
    member = NarxModel.blank(NarxShape(2, 2, (delay,)), Scaling.identity(1, 1, ()))
    member.weights[:], member.noise[:] = [0, -1 - a1 - a2, a2, b1, b2], [1e-6, 1e-8, 0, 1]
    task = Task(Rig(["y"], ["u=-1:1"]), (0,))
    model = DesignModel.learned(member, 0.02, np.array([[-1.0, -1], [1, 1]]), np.ones(1))
    return member, task, design(task, model.at_setpoints(task, np.zeros(1), np.zeros(1), [0.0]), 1.0)


def ripple_left(member, task, found, gain=1.0, later=0):
    """Of a small upset, after the kernels have long had the rig to themselves."""
    estimation = dataclasses.replace(found.estimation, alarm_drifts=0 * found.estimation.alarm_drifts)
    estimation = dataclasses.replace(estimation, drifts=estimation.drifts * [1, 1, 0])
    planner, system = dataclasses.replace(found, estimation=estimation).planner(task), member.state_space
    planner.objective.tolerances[0], planner.optimizer.low[0], planner.optimizer.high[0] = 1e9, -1, 1
    x, sent, seen = np.zeros(system.n_states), [0.0] * (later + 1), []
    for k in range(1500):
        seen.append(system.output(x, [0.0])[0])
        planner.observer.observe(seen[-1:], sent[-1:])
        sent += planner.plan()
        x = system.step(x, [gain * sent[-1 - later] + 1e-3 * (k > 300)])
    return np.ptp(seen[-100:])


@pytest.mark.parametrize("delay", [0, 2, 8])
def test_the_gain_margin_is_where_the_kernels_start_to_oscillate(delay):
    member, task, found = lagging(delay)
    assert found.margins.gain > 1.65
    assert ripple_left(member, task, found, 0.9 * found.margins.gain) < 1e-5
    assert ripple_left(member, task, found, 1.1 * found.margins.gain) > 1e-3


@pytest.mark.parametrize("delay", [0, 2, 8])
def test_a_design_bears_one_more_sample_of_delay(delay):
    assert ripple_left(*lagging(delay), later=1) < 1e-5


def test_the_margins_are_python_controls(monkeypatch):
    loops, margins = [], ClosedLoop.margins
    monkeypatch.setattr(ClosedLoop, "margins", lambda loop: loops.append(loop) or margins(loop))
    found, frequencies = lagging(2)[-1].margins, np.geomspace(1e-4, np.pi, 3000)
    A, B, C, D, _ = loops[-1].controller
    loop = -control.ss(A, B[:, :1], C, D[:, :1], dt=1) * control.ss(*loops[-1].problem.plant[:4], dt=1)
    response = loop(np.exp(1j * frequencies))
    gains, phases, *_ = control.stability_margins(control.frd(response, frequencies, smooth=True), returnall=True)
    assert found.gain == pytest.approx(gains[gains > 1].min(), rel=0.03)
    assert found.phase_deg == pytest.approx(abs(phases).min(), abs=1)
    assert found.peak_sensitivity == pytest.approx(1 / abs(1 + response).min(), rel=0.01)


def test_a_plant_that_its_input_does_not_move_gets_a_reason():
    plant = rtsid.Plant(
        lambda z, u, p: [-p[0] * z[0]], dt=0.02, states={"y": (-1, 1)}, inputs={"u": (-1, 1)}, parameters={"a": (1, 2)}
    )
    with pytest.raises(rtsid.InputError, match="the inputs do not move the output"):
        rtsid.MPC(plant, {"y": 0.5}).start(Rig(["y"], ["u=-1:1"]), print)


@pytest.mark.parametrize("denominator", [[0.3, 1], [0.2, 1, 0], [0.04, 0.08, 1]], ids=["lag", "integrator", "ringing"])
@pytest.mark.parametrize("dt", [0.005, 0.03, 0.1])
def test_resampling_equals_sampling_the_continuous_plant(denominator, dt):
    points = np.exp(1j * dt * np.array([0.1, 1, 5]))
    fine, wanted = (Linear(*sampled(2, denominator, each), np.zeros((1, 1)), each) for each in (0.02, dt))
    assert transfer_at(resampled(fine, dt / 0.02), points) == pytest.approx(transfer_at(wanted, points), rel=0.02)


def test_a_barriers_responses_are_those_of_a_linear_rig():
    random = np.random.default_rng(0)
    u = random.normal(size=(60, 2)).repeat(7, axis=0)
    current = signal.lfilter([0, 0, 2, -2], [1, -0.5], u[:, 0]) + 0.3 * u[:, 1]
    y = np.column_stack([current, np.full(len(u), 5.0)])
    y[100] = np.nan
    responses = measured_responses(y, u, [0], jump_steps=4, steps=40)
    assert responses[:7, 0, 0] == pytest.approx([0, 0, 0, 2, 1, 0.5, 0.25], abs=1e-3)
    assert responses[1:, 0, 1] == pytest.approx(0.3, abs=1e-3)
    assert not responses[:, 1].any()
