"""What holds for every estimator of parameters."""

import copy
import json
import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.balancing import balance
from helpers.own_plants import CELL, cell, lag, measure, polecart_in_python, python_polecart, steps
from hypothesis import given
from hypothesis import strategies as st

import rtsid
from rtsid import CDN, Discerner, InputError, RigError
from rtsid.adapters.simulated import SimulatedRig
from rtsid.discern import GradientDescent, for_plant
from rtsid.discern.cdn import SHIPPED_PUBLISHED
from rtsid.plants import PoleCart
from rtsid.runtime.clock import SimulatedClock

pytestmark = pytest.mark.usefixtures("plain_python")
every_estimator = pytest.mark.parametrize("make", [CDN, CDN.published, Discerner, GradientDescent, for_plant])
POLE = (0.9, 0.6)
RUN = balance([POLE], 400, noise=0, dither=5)


@every_estimator
def test_it_finds_a_well_excited_pole(make):
    estimator = make(PoleCart())
    history = estimator.observe_many(RUN.y, RUN.u)
    assert list(estimator.parameters) == ["mass", "length"]
    assert list(estimator.parameters.values()) == list(history[-1])
    assert np.median(history[-100:], axis=0) == pytest.approx(POLE, rel=0.15)


@every_estimator
def test_a_bad_sample_is_refused_and_changes_nothing(make):
    spared, tried = make(PoleCart()), make(PoleCart())
    for y, u in zip(RUN.y[:20], RUN.u[:20], strict=True):
        for bad in (([0, 0, math.inf, 0], u), (y, [math.inf]), (y[:3], u), (y, []), ("fast", u)):
            with pytest.raises(InputError):
                tried.observe(*bad)
        spared.observe(y, u)
        tried.observe(y.tolist(), u[0])
    assert tried.parameters == spared.parameters


@every_estimator
def test_nothing_is_learned_across_a_gap(make):
    estimator = make(PoleCart())
    before = estimator.observe_many(RUN.y[:50], RUN.u[:50])[-1]
    estimator.gap()
    estimator.observe([1, 1, 0.5, -1], [0])
    assert list(estimator.parameters.values()) == list(before)


@every_estimator
def test_a_missing_reading_is_passed_over(make):
    y = RUN.y.copy()
    y[::40, 3] = y[7] = math.nan
    assert np.median(make(PoleCart()).observe_many(y, RUN.u)[-100:], axis=0) == pytest.approx(POLE, rel=0.15)


@pytest.mark.parametrize("make", [CDN, CDN.published, Discerner, for_plant])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda estimator: pickle.loads(pickle.dumps(estimator))])
def test_a_copy_goes_on_as_the_original_does(make, duplicate):
    run, original = balance([POLE, (0.3, 1.2), POLE], 60), make(PoleCart(delay=1))
    original.observe_many(run.y[:65], run.u[1:66])
    twin = duplicate(original)
    later = [each.observe_many(run.y[65:-1], run.u[66:]) for each in (original, twin)]
    assert np.array_equal(*later) and twin.estimates() == original.estimates()


@every_estimator
def test_a_delay_is_the_same_as_shifting_the_inputs(make):
    y, u = RUN.y[:100], RUN.u[:103]
    late = make(PoleCart(delay=3)).observe_many(np.vstack([y[:3], y]), u)
    assert late[3:] == pytest.approx(make(PoleCart()).observe_many(y, u[:-3]))


@pytest.mark.slow
@every_estimator
@given(st.lists(st.lists(st.floats(-1e50, 1e50), min_size=5, max_size=5), min_size=2, max_size=12))
def test_any_numbers_leave_estimates_in_range_and_able_to_recover(make, rows):
    estimator, table = make(PoleCart()), np.array(rows)
    history = estimator.observe_many(table[:, :4], table[:, 4:])
    assert np.all((history >= 0.02) & (history <= 1.5))
    json.dumps(getattr(estimator, "estimates", dict)(), allow_nan=False)
    estimator.gap()
    assert np.median(estimator.observe_many(RUN.y, RUN.u)[-100:], axis=0) == pytest.approx(POLE, rel=0.2)


