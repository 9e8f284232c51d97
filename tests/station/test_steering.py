import fcntl
import os
import pty
import signal
import stat
import termios
import threading
from pathlib import Path

import pytest
from helpers.live_run import Run, tracking, until

import rtsid
from rtsid.logs.recording import read_recording

OWN = """
class Own:
    setpoints = {"speed": 100, "gain": 0.1, "profile": [1, 2], 3: 4}

    def step(self, sample):
        return [self.setpoints["speed"] * self.setpoints["gain"]]
"""


def events(path):
    return [text for _, text in read_recording(path).events]


def test_status_set_and_stop(folder, model, cli):
    with tracking(folder, model, "--record=r", "--save=m") as (run, board):
        status = cli("status", "--json").json
        assert (status["armed"], status["setpoints"], list(status["outputs"])) == (True, {"speed": 300}, ["speed"])
        assert stat.S_IMODE(run.socket.stat().st_mode) == 0o600
        assert stat.S_IMODE(run.socket.parent.stat().st_mode) == 0o700
        wrong = {"speed=901": "outside -50:900", "speed=nan": "a number", "speed": "name=value", "pwm=3": '"speed"'}
        for text, cause in (wrong | {"speed=400,rpm=1": '"rpm" has no set-point'}).items():
            outcome = cli("set", text)
            assert (outcome.status, outcome.err.count("\n"), cause in outcome.err) == (2, 1, True)
        assert cli("set", "Speed=450", "--json").json == {"setpoints": {"speed": 450}}
        assert "speed 450" in cli("status").out
        until(lambda: abs(cli("status", "--json").json["outputs"]["speed"] - 450) < 5)
        assert cli("stop").status == 0
        assert rtsid.load(folder / "m").samples > 400
        assert (run.process.wait(), board.status().inputs) == (0, {"pwm": 0})
    changes = [text for text in events(folder / "r") if "from the command line" in text]
    assert changes == ['the set-point of "speed" is now 450, from the command line.', "stopped from the command line."]
    assert (cli("status").status, list(run.socket.parent.iterdir())) == (2, [])


@pytest.mark.realtime
def test_one_of_several_runs_is_chosen_and_a_watched_rig_takes_no_set_point(folder, cli):
    (folder / "own.py").write_text(OWN)
    flags = ["--simulate=motor", "--rate=10", "--outputs=speed=-50:900", "--controller=own.py:Own"]
    with Run(folder, *flags) as watched, Run(folder, *flags, "--arm") as driven:
        outcome = cli("stop")
        assert (outcome.status, f"--run {watched.process.pid} (simulated motor)" in outcome.err) == (2, True)
        for run in (watched, driven):
            until(lambda run=run: cli("status", "--json", "--run", run.process.pid).json["ticks"])
        assert "not armed" in cli("set", "speed=1", "--run", watched.process.pid).err
        watched.process.kill()
        until(lambda: not watched.socket.exists())
        assert "outside" in cli("set", "speed=1000").err
        assert cli("set", "speed=200", "gain=0.2", "--json").json["setpoints"] == {"speed": 200, "gain": 0.2}
        until(lambda: cli("status", "--json").json["commands"] == {"pwm": 40})


@pytest.mark.realtime
def test_stop_does_not_wait_for_a_slow_tick_and_the_run_outlives_its_station(folder, cli):
    with Run(folder, "--simulate=motor", "--rate=0.1", "--record=r") as run:
        until(lambda: cli("status", "--json").json["ticks"])
        assert cli("stop", "--json").json == {"stopped": True, "fault": None}
        assert (run.process.wait(), read_recording(folder / "r").ending["ticks"]) == (0, 1)
    with Run(folder, "--simulate=motor", "--rate=10") as run:
        until(lambda: cli("status", "--json").json["ticks"])
        children = Path(f"/proc/{run.process.pid}/task/{run.process.pid}/children").read_text().split()
        os.kill(int(children[0]), signal.SIGKILL)  # the station starts first
        until(lambda: "still stops the run" in run.printed)
        assert run.process.poll() is None
        assert "has ended without an answer" in cli("stop").err
        assert (run.process.wait(), run.socket.exists()) == (0, False)


@pytest.mark.parametrize("mode", [0o755, None])
def test_a_folder_that_others_could_enter_is_not_used(mode, folder, cli):
    (folder / "elsewhere").mkdir(0o700)
    runs = folder / f"rtsid-{os.getuid()}"
    runs.symlink_to("elsewhere") if mode is None else (runs.mkdir(), runs.chmod(mode))
    assert "not a folder of yours alone" in cli("stop").err
    result = cli("run", "--simulate=motor", "--seconds=0.1", "--json").json
    assert (result["fault"], any("cannot reach" in event["text"] for event in result["events"])) == (None, True)


@pytest.mark.realtime
def test_keys_steer_and_stop_and_the_terminal_is_left_as_it_was(folder, model, cli):
    keyboard, terminal = pty.openpty()
    before, shown = termios.tcgetattr(terminal), bytearray()

    def watch():
        while b"samples learned" not in shown:
            shown.extend(os.read(keyboard, 4096))

    def setpoint():
        return cli("status", "--json").json["setpoints"]["speed"]

    threading.Thread(target=watch, daemon=True).start()
    options = dict.fromkeys(("stdin", "stdout", "stderr"), terminal) | {"environment": {"TERM": "xterm"}}
    options |= {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    with tracking(folder, model, "--record=r", **options) as (run, _):
        until(lambda: b"q stops" in shown and termios.tcgetattr(terminal) != before)
        os.write(keyboard, b"1,5\r")
        until(lambda: b"is not a number" in shown)
        os.write(keyboard, b"4500\x7f\r")
        until(lambda: setpoint() == 450)
        os.write(keyboard, b"\x1b[B\x1b[B")
        until(lambda: 430 <= setpoint() <= 432)
        os.write(keyboard, b"q")
        assert run.process.wait() == 0
    assert termios.tcgetattr(terminal) == before
    assert sum("from the keyboard" in text for text in events(folder / "r")) == 4
