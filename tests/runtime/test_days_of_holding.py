"""What days under a controller do to a model. benchmarks/long_runs.py has the whole week."""

import numpy as np
import pytest
from helpers.tank import Tank, error, steps
from scipy import signal

import rtsid
from rtsid.identify.relevance import responses
from rtsid.identify.samples import Samples


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3, 9, 17])
def test_no_frozen_reading_is_learned_though_the_controller_adapts_to_it_for_a_while(seed):
    before, goals = Tank(0).run(steps(0), 1000).model, np.random.default_rng(seed).uniform(45, 130, 30).round()
    tank = Tank(seed)
    tank.script = lambda tank: "stuck" if tank.samples > 600 else None
    result = tank.run(rtsid.Track({"level": lambda time_s: goals[int(time_s) // 100]}, before), 1500)
    assert result.fault and 450 < result.model.samples - before.samples <= 600


def lagging(u, lag):
    y = signal.lfilter([0, 1 / lag], [1, 1 / lag - 1], u) + np.random.default_rng(0).normal(0, 0.005, len(u))
    return Samples.from_table(np.column_stack([y, u, np.arange(len(u)), 0 * u]), 1, ())


@pytest.mark.parametrize("lag", [5, 50, 500])
def test_holds_are_cut_short_but_not_before_the_rig_has_settled(lag):
    hold = 60 * lag
    samples = lagging(np.resize([0.0, 1.0], max(12_000 // hold, 3)).repeat(hold), lag)
    kept = responses(samples).numbers
    assert len(kept) < 0.4 * len(samples)
    assert set(range(hold - 20, hold + 4 * lag)) <= set(kept.tolist())


def test_samples_that_keep_moving_stay_whole():
    samples = lagging(np.random.default_rng(1).uniform(0, 1, 500).repeat(20), 5)
    assert responses(samples) is samples


@pytest.mark.slow
def test_half_a_day_of_seldom_moves_gives_a_better_model_than_its_first_hour():
    tank, rng = Tank(0), np.random.default_rng(0)
    u = rng.uniform(15, 75, 150).repeat(300)
    y = np.array([0, *map(tank.advance, u[:-1])]) + rng.normal(0, 0.5, len(u))
    errors, identifier = [], rtsid.Identifier(["level"], ["pump"], 1)
    for rows in (slice(3600), slice(3600, None)):
        identifier.observe_many(y[rows], u[rows])
        errors.append(error(identifier.model(), Tank(0)))
    assert errors[1] < 0.7 * errors[0], errors
