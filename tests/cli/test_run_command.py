import json
import os
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pytest
from helpers.scripted_rig import Motor

import rtsid
from rtsid.files import write_atomically
from rtsid.runtime.rigfile import Settings, load_settings

RIG = 'version = 1\nport = "/x"\nrate = 20\ninputs = ["pwm=0:255"]\noutputs = ["speed", "amps"]\n'
ADAPTER = """
import rtsid
class Board(rtsid.Adapter):
    def read(self):
        return [rtsid.Reading([1.0])]
    def write(self, command):
        with open("commands", "a") as file:
            print(command[0], file=file)
def full(sample):
    print("chatter")
    return [999]
"""
BOARD = ["--adapter", "board.py:Board", "--inputs", "pwm=0:255", "--outputs", "speed", "--controller", "board.py:full"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "board.py").write_text(ADAPTER)
    return tmp_path


@pytest.mark.parametrize(
    "content",
    [
        RIG.encode(),
        RIG.replace("\n", "\r\n").encode("utf-8-sig"),
        RIG.encode("utf-16"),
        b'Port = "/x"\nRATE = "20"\ninputs = "pwm=0:255"\noutputs = "speed, amps"\n',
        b'port = "/x"\nrate = 20.0\noutputs = ["speed,amps"]\n[inputs]\npwm = [0, 255]\n',
    ],
)
def test_a_rig_file_as_people_write_it(content, folder):
    (folder / "RIG.toml").write_bytes(content)
    expected = Settings(port="/x", rate=20, inputs=("pwm=0:255",), outputs=("speed", "amps"))
    assert load_settings("RIG.toml", {}) == expected


def test_flags_win_and_paths_lie_beside_the_rig_file(folder):
    (folder / "rigs").mkdir()
    (folder / "rigs/a.toml").write_text(RIG + 'arm = true\ncontroller = "pid.py:Pid"\n')
    settings = load_settings("rigs/a.toml", {"rate": 30.0, "arm": False, "baud": None, "inputs": []})
    assert (settings.rate, settings.arm, settings.inputs) == (30, False, ("pwm=0:255",))
    assert settings.controller == "rigs/pid.py:Pid"


def test_every_flag_is_a_key(cli):
    help_text = cli("run", "--help").out
    assert all(f"--{key.replace('_', '-')} " in help_text for key in set(Settings.__struct_fields__) - {"version"})


def test_a_mutated_rig_file_gives_settings_or_one_message(folder):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        content, at = bytearray(RIG.encode()), rng.integers(len(RIG))
        content[at : at + rng.integers(4)] = rng.choice([b"[", b"{", b'"', b"\xff", b"=", b"\n", b"7", b"[" * 2000])
        (folder / "RIG.toml").write_bytes(content)
        try:
            load_settings("RIG.toml", {})
        except rtsid.InputError as error:
            refused += 1
            assert "\n" not in str(error)
    assert 100 < refused < 300


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.toml", "absent.toml"),
        ("board.py", "not a TOML file"),
        ("--prot x", "--prot"),
        ("", "--port"),
        ("--port absent --outputs speed", "absent"),
        ("--simulate motor --rate 5000", "5000"),
        ("--simulate motor --seconds -1", "seconds"),
        ("--simulate motor --inputs pwm=9:1", "pwm"),
        ("--simulate motor --controller board.py:absent", "absent"),
        ("--simulate motor --save board.py", "exists"),
        ("--simulate motor --save no/folder", "no folder"),
        ("--simulate motor --save a --record a", "same file"),
        ("--simulate motor --arm --track rpm=3", "rpm"),
        ("--simulate motor --plant polecart", "--outputs"),
    ],
)
def test_a_wrong_call_gets_one_message(arguments, cause, cli):
    outcome = cli("run", *arguments.split())
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert cause in outcome.err


def test_a_misspelt_key_is_named(cli, folder):
    (folder / "RIG.toml").write_text("ouputs = 'speed'")
    outcome = cli("run", "RIG.toml", "--json")
    assert 'Did you mean "outputs"' in outcome.err
    assert (outcome.status, outcome.json["ticks"]) == (2, 0)


@pytest.mark.parametrize("flags", [[], ["--excite"], ["--no-arm"]])
def test_no_command_without_arm(flags, cli, folder):
    outcome = cli("run", *BOARD, *flags, "--seconds", 0.2, "--json")
    assert (outcome.status, outcome.json["ticks"] + outcome.json["missed"]) == (0, 10)
    assert not (folder / "commands").exists()


@pytest.mark.parametrize(
    ("call", "status", "driven"),
    [("run", 2, False), ("run --no-arm", 0, False), ("profile", 0, False), ("run --arm", 0, True)],
)
def test_arm_in_a_rig_file_never_moves_the_rig_by_itself(call, status, driven, cli, folder):
    (folder / "RIG.toml").write_text('adapter = "board.py:Board"\ninputs = "pwm=0:9"\noutputs = "a"\narm = true')
    outcome = cli(*call.split(), "RIG.toml", "--seconds", 0.2)
    assert (outcome.status, (folder / "commands").exists()) == (status, driven)
    assert ("Pass --arm" in outcome.err) == bool(status)


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_file_that_appears_during_the_run_is_replaced_only_with_overwrite(overwrite, cli, folder, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    (folder / "rival.py").write_text("import pathlib\ndef step(_):\n    return pathlib.Path('m').write_text('theirs')")
    flags = ["--controller", "rival.py:step", "--save", "m", *["--overwrite"] * overwrite]
    outcome = cli("run", "--simulate", "motor", "--seconds", 0.2, *flags)
    assert (outcome.status, (folder / "m").read_bytes() == b"theirs") == (int(not overwrite), not overwrite)
    (saved,) = [folder / "m"] if overwrite else folder.glob("rtsid-*/m")
    assert rtsid.load(saved).samples > 0
    assert overwrite or str(saved) in outcome.err


def test_a_file_that_appears_while_the_rig_opens_is_not_recorded_over(folder):
    motor = Motor()
    motor.open = lambda: (folder / "r").write_text("theirs")
    with pytest.raises(rtsid.InputError, match="exists"):
        motor.run(record=folder / "r")
    assert (folder / "r").read_text() == "theirs"


def test_a_file_is_also_kept_on_a_disk_without_hard_links(folder, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    write_atomically("m", b"first", overwrite=False)
    with pytest.raises(rtsid.InputError, match="--overwrite"):
        write_atomically("m", b"second", overwrite=False)
    assert {path.name for path in folder.iterdir()} == {"board.py", "m"}
    assert (folder / "m").read_bytes() == b"first"


def test_with_standard_error_closed_the_json_stays_whole():
    call = [sys.executable, "-m", "rtsid", "run", *BOARD, "--seconds", "0.2", "--json"]
    out = subprocess.run(["sh", "-c", 'exec "$@" 2>&-', "sh", *call], capture_output=True, check=True).stdout
    assert json.loads(out)["fault"] is None


@pytest.mark.realtime
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_ends_the_run_safe_and_saved(number, folder):
    command = [sys.executable, "-m", "rtsid", "run", *BOARD, "--arm", "--save", "m", "--json"]
    options = {"preexec_fn": lambda: signal.signal(number, signal.SIG_DFL)}  # the tests may run under nohup
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options) as process:
        for _ in range(10):
            process.stderr.readline()
        process.send_signal(number)
        out, _ = process.communicate()
    assert process.returncode == 0
    assert rtsid.load("m").samples == json.loads(out)["samples"] > 0
    assert (folder / "commands").read_text().split()[-2:] == ["255.0", "0.0"]
