import contextlib
import os
import resource
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers.scripted_rig import Motor, steps

import rtsid
from rtsid.logs.recording import MAGIC, read_recording

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "run.rec"

    def rough(motor, reading):
        return [reading._replace(y=[np.nan] if motor.reads == 40 else reading.y, gap=motor.reads == 70)]

    motor = Motor(report=rough)
    return path, motor, motor.run(steps(), seconds=8, record=path)


def test_a_recording_holds_samples_commands_timing_and_the_ending(recorded):
    path, motor, result = recorded
    recording = read_recording(path)
    assert recording.header.rig == motor.rig
    assert recording.u[:, 0].tolist() == recording.commands[:, 0].tolist() == motor.commands[:-1]
    assert recording.ticks["time_s"] == pytest.approx(0.02 * np.arange(400))
    assert recording.ticks["compute_us"].min() > 0
    assert recording.ending["samples"] == result.samples == 399
    assert recording.notes == []


@pytest.mark.parametrize("command", ["replay", "fit"])
def test_a_recording_gives_the_same_model_bit_for_bit(recorded, command, cli, tmp_path):
    path, _, result = recorded
    assert cli(command, path, "--save", tmp_path / "again").status == 0
    assert (tmp_path / "again").read_bytes() == result.model.to_bytes()


def test_cut_at_any_byte_all_but_the_last_moment_opens(tmp_path):
    Motor().run(steps(), seconds=0.4, record=tmp_path / "whole")
    content, whole = (tmp_path / "whole").read_bytes(), read_recording(tmp_path / "whole")
    rows = []
    for size in range(len(content)):
        (tmp_path / "cut").write_bytes(content[:size])
        try:
            cut = read_recording(tmp_path / "cut")
        except rtsid.InputError:
            assert not rows
            continue
        assert np.array_equal(cut.y, whole.y[: len(cut.y)])
        assert "cut off" in cut.notes[0]
        rows.append(len(cut.y))
    assert rows[0] == 0
    assert np.diff([*rows, 20]).max() <= 5


def test_a_damaged_recording_never_gives_a_wrong_sample(recorded, tmp_path):
    content, whole, rng = recorded[0].read_bytes(), read_recording(recorded[0]), np.random.default_rng(0)
    for _ in range(300):
        damaged = bytearray(content)
        at = int(len(content) * rng.random() ** 3)
        damaged[at : at + rng.integers(9)] = rng.bytes(rng.integers(9))
        (tmp_path / "damaged").write_bytes(damaged)
        with contextlib.suppress(rtsid.InputError):
            read = read_recording(tmp_path / "damaged")
            assert np.array_equal(read.y, whole.y[np.isin(whole.time_s, read.time_s)], equal_nan=True)


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "new").write_bytes(MAGIC + b"\x03")
    with pytest.raises(rtsid.InputError, match="format 3"):
        read_recording(tmp_path / "new")


def test_format_1_opens():
    recording = read_recording(STORED / "format-1.rec")
    assert recording.header.rig == rtsid.Rig(["speed"], ["pwm=0:255"], 50)
    assert recording.y[:, 0] == pytest.approx(200 * (1 - np.exp(-0.1 * np.arange(10))))
    assert recording.commands.tolist() == [[100]] * 10


def test_a_recording_is_not_overwritten_unasked(recorded):
    before, motor = recorded[0].read_bytes(), Motor()
    with pytest.raises(rtsid.InputError, match="exists"):
        motor.run(steps(), record=recorded[0])
    assert (recorded[0].read_bytes(), motor.commands) == (before, [])


def test_a_full_disk_is_reported_and_the_loop_goes_on(tmp_path):
    class Limited(Motor):
        """The recorder starts between `open` and `arm`, and inherits the limit."""

        def open(self):
            self.limit = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, self.limit[1]))

        def arm(self):
            resource.setrlimit(resource.RLIMIT_FSIZE, self.limit)

    result = Limited().run(steps(), seconds=10, record=tmp_path / "r")
    assert (result.ticks, result.fault) == (500, None)
    assert result.counts["blocks lost from the recording"] > 50
    assert sum("is lost" in text for _, text in result.events) == 1
    assert len(read_recording(tmp_path / "r").y) > 50


def test_a_disk_that_blocks_for_the_whole_run_costs_no_tick_and_no_sample(tmp_path):
    os.mkfifo(tmp_path / "disk")
    over = threading.Event()

    def slow_disk():
        with (tmp_path / "disk").open("rb") as disk:
            over.wait()
            (tmp_path / "copy").write_bytes(disk.read())

    class Releasing(Motor):
        def safe_stop(self):
            over.set()

    reader = threading.Thread(target=slow_disk, daemon=True)
    reader.start()
    result = Releasing(rate_hz=500).run(steps(), seconds=40, record=tmp_path / "disk")
    reader.join()
    assert (result.ticks, result.missed) == (20_000, 0)
    assert len(read_recording(tmp_path / "copy").y) == 20_000


@pytest.mark.realtime
def test_after_kill_9_all_but_the_last_second_opens(tmp_path):
    (tmp_path / "die.py").write_text("import os\ndef step(s): return os.kill(os.getpid(), 9) if s.time_s > 2 else [9]")
    flags = ["--simulate", "motor", "--arm", "--controller", "die.py:step", "--record", "r"]
    # Capturing the output also waits for the recorder, which holds the same pipes.
    process = subprocess.run([sys.executable, "-m", "rtsid", "run", *flags], cwd=tmp_path, capture_output=True)
    assert process.returncode == -9
    assert read_recording(tmp_path / "r").ticks["time_s"][-1] > 1


def test_a_run_that_gets_no_sample_leaves_the_path_as_it_was(tmp_path):
    (tmp_path / "old.rec").write_bytes(b"yesterday")
    for name in ("old.rec", "new.rec"):
        assert Motor(report=lambda *_: []).run(record=tmp_path / name, overwrite=True).fault
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old.rec": b"yesterday"}
    Motor().run(record=tmp_path / "old.rec", overwrite=True)
    assert len(read_recording(tmp_path / "old.rec").y) == 100


def test_format_2_opens_with_its_further_file_and_what_the_run_began_with(cli):
    assert len(read_recording(STORED / "format-2.rec").y) == 20
    assert cli("replay", STORED / "format-2.rec", "--json").json["samples"] == 120
