import numpy as np
import pytest

from rtsid.logs.timing.clock import RigClock


def follow(name, ticks, period_s=0.02):
    clock = RigClock.find(["speed", name], ["", ""], period_s)
    return [clock.advance([0.0, float(tick)]) for tick in ticks]


@pytest.mark.parametrize(("name", "step"), [("time", 0.02), ("time", 20), ("t", 20000), ("millis", 20), ("t_us", 2e4)])
def test_the_unit_comes_from_the_name_or_the_period(name, step):
    assert follow(name, np.arange(5) * step)[-1] == (pytest.approx(0.08), False)


def test_time_stays_monotonic_when_the_clock_wraps():
    times, gaps = zip(*follow("micros", (2**32 - 1_000_000 + np.arange(100) * 20_000) % 2**32), strict=True)
    np.testing.assert_allclose(times, np.arange(100) * 0.02)
    assert not any(gaps)


def test_a_lost_sample_and_a_restart_are_gaps():
    times, gaps = zip(*follow("ms", [1000, 1020, 1060, 1080, 0, 20]), strict=True)
    assert gaps == (False, False, True, False, True, False)
    assert (np.diff(times) > 0).all()


def test_a_column_that_is_no_clock_stops_making_gaps():
    assert follow("t", 20 + np.random.default_rng(0).normal(size=100))[30:] == [(None, False)] * 70


@pytest.mark.parametrize("name", ["T", "T1", "loop_time_us", "temp", "s"])
def test_other_signals_are_not_taken_for_the_clock(name):
    assert RigClock.find([name], [""], 0.02) is None
