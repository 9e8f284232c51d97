import numpy as np
import pytest

import rtsid
from rtsid.runtime.result import Status
from rtsid.station.history import History
from rtsid.station.traces import Traces

DT = 0.2


@pytest.fixture(scope="module")
def two_days():
    """With a spike in every hour."""
    times = np.arange(0, 2 * 86_400, DT)
    values = np.sin(times / 3000) + 5 * (np.arange(len(times)) % 18_000 == 9007)
    history, rows = History(2), np.column_stack([times, values])
    for block in np.split(rows, len(rows) // 100):
        history.add(block)
    return history, rows


@pytest.mark.parametrize(("back_s", "seconds"), [(0, 86_400), (0, 7000), (0, 3600), (80_000, 5000)])
def test_any_window_of_the_last_day_is_small_and_keeps_its_extremes(two_days, back_s, seconds):
    history, rows = two_days
    end_s = 2 * 86_400 - back_s
    shown, true = (
        history.between(end_s - seconds, end_s, 500),
        rows[(rows[:, 0] >= end_s - seconds) & (rows[:, 0] < end_s)],
    )
    assert 400 < len(shown) <= 504
    assert (np.diff(shown[:, 0]) >= 0).all()
    assert np.array_equal(np.sort(shown[shown[:, 1] > 3, 1]), np.sort(true[true[:, 1] > 3, 1]))
    assert np.array_equal(shown.min(axis=0), true.min(axis=0))
    assert np.array_equal(shown.max(axis=0), true.max(axis=0))


def test_a_short_window_is_as_it_came_and_what_is_older_than_a_day_has_gone(two_days):
    history, rows = two_days
    assert np.array_equal(history.between(rows[-100, 0], np.inf, 500), rows[-100:])
    assert not len(history.between(0, 60_000, 500))


def test_the_prediction_is_a_free_run_and_so_shows_a_changed_rig(model):
    def misses(gain):
        plant, traces = rtsid.plants.Motor().replace(dt=0.05), Traces(rtsid.Rig(["speed"], ["pwm=0:255"], 20))
        u = np.random.default_rng(1).uniform(60, 255, 30).repeat(7)[:, None]
        rows = np.column_stack([np.zeros((len(u), 2)), gain * plant.simulate([0], u), u])
        traces.take_model(model.read_bytes())
        for number, block in enumerate(np.split(rows, 70), 1):
            status = Status(0.15 * number, 0, 0, 0, False, {}, [], {}, {}, {}, {}, None, (0, 0), "", [])
            traces.add(status, block.tobytes(), 0.05, None)
        speed, pwm = traces.window(60, None, 1000)["signals"]
        assert pwm["value"] == u[:, 0].tolist()
        return np.abs(np.subtract(speed["value"], speed["predicted"]))[-100:]

    assert misses(gain=1).max() < 10
    assert misses(gain=1.3).mean() > 30
