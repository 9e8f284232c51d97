import shlex
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers.scripted_rig import Motor, steps

from rtsid.export.spreadsheet import samples_csv
from rtsid.logs import read_samples
from rtsid.logs.recording import Header, read_recording
from rtsid.rig import Rig, Signal


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "run.rec"

    def rough(motor, reading):
        return [reading._replace(y=[np.nan] if motor.reads == 40 else reading.y, gap=motor.reads == 70)]

    Motor(report=rough).run(steps(), seconds=8, record=path)
    return path


def exactly(path):
    return pd.read_csv(path, dtype=str).astype(float)


def test_every_sample_keeps_every_digit(recorded, cli, tmp_path):
    assert cli("export", recorded, "--to", tmp_path / "run.csv", "--json").json["rows"] == 400
    frame, recording = exactly(tmp_path / "run.csv"), read_recording(recorded)
    np.testing.assert_array_equal(frame[["speed", "pwm"]], np.hstack([recording.y, recording.u]))
    np.testing.assert_array_equal(frame["recorded"], recording.time_s)


def test_the_suggested_command_fits_the_model_of_the_run(recorded, cli, tmp_path):
    suggested = cli("export", recorded, "--to", tmp_path / "my run.csv").out.split("To fit it: rtsid ")[1]
    again, original = cli(*shlex.split(suggested), "--json").json, cli("fit", recorded, "--json").json
    assert again["samples"] == original["samples"]
    assert again["model"]["gains"] == original["model"]["gains"]


def test_ticks_hold_timing_and_commands(recorded, cli, tmp_path):
    assert cli("export", recorded, "--to", tmp_path / "ticks.csv", "--ticks").status == 0
    frame = exactly(tmp_path / "ticks.csv")
    assert list(frame) == ["time_s", "missed", "lateness_us", "compute_us", "pwm"]
    np.testing.assert_array_equal(frame["pwm"], read_recording(recorded).commands[:, 0])


def test_a_cut_off_recording_gives_what_is_whole(recorded, cli, tmp_path):
    (tmp_path / "cut").write_bytes(recorded.read_bytes()[:20_000])
    outcome = cli("export", tmp_path / "cut", "--to", tmp_path / "cut.csv")
    assert (outcome.status, "cut off" in outcome.out) == (0, True)
    assert len(exactly(tmp_path / "cut.csv")) == len(read_recording(tmp_path / "cut").y) > 100


@pytest.mark.parametrize(
    "names", [("=1+1", "@SUM(A1)"), ("-2+3", "+cmd|' /C calc'!A0"), ('a,"b";=c', "θ °C"), ("time_s", "run"), ("t", "1")]
)
def test_names_stay_text_and_are_found_again(recorded, names, tmp_path):
    recording = read_recording(recorded)
    header = Header(Rig((Signal(names[0]),), (Signal(names[1]),), rate_hz=50))
    (tmp_path / "run.csv").write_bytes(b"".join(samples_csv(replace(recording, header=header))))
    titles = list(exactly(tmp_path / "run.csv"))
    assert [title.replace("'", "") for title in titles[1:3]] == [name.replace("'", "") for name in names]
    assert not any(cell.startswith(tuple("=+-@")) for title in titles for cell in title.split(";"))
    again, original = (
        read_samples(tmp_path / "run.csv", [titles[1].lstrip("'")], [titles[2].lstrip("'")]),
        read_samples(recorded),
    )
    assert [again.y[rows].tolist() for rows in again.runs()] == [original.y[rows].tolist() for rows in original.runs()]


def test_a_log_is_not_mistaken_for_a_model_or_a_recording(cli, tmp_path):
    (tmp_path / "log.txt").write_text("y,u\n1,2\n")
    assert "rtsid fit --save" in cli("export", tmp_path / "log.txt", "--to", tmp_path / "m.h").err
    assert "not a recording" in cli("export", tmp_path / "log.txt", "--to", tmp_path / "m.csv").err
