import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import rtsid
from rtsid.adapters.simulated import SimulatedRig
from rtsid.control.excite import Excite
from rtsid.logs import Samples, fit, read_samples
from rtsid.logs.alignment import inputs_seem_early
from rtsid.logs.columns.wraps import wrap_notes
from rtsid.plants import find
from rtsid.runtime.clock import SimulatedClock

MOTOR = Path(__file__).parents[2] / "examples" / "motor.csv"
SIGNALS = ("--inputs", "pwm", "--outputs", "speed")
TIME, PWM, SPEED = np.loadtxt(MOTOR, delimiter=",", skiprows=1).T


def write(path, header, *columns):
    np.savetxt(path, np.column_stack(columns), "%.10g", ",", header=header, comments="")
    return path


def by_hand(*runs):
    identifier = rtsid.Identifier(["speed"], ["pwm"], 0.02, lags=2)
    for number, rows in enumerate(runs):
        if number:
            identifier.gap()
        for y, u in zip(SPEED[rows], PWM[rows], strict=True):
            identifier.observe([y], [u])
    return identifier.model()


def test_fit_finds_the_motor_and_saves_what_inspect_shows(cli, tmp_path):
    result = cli("fit", MOTOR, "--inputs", "PWM", "--outputs", "Speed", "--save", tmp_path / "m", "--json").json
    assert (result["rows"], result["dt"], result["trust"]["ok"], result["notes"]) == (1500, 0.02, True, [])
    model = rtsid.load(tmp_path / "m")
    assert model.gains["speed", "pwm"].value == pytest.approx(4, rel=0.05)
    assert model.time_constants[0].value == pytest.approx(0.2, rel=0.05)
    assert cli("inspect", tmp_path / "m").out.splitlines() == model.describe()


def test_missing_inputs_lost_samples_restarts_and_files_are_gaps(tmp_path):
    pwm, rows = PWM.astype(float), np.delete(np.arange(600), 200)
    pwm[100] = np.nan
    first = write(tmp_path / "a.csv", "time,pwm,speed", TIME[rows] % 8, pwm[rows], SPEED[rows])
    second = write(tmp_path / "b.csv", "SPEED,t,Pwm", SPEED[600:700], TIME[600:700], PWM[600:700])
    result = fit([first, second], "speed", "pwm", lags=2)
    expected = by_hand(slice(100), slice(101, 200), slice(201, 400), slice(400, 600), slice(600, 700))
    assert (result.rows, result.gaps) == (699, 4)
    assert f'{first}: "pwm" has no value in 1 row.' in result.notes
    assert result.model.to_bytes() == expected.to_bytes()


@pytest.mark.slow
def test_an_output_that_comes_in_some_rows_only_makes_no_gap(cli, tmp_path):
    log = write(tmp_path / "a.csv", "time,pwm,speed", TIME, PWM, np.where(np.arange(len(TIME)) % 3, np.nan, SPEED))
    result = fit(log, "speed", "pwm", validate=log)
    assert result.gaps == 0
    assert result.model.gains["speed", "pwm"].value == pytest.approx(4, rel=0.05)
    assert result.validation.errors["speed"]["model"] < 0.1 * SPEED.std()
    assert cli("report", log, *SIGNALS).status == 0


