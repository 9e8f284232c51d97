"""However a rig's signals were timed, they give the rig."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from rtsid.errors import InputError
from rtsid.logs import fit, read_samples, read_table

GAIN, LAG_S, FINE_S = 4.0, 0.4, 0.001
FINE = np.arange(40_000) * FINE_S
PWM = np.repeat(np.random.default_rng(0).integers(0, 256, 40), 1000).astype(float)
DECAY = np.exp(-FINE_S / LAG_S)
SPEED = lfilter([0, GAIN * (1 - DECAY)], [1, -DECAY], PWM)
NOISY = SPEED + np.random.default_rng(1).normal(0, 1, len(FINE))
EVERY = np.arange(0, len(FINE), 20)
CHANGES = np.flatnonzero(np.diff(PWM, prepend=-1))


def wide(rows, speed=NOISY, header="time,pwm,speed"):
    return header + "\n" + "".join(f"{FINE[k]:.3f},{PWM[k]},{speed[k]:.2f}\n" for k in rows)


def readings(form, header, pwm_rows=EVERY[::5], speed_rows=EVERY + 3, by_signal=False):
    rows = [(FINE[k], "pwm", PWM[k]) for k in pwm_rows] + [(FINE[k], "speed", NOISY[k].round(2)) for k in speed_rows]
    return header + "".join(form(round(t, 3), name, v) + "\n" for t, name, v in (rows if by_signal else sorted(rows)))


def at_random():
    rows = np.cumsum(np.random.default_rng(2).integers(3, 40, 2500))
    return np.union1d(rows[rows < len(FINE)], CHANGES)


def on_change():
    coarse = np.round(SPEED / 10) * 10
    return wide(np.union1d(np.flatnonzero(np.diff(coarse, prepend=-1)), CHANGES), coarse)


def dated(t):
    return (datetime(2026, 3, 4, 23, 59, 40, tzinfo=UTC) + timedelta(seconds=t)).isoformat(timespec="milliseconds")


LOGS = {
    "uneven": lambda: wide(at_random()),
    "uneven, with a short name": lambda: wide(at_random(), header="t,pwm,speed"),
    "a rate that drops": lambda: wide([*range(0, 10_000, 10), *range(10_000, 40_000, 50)]),
    "a rate that sags": lambda: wide([*range(0, 20_000, 20), *range(20_000, 40_000, 25)]),
    "a row for each change": on_change,
    "doubled rows": lambda: wide(np.repeat(EVERY, 2)),
    "some doubled rows": lambda: wide(np.sort(np.append(EVERY, EVERY[::7]))),
    "empty cells": lambda: readings(lambda t, n, v: f"{t},{v}," if n == "pwm" else f"{t},,{v}", "time,pwm,speed\n"),
    "kinds of line": lambda: readings("t:{} {}:{}".format, ""),
    "teleplot": lambda: readings(lambda t, name, v: f">{name}:{round(1000 * t)}:{v}", ""),
    "long": lambda: readings("{},{},{}".format, "time,signal,value\n"),
    "long, without a header": lambda: readings("{},{},{}".format, "", EVERY, EVERY),
    "long, commands on change": lambda: readings("{};{};{}".format, "time;name;value\n", CHANGES),
    "long, by signal, over midnight": lambda: readings(
        lambda t, name, v: f"{name},{v},{dated(t)}", "entity_id,state,last_changed\n", CHANGES, by_signal=True
    ),
}


def assert_is_the_rig(model):
    assert model.trust.ok
    assert model.gains["speed", "pwm"].value == pytest.approx(GAIN, rel=0.03)
    assert model.time_constants[0].value == pytest.approx(LAG_S, rel=0.07)


@pytest.fixture
def save(tmp_path):
    def write(text, name="log.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.slow
@pytest.mark.parametrize("text", LOGS.values(), ids=LOGS)
def test_a_log_gives_its_rig(save, text):
    result = fit(save(text()), "speed", "pwm")
    assert_is_the_rig(result.model)
    assert result.gaps == 0


@pytest.mark.parametrize("text", LOGS.values(), ids=LOGS)
def test_a_log_is_inspected_without_names(cli, save, text):
    shown = cli("inspect", save(text()), "--json").json
    assert shown["columns"]["speed"]["max"] == pytest.approx(SPEED.max(), rel=0.02)
    assert shown["rows"] * shown["dt"] == pytest.approx(40, rel=0.03)


def test_an_even_output_keeps_its_own_values(save):
    samples = read_samples(save(LOGS["long"]()), "speed", "pwm")
    assert (samples.dt, samples.y[:, 0].tolist()) == (0.02, NOISY[EVERY + 3].round(2).tolist())


def test_an_input_counts_for_the_share_of_a_step_in_which_it_acts(save):
    speed = save("time,speed\n" + "".join(f"{k / 10},{k % 3}\n" for k in range(30)), "speed.csv")
    pwm = save("time (s),pwm\n0,0\n0.225,100\n1,40\n", "pwm.csv")
    assert read_samples([speed, pwm], "speed", "pwm").u[:, 0] == pytest.approx([0, 0, 75, *[100] * 7, *[40] * 20])


def test_a_file_for_each_signal_and_a_folder_of_them(cli, save, tmp_path):
    speed = save("time,value\n" + "".join(f"{FINE[k]:.3f},{NOISY[k]}\n" for k in EVERY), "speed.csv")
    pwm = save("millis,value\n" + "".join(f"{k},{PWM[k]}\n" for k in CHANGES), "pwm.csv")
    save("Notes on the run.", "README.md")
    assert_is_the_rig(fit([speed, pwm], "speed", "pwm").model)
    assert_is_the_rig(fit(tmp_path, "speed", "pwm").model)
    assert cli("inspect", tmp_path, "--json").json["columns"]["pwm"]["rows"] == len(CHANGES)


def test_files_without_a_time_go_side_by_side(save):
    speed, pwm = (save("".join(f"{v}\n" for v in x[EVERY]), name) for x, name in ((NOISY, "speed"), (PWM, "pwm")))
    assert_is_the_rig(fit([speed, pwm], "speed", "pwm", dt=0.02).model)
    with pytest.raises(InputError, match="cannot be lined up"):
        fit([speed, save("1\n2\n3\n", "pwm")], "speed", "pwm", dt=0.02)


def test_files_whose_clocks_differ_are_refused(save):
    speed = save("time,speed\n" + "".join(f"{k / 10},{k % 3}\n" for k in range(30)), "a.csv")
    pwm = save("time,pwm\n" + "".join(f"{1.77e9 + k / 10},{k % 3}\n" for k in range(30)), "b.csv")
    with pytest.raises(InputError, match="share a clock"):
        fit([speed, pwm], "speed", "pwm")


def test_a_pause_and_a_restart_are_not_bridged(save):
    rows = at_random()
    samples = read_samples(save(wide([*rows[:500], *rows[700:1200], *rows[:400]])), "speed", "pwm")
    spans_s = [(run.stop - run.start) * samples.dt for run in samples.runs()]
    assert spans_s == pytest.approx([np.ptp(FINE[part]) for part in (rows[:500], rows[700:1200], rows[:400])], abs=0.05)


def test_a_wild_time_costs_its_row(cli, save):
    text = LOGS["a rate that drops"]().replace("\n20.000,", "\n1e308,")
    assert cli("inspect", save(text), "--json").json["columns"]["speed"]["rows"] == 1599


def test_a_column_of_rare_marks_and_a_missing_value_are_no_topics(save):
    rows = (f"{k // 50},{k % 9},{'' if k == 7 else k},{'' if k % 90 else 1}\n" for k in range(1000))
    samples = read_samples(save("time (s),pwm,speed,mark\n" + "".join(rows)), "speed", "pwm")
    assert (samples.dt, len(samples.y)) == (0.02, 1000)


def test_lost_samples_stay_gaps(save):
    rows = EVERY[np.random.default_rng(3).random(len(EVERY)) > 0.2]
    samples = read_samples(save(wide(rows)), "speed", "pwm")
    assert (samples.dt, samples.gaps[1:].tolist()) == (0.02, (np.diff(rows) > 20).tolist())


@pytest.mark.slow
def test_uneven_runs_get_one_sample_time_and_dt_chooses_it(save):
    first, second = save(wide(at_random()), "a.csv"), save(wide(at_random()[::2]), "b.csv")
    assert fit([first, second], "speed", "pwm", validate=second).gaps == 1
    assert read_samples(first, "speed", "pwm", dt=0.05).y.shape == (pytest.approx(800, abs=80), 1)


def test_a_counter_that_wraps_between_uneven_rows(save):
    path = save(wide(at_random(), np.cumsum(SPEED) * FINE_S % 1024, "time,pwm,count"))
    samples = read_samples(path, "turned", "pwm", signals=["turned=unwrap(count, 1024)"])
    times = np.arange(len(samples.y)) * samples.dt
    np.testing.assert_allclose(samples.y[:, 0], np.interp(times, FINE, np.cumsum(SPEED) * FINE_S), atol=25)


def test_inputs_that_acted_before_their_uneven_rows(save):
    rows = at_random()
    late = "time,pwm,speed\n" + "".join(f"{FINE[k]:.3f},{PWM[max(k - 1, 0)]},{NOISY[k]:.2f}\n" for k in rows)
    expected = read_samples(save(wide(rows), "a.csv"), "speed", "pwm").u
    np.testing.assert_allclose(read_samples(save(late), "speed", "pwm", inputs_before=True).u[:-1], expected[:-1])


@pytest.mark.parametrize("rows", [EVERY, at_random()], ids=["even", "uneven"])
def test_a_formula_may_use_the_time(save, rows):
    samples = read_samples(save(wide(rows)), "speed", "u", signals=["u=6+6*sign(time-1.239)"])
    assert np.argmax(samples.u[:, 0] > 6) * samples.dt == pytest.approx(1.239, abs=0.03)


def test_a_log_with_a_row_each_hour(save):
    hours = (datetime(2026, 3, 4) + timedelta(hours=k) for k in range(len(EVERY)))
    text = "date,pwm,speed\n" + "".join(f"{at},{PWM[k]},{NOISY[k]}\n" for at, k in zip(hours, EVERY, strict=True))
    model = fit(save(text), "speed", "pwm").model
    assert (model.dt, model.time_constants[0].value) == (3600, pytest.approx(20 * 3600, rel=0.03))


def test_a_column_that_names_the_run_does_not_split_the_table(save):
    table = read_table(save("time,name,pwm,speed\n" + "".join(f"{k},run{k // 50},1,2\n" for k in range(100))))
    assert list(table.columns) == ["time", "pwm", "speed"]


@pytest.mark.parametrize("header", ["time,sensor,value", "time,type,state"])
def test_a_table_of_one_signal_keeps_its_columns(save, header):
    table = read_table(save(f"{header}\n" + "".join(f"{k},pt100,{k % 7}\n" for k in range(100))))
    assert list(table.columns) == header.split(",")[::2]


def test_a_first_row_with_a_word_for_its_time_is_no_header(save):
    assert read_samples(save(LOGS["long"]().replace("\n0.0,", "\n#DIV/0!,", 1)), "speed", "pwm").dt == 0.02


def test_numbered_channels(save):
    table = read_table(save("time,channel,value\n" + "".join(f"{k // 2},{k % 2},{k}\n" for k in range(100))))
    assert table["channel1"].tolist() == list(range(1, 100, 2))


@pytest.mark.parametrize(
    "shaped",
    [
        lambda frame: frame,
        lambda frame: frame.set_index("time").convert_dtypes(),
        lambda frame: frame.set_index(pd.to_timedelta(frame.pop("time").to_numpy(), unit="s")),
        lambda frame: frame.assign(time=pd.to_datetime(1.77e9 + frame["time"], unit="s", utc=True), note="ok"),
        lambda frame: frame.assign(time=frame["time"].map(dated)),
        lambda frame: frame.melt("time"),
    ],
    ids=["plain", "indexed", "durations", "dates", "dates as text", "melted"],
)
def test_fit_takes_a_dataframe(shaped):
    frame = pd.DataFrame({"time": FINE[EVERY], "pwm": PWM[EVERY], "speed": NOISY[EVERY]})
    model = fit(shaped(frame), "speed", "pwm").model
    assert_is_the_rig(model)
    assert model.dt == 0.02
