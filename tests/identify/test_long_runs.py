"""Models must last through runs far longer than the windows that they are fitted on."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import unbroken_rigs
from helpers.short_rigs import identify, respond, steps

from rtsid.identify.cross_validation import CrossValidation
from rtsid.identify.prediction_error import MemberFit
from rtsid.identify.samples import Samples
from rtsid.identify.selection import Candidate
from rtsid.identify.stability import StabilityTests
from rtsid.model.latent import LatentModel, LatentShape, rest_map
from rtsid.model.member import no_limits


@pytest.mark.slow
def test_a_stage_that_integrates_at_1_khz_keeps_its_place_for_20_seconds():
    benchmark = unbroken_rigs.record(unbroken_rigs.quiet_stage, 1)
    assert benchmark._replace(test=benchmark.train).error(identify(benchmark.train).model()) < 15


@pytest.mark.slow
def test_a_model_of_an_arm_under_its_controller_does_not_diverge():
    benchmark = unbroken_rigs.record(unbroken_rigs.arm, 1)
    assert benchmark.error(identify(benchmark.train).model()) < 25


@pytest.mark.slow
def test_accelerometers_which_show_nothing_at_rest_are_fitted_to_their_noise():
    benchmark = unbroken_rigs.record(unbroken_rigs.wing, 3)
    assert benchmark.error(identify(benchmark.train).model()) < 4


def test_a_model_that_runs_away_just_beyond_its_samples_ranks_far_below_one_that_does_not():
    u = steps(np.random.default_rng(0), 2000, 20)[:, None]
    y = respond(u[:, 0], [5, 1])[:, None] + np.random.default_rng(1).normal(0, 0.05, u.shape)
    samples = Samples(y, np.ones(y.shape, bool), u, np.zeros(1, np.intp), ())
    scaling, pole = samples.scaling, np.exp(-1 / 5)
    linear = np.array([[0, pole, (1 - pole) * scaling.u_scale[0] / scaling.y_scale[0]], [0, 1, 0]])
    tables = np.array([[0.01, 1e-4, 0, 0]]), no_limits(1, 20), np.ones((1, 1)), rest_map(linear, 1)
    weights = np.concatenate([linear.ravel(), [0, 0], [-150, 50, 0]])
    tame = LatentModel(LatentShape(1, (0,), (False,)), scaling, weights, *tables)
    wild = replace(tame, weights=weights.copy())
    wild.parts.mixing[0], wild.parts.linear[0, 0] = 2, 2  # nothing below 3 deviations, and beyond them a push outwards

    windows, endurance = CrossValidation.branching(samples, 64, 2000, None), StabilityTests(samples, closed_loop=False)
    plain = [Candidate.of(MemberFit.initial(each), windows.errors(each), windows) for each in (tame, wild)]
    tried = [endurance.ranked(each, endurance.errors(each.member), windows) for each in plain]
    assert plain[1].rank < 1.05 * plain[0].rank
    assert tried[1].rank > 2 * tried[0].rank