@pytest.mark.slow
def test_effort_is_passed_on_and_checked(cli, tmp_path):
    log = write(tmp_path / "a.csv", "time,pwm,speed", TIME, PWM, SPEED)
    assert cli("fit", log, *SIGNALS, "--effort", 0.3, "--save", tmp_path / "m").status == 0
    identifier = rtsid.Identifier(["speed"], ["pwm"], 0.02)
    identifier.observe_many(SPEED, PWM)
    assert rtsid.load(tmp_path / "m").to_bytes() == identifier.model(seconds=0.3).to_bytes()
    assert "effort must be above 0" in cli("fit", log, *SIGNALS, "--effort", -1).err


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_wrapping_encoder_counts_give_the_gain_and_time_constant(cli, tmp_path, seed):
    random = np.random.default_rng(seed)
    gain, time_constant, per_turn = random.uniform(0.5, 1.5), random.uniform(0.08, 0.4), 1024
    pwm = np.repeat(random.integers(0, 256, 100), random.integers(10, 50, 100))[:1500]
    decay, speed, angle, counts = np.exp(-0.02 / time_constant), 0.0, 0.0, []
    for settled in gain * pwm:
        counts.append(int(angle * per_turn / (2 * np.pi)) % 65536)
        angle += settled * 0.02 + (speed - settled) * time_constant * (1 - decay)
        speed = settled + (speed - settled) * decay
    assert np.count_nonzero(np.diff(counts) < 0) > 3
    log = write(tmp_path / "log.csv", "ms,pwm,counts", np.arange(1500) * 20, pwm, counts)
    signal = "speed [rad/s]=rate(unwrap(counts, 65536)) * 2*pi/1024"
    model = cli("fit", log, *SIGNALS, "--signal", signal, "--json").json["model"]
    assert model["gains"][0]["value"] == pytest.approx(gain, rel=0.05)
    assert model["time_constants"][0]["value"] == pytest.approx(time_constant, rel=0.05)
    assert model["units"] == {"speed": "rad/s"}


@pytest.mark.parametrize(("period", "advice"), [(65536, "unwrap(y, 65536)"), (360, "360"), (2 * np.pi, "--angles y")])
def test_an_output_that_wraps_is_pointed_out(period, advice):
    def notes(y):
        return "".join(wrap_notes(Samples("log", ["y"], [], y[:, None], np.empty((1500, 0)), TIME < 0, 0.02), []))

    assert advice in notes(np.cumsum(SPEED) * period / 20_000 % period)
    assert notes((SPEED - SPEED.min()) / np.ptp(SPEED) * period) == ""


def test_inputs_printed_before_the_measurement_are_pointed_out_and_put_right(cli, tmp_path):
    log = write(tmp_path / "log.csv", "time,pwm,speed", TIME[1:], PWM[:-1], SPEED[1:])
    assert "--inputs-before" in cli("fit", log, *SIGNALS).out
    np.testing.assert_array_equal(read_samples(log, "speed", "pwm", inputs_before=True).u[:-1, 0], PWM[1:-1])


@pytest.mark.parametrize("dither", [0, 0.1, 1])
@pytest.mark.parametrize("gains", [(2, 0, 0), (2, 0.3, 0), (2, 0.3, 2)])
def test_feedback_is_not_taken_for_inputs_printed_before(dither, gains):
    random, x, integral, last, rows = np.random.default_rng(0), 0.0, 0.0, 0.0, []
    for _ in range(2000):
        y = x + random.normal(0, 0.05)
        integral += y
        u = -np.dot(gains, [y, integral, y - last]) + dither * random.normal()
        x, last = 0.9 * x + 0.1 * u + random.normal(0, 0.02), y
        rows.append((y, u))
    y, u = np.hsplit(np.array(rows), 2)
    assert inputs_seem_early(Samples("log", ["y"], ["u"], y, u, np.zeros(2000, bool), 0.02)) == []


def test_validation_scores_a_log_that_is_not_learned_from(cli, tmp_path):
    train = write(tmp_path / "a.csv", "time,pwm,speed", TIME[:1000], PWM[:1000], SPEED[:1000])
    test = write(tmp_path / "b.csv", "time,pwm,speed", TIME[1000:], PWM[1000:], SPEED[1000:])
    result = cli("fit", train, *SIGNALS, "--validate", test, "--save", tmp_path / "m", "--json").json
    simulated = rtsid.load(tmp_path / "m").simulate(PWM[1000:, None], SPEED[1000:1050, None])[50:, 0]
    error = result["validation"]["errors"]["speed"]
    assert result["samples"] == 1000
    assert error["model"] == pytest.approx(np.sqrt(np.mean((simulated - SPEED[1050:]) ** 2)))
    assert error["model"] < 0.1 * error["constant"]


def test_a_plant_names_the_columns_and_its_parameters_are_discerned(cli):
    parameters = cli("fit", MOTOR, "--plant", "motor", "--json").json["parameters"]
    assert parameters == pytest.approx({"gain": 4, "time_constant": 0.2, "deadband": 20}, rel=0.1)