@every_estimator
def test_a_plant_without_parameters_is_refused(make):
    with pytest.raises(InputError, match="parameters"):
        make(lag(lambda z, u, p: [u[0] - z[0]], parameters={}))


def test_for_plant_steers_by_the_discerner_and_reports_the_network_too():
    run = balance([POLE], 300)
    both, cdn = for_plant(PoleCart()), CDN(PoleCart())
    assert all(estimate["cdn"] is None for estimate in both.estimates().values())
    for estimator in (both, cdn):
        estimator.observe_many(run.y, run.u)
    assert both.parameters == both.discerner.parameters == pytest.approx({"mass": 0.9, "length": 0.6}, rel=0.02)
    assert {name: estimate["cdn"] for name, estimate in both.estimates().items()} == cdn.parameters


def test_a_network_that_is_off_is_not_shown():
    run, both = balance([POLE], 600, noise=0.01), for_plant(PoleCart(), SHIPPED_PUBLISHED)
    shown = []
    for y, u in zip(run.y, run.u, strict=True):
        both.observe(y, u)
        shown.append((both.cdn.parameters["length"], both.estimates()["length"]["cdn"] or 0.6))
    raw, offered = np.abs(np.array(shown[200:]) / 0.6 - 1).T
    assert np.median(raw) > 0.2 > offered.max()


def test_the_network_stands_in_for_equations_that_are_too_slow(monkeypatch):
    now = [0.0]

    def slow(z, u, p):
        now[0] += 0.001
        return polecart_in_python(z, u, p)

    monkeypatch.setattr("rtsid.discern.discernment.time", SimpleNamespace(perf_counter=lambda: now[0]))
    like = PoleCart()
    plant = rtsid.Plant(slow, like.dt, like.states, like.inputs, like.parameters)
    alone = for_plant(plant)
    assert alone.discerner is None and for_plant(plant, live=False).discerner and for_plant(python_polecart()).discerner
    began = now[0]
    assert alone.observe_many(RUN.y, RUN.u)[-1] == pytest.approx(POLE, rel=0.05) and now[0] == began


@pytest.mark.slow
def test_a_run_knows_that_its_sensors_are_read_before_its_commands():
    rig = SimulatedRig(cell(), CELL, noise=0.001, state=[0.8, 0])
    amps = iter(steps(3000, -4, 5, 10))
    result = rtsid.run(rig, lambda sample: next(amps), arm=True, seconds=1500, plant=cell(), clock=SimulatedClock())
    assert result.model.parameters == pytest.approx(CELL, rel=0.05)


@pytest.mark.parametrize(
    ("failure", "message"),
    [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: [math.nan], "NaN"), (lambda: [1, 2], "2 values"), (exit, "Exit")],
)
def test_a_derivative_that_fails_in_a_run_stops_it_safe(failure, message):
    class Watched(SimulatedRig):
        stopped = False

        def safe_stop(self):
            self.stopped = True
            super().safe_stop()

    rig = Watched(lag())
    plant = lag(lambda z, u, p: failure() if rig.samples > 20 else [(p[0] * u[0] - z[0]) / p[1]])
    result = rtsid.run(rig, lambda sample: 0.5, arm=True, seconds=2, plant=plant, clock=SimulatedClock())
    assert rig.stopped and result.ticks < 25
    assert message in result.fault and "derivative" in result.fault


def test_an_estimator_outlives_a_failure_of_its_derivative():
    broken = []
    plant = lag(lambda z, u, p: [broken[1]] if broken else [(p[0] * u[0] - z[0]) / p[1]])
    u = steps(300, -1, 1)
    y, discerner = measure(plant, u, 0.01, [2, 0.3]), Discerner(plant)
    discerner.observe_many(y[:5], u[:5])
    broken.append(True)
    with pytest.raises(RigError, match="IndexError"):
        discerner.observe(y[5], u[5])
    broken.clear()
    assert discerner.observe_many(y[6:], u[6:])[-1] == pytest.approx([2, 0.3], rel=0.02)
