import numpy as np
import pytest

from rtsid.errors import InputError
from rtsid.logs import Table
from rtsid.logs.timing.sampling import find_sampling

K = np.arange(1000.0)
RANDOM = np.random.default_rng(0)


def sampling(columns, stamps=None, **flags):
    rows = len(next(iter(columns.values())))
    table = Table("log", columns, dict.fromkeys(columns, ""), np.zeros(rows, bool), stamps, "stamps", {}, [])
    return find_sampling(table, **flags)


def gaps(found):
    return np.flatnonzero(found.gaps).tolist()


@pytest.mark.parametrize(
    ("name", "times", "dt"),
    [
        ("time", K * 0.02, 0.02),
        ("time", K, 1),
        ("Time", K * 20, 0.02),
        ("t", K * 20_000, 0.02),
        ("time_ms", K * 5, 0.005),
        ("timeUs", K * 1000, 0.001),
        ("Time [min]", K / 60, 1),
        ("timestamp", 1.77e9 + K * 0.1, 0.1),
        ("timestamp", 1.77e12 + K * 10, 0.01),
        ("timestamp", 1.77e18 + K * 1e7, 0.01),
        ("millis", (K * 100 + 60_000) % 2**16, 0.1),
        ("micros", (K * 20_000 + 2**31 - 1e6 + 2**31) % 2**32 - 2**31, 0.02),
        ("millis", np.floor(K * 1000 / 60), 1 / 60),
        ("time", np.round(K * 0.013, 2), 0.013),
        ("time", K * 0.02 + RANDOM.uniform(0, 0.008, 1000), 0.02),
        ("time", K * 0.02 + 0.015 * (K % 100 == 50), 0.02),
        ("col1", K * 50, 0.05),
    ],
)
def test_an_unbroken_clock_gives_the_sample_time_and_no_gap(name, times, dt):
    found = sampling({name: times, "speed": np.sin(K)})
    assert (found.dt, gaps(found), found.clock) == (pytest.approx(dt, rel=0.01), [], name)


@pytest.mark.parametrize("share", [0.01, 0.3])
def test_every_lost_sample_is_a_gap(share):
    kept = K[np.random.default_rng(1).random(1000) > share]
    found = sampling({"time": kept * 0.01})
    assert (found.dt, gaps(found)) == (0.01, (np.flatnonzero(np.diff(kept) > 1) + 1).tolist())


def test_restarts_and_runs_are_gaps():
    assert gaps(sampling({"time": K % 400 * 0.02, "run": K // 700})) == [400, 700, 800]


@pytest.mark.parametrize("grain_s", [0.033, 1.0])
def test_coarse_stamps_give_the_average_pace_across_midnight_and_show_a_pause(grain_s):
    stamps = (86390 + K * 0.02 + 30 * (K >= 700)) // grain_s * grain_s % 86400
    found = sampling({"speed": np.sin(K)}, stamps)
    assert (found.dt, gaps(found)) == (pytest.approx(0.02, rel=0.01), [700])


def test_the_steadier_of_two_clocks_wins():
    assert sampling({"time": K * 0.02 // 0.033 * 0.033, "ms": K * 20}).clock == "ms"


def test_a_unit_that_is_not_clear_is_not_guessed():
    columns = {"time": K * 10}
    assert sampling(columns).dt is None
    assert "--time time:s or --time time:ms" in sampling(columns).why_unknown
    assert sampling(columns, time="TIME:ms").dt == 0.01
    assert sampling(columns, stamps=K * 0.01 // 0.033 * 0.033).dt == 0.01


@pytest.mark.parametrize(
    ("times", "units"),
    [
        *((K * step, "s or --time time:ms") for step in (15, 30, 60, 61, 120, 300, 600, 900, 20.003)),
        (1.77e9 + K * 100, "s or --time time:ms"),
        (np.cumsum(RANDOM.integers(7, 40, 1000)) * 10.0, "s or --time time:ms"),
        (K * 60_000, "ms or --time time:us"),
    ],
)
def test_a_slow_logger_is_not_taken_for_a_fast_loop(times, units):
    found = sampling({"time": times})
    assert (found.dt, f"--time time:{units}" in found.why_unknown) == (None, True)


@pytest.mark.parametrize("step", [20, 50, 100])
@pytest.mark.parametrize("name", ["temp", "RoomTemperature", "tank_level"])
def test_a_slow_quantity_is_not_taken_to_be_logged_for_only_seconds(step, name):
    assert "--time time:s or --time time:ms" in sampling({"time": K * step, name: np.sin(K)}).why_unknown
    rows = np.arange(10_000.0)
    assert sampling({"time": rows * step, name: np.sin(rows)}).dt == step / 1000


def test_a_given_sample_time_wins_and_the_clock_still_shows_gaps():
    found = sampling({"time": np.delete(K, 5) * 10}, dt=0.5)
    assert (found.dt, gaps(found)) == (0.5, [5])


def test_a_temperature_and_a_row_count_are_no_clock():
    assert sampling({"T": np.round(60 - 40 * np.exp(-K / 200), 1), "col1": K}).dt is None


def test_a_header_in_the_wrong_order_is_named_even_with_dt():
    with pytest.raises(InputError, match=r'"time" stands still while "counts" rises evenly.*--columns'):
        sampling({"time": 0 * K + 255, "counts": K * 100}, dt=0.1)


def test_rows_with_the_newest_first_are_refused():
    with pytest.raises(InputError, match="backwards"):
        sampling({"time": K[::-1] * 0.02}, dt=0.02)