def test_a_recording_needs_no_flags_and_gives_the_model_of_its_run(cli, tmp_path):
    path, rig = tmp_path / "run.rec", SimulatedRig(find("motor"), noise=2)
    run = rtsid.run(rig, Excite(), arm=True, seconds=10, plant=find("motor"), clock=SimulatedClock(), record=path)
    assert cli("fit", path, "--save", tmp_path / "m").status == 0
    assert (tmp_path / "m").read_bytes() == run.model.to_bytes()
    shown = cli("inspect", path, "--json").json
    assert (shown["rows"], shown["ticks"], list(shown["columns"])) == (run.samples, run.ticks, ["speed", "pwm"])
    assert "500 ticks" in cli("inspect", path).out


def test_inspect_gives_what_numpy_does(cli):
    shown = cli("inspect", MOTOR, "--json").json
    assert (shown["rows"], shown["dt"]) == (1500, 0.02)
    assert shown["columns"]["speed"] == pytest.approx(
        {"mean": SPEED.mean(), "min": SPEED.min(), "max": SPEED.max(), "missing": 0, "unit": ""}
    )
    assert f"{SPEED.max():g}" in cli("inspect", MOTOR).out


def test_a_model_from_three_rows_is_untrusted_and_still_saved(cli, tmp_path):
    log = Path(__file__).with_name("captures") / "spreadsheet_export.csv"
    outcome = cli("fit", log, "--inputs", "spannung", "--outputs", "temperatur", "--save", tmp_path / "m", "--json")
    assert (outcome.status, outcome.json["trust"]["ok"]) == (0, False)
    assert rtsid.load(tmp_path / "m").units == {"Spannung": "V", "Temperatur": "°C"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.csv", *SIGNALS], "absent.csv: cannot read it: No such file"),
        ([".", *SIGNALS], '"slow.speed"'),
        (["a.csv"], "--outputs"),
        (["a.csv", "--outputs", "rpm"], 'has "time", "pwm" and "speed", but no "rpm". Check --outputs.'),
        (["a.csv", "--outputs", "speed", "--inputs", "SPEED"], "twice"),
        (["a.csv", *SIGNALS, "--dt", "0"], "--dt"),
        (["a.csv", *SIGNALS, "--time", "speed"], "does not rise"),
        (["a.csv", *SIGNALS, "--angles", "theta"], "--angles"),
        (["a.csv", *SIGNALS, "--lags", "0"], "lags"),
        (["a.csv", *SIGNALS, "--noise", "1"], "--plant"),
        (["a.csv", *SIGNALS, "--encoding", "klingon"], "--encoding"),
        (["a.csv", *SIGNALS, "--signal", "speed=log(-abs(speed))"], "no row has a value"),
        (["a.csv", *SIGNALS, "--save", "slow.csv"], "--overwrite"),
        (["a.csv", *SIGNALS, "--save", "a.csv", "--overwrite"], "one of the files to read"),
        (["a.csv", "slow.csv", *SIGNALS], "one sample time"),
        (["bare.csv", *SIGNALS], "--columns"),
        (["bare.csv", *SIGNALS, "--columns", "pwm,speed"], "--dt"),
        (["model", *SIGNALS], "is a model"),
    ],
)
def test_a_wrong_call_gets_one_message(cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    write("a.csv", "time,pwm,speed", TIME, PWM, SPEED)
    write("slow.csv", "time,pwm,speed", 2 * TIME, PWM, SPEED)
    write("bare.csv", "", PWM, SPEED)
    rtsid.Identifier(["speed"], ["pwm"], 0.02).model().save("model")
    status, out, err = cli("fit", *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_reading_takes_under_three_times_the_memory_of_the_table(tmp_path):
    rows, log = 300_000, tmp_path / "long.csv"
    log.write_text("ms,pwm,speed\n" + "".join(f"{20 * k},{k % 256},{k % 1000}.5\n" for k in range(rows)))
    tracemalloc.start()
    runs = list(read_samples(log, "fast", "pwm", signals=["fast=speed*2"], inputs_before=True).runs())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert runs == [slice(0, rows)]
    assert peak < 3 * rows * 3 * 8
