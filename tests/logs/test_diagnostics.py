import numpy as np
import pytest
from helpers.short_rigs import identify, respond, ringing, steps, white
from scipy import signal

from rtsid.logs.diagnostics import measured_response, residual_tests
from rtsid.logs.samples import Samples


def logged(u, y):
    return Samples("log", ["y0"], ["u0"], y[:, None], u[:, None], np.zeros(len(u), bool), 0.1)


def test_the_measured_response_is_the_rig_s_and_the_coherence_falls_where_noise_wins():
    random = np.random.default_rng(0)
    u, filter_ = white(random, 20_000, 1), ([0, 0.1], [1, -0.9])
    found = measured_response(logged(u, signal.lfilter(*filter_, u) + white(random, 20_000, 0.1)))
    true = signal.freqz(*filter_, found.hertz, fs=10)[1]
    clear = abs(true) > 0.5
    assert np.median(abs(found.response[clear, 0, 0] / true[clear] - 1)) < 0.06
    assert found.coherence[clear].mean() > 0.95
    assert found.coherence[-200:].mean() < 0.4


def test_the_residual_tests_pass_on_the_rig_and_fail_on_another():
    random = np.random.default_rng(1)
    u, fresh = steps(random, 1500, 8), steps(random, 1500, 8)
    model = identify([(u[:, None], (respond(u, [6, 1]) + white(random, 1500, 0.05))[:, None])], 0.1).model()
    for rig, passes in (([6, 1], True), (ringing(30, 0.5), False)):
        tests = residual_tests(model, logged(fresh, respond(fresh, rig) + white(random, 1500, 0.05)))
        assert [(test.input, test.passes) for test in tests] == [(None, passes), ("u0", passes)]


@pytest.mark.parametrize("rows", [2, 60])
def test_a_short_log_gives_neither(rows):
    u = np.arange(rows) % 3.0
    assert measured_response(logged(u, u)) is None
    assert residual_tests(identify([(u[:, None], u[:, None])]).model(), logged(u, u)) == []
