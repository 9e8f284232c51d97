"""What holds for every estimator of parameters."""

import json
import math

import numpy as np
import pytest
from balancing import balance
from hypothesis import given
from hypothesis import strategies as st
from own_plants import lag, measure, steps

import rtsid
from rtsid import CDN, Discerner, InputError, RigError
from rtsid.adapters.simulated import SimulatedRig
from rtsid.discern import GradientDescent, for_plant
from rtsid.plants import Pendulum, PoleCart
from rtsid.runtime.clock import SimulatedClock

pytestmark = pytest.mark.usefixtures("plain_python")
every_estimator = pytest.mark.parametrize("make", [CDN, Discerner, GradientDescent, for_plant])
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
        for bad in (([0, 0, math.nan, 0], u), (y, [math.inf]), (y[:3], u), (y, []), ("fast", u)):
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
def test_a_delay_is_the_same_as_shifting_the_inputs(make):
    u = np.r_[0, 0, 0, steps(200, -1, 1, hold=4)]
    late = Pendulum(delay=3)
    y = measure(late, u, 0.001)
    assert make(late).observe_many(y, u)[3:] == pytest.approx(make(Pendulum()).observe_many(y[3:], u[:-3]))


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
    both, discerner, cdn = for_plant(PoleCart()), Discerner(PoleCart()), CDN(PoleCart())
    for estimator in (both, discerner, cdn):
        estimator.observe_many(run.y, run.u)
    assert both.parameters == discerner.parameters == pytest.approx({"mass": 0.9, "length": 0.6}, rel=0.02)
    assert {name: estimate["cdn"] for name, estimate in both.estimates().items()} == cdn.parameters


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
