import configparser
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rtsid
from rtsid.logs.recording import read_recording
from rtsid.runtime import host


@pytest.mark.parametrize(("reading", "throttled"), [("0\n", False), ("1\n", True)])
@pytest.mark.parametrize(
    "flag",
    [
        "devices/platform/soc/soc:firmware/get_throttled",
        "devices/platform/soc@107c000000/soc@107c000000:firmware/get_throttled",
        "class/hwmon/hwmon1/in0_lcrit_alarm",
    ],
    ids=["Pi 4", "Pi 5", "only the voltage alarm"],
)
def test_throttling_is_named_once(flag, reading, throttled, tmp_path):
    files = {
        "class/hwmon/hwmon0/name": "cpu_thermal\n",
        "class/hwmon/hwmon1/name": "rpi_volt\n",
        "class/hwmon/hwmon1/in0_lcrit_alarm": "0\n",
    }
    for name, text in (files | {flag: reading}).items():
        (tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sys" / name).write_text(text)
    assert sum("throttled" in finding for finding in host.findings(None, tmp_path)) == throttled


def test_the_service_waits_for_its_board():
    """`After` only orders a device that something else has asked for."""
    service = configparser.ConfigParser(interpolation=None)
    service.read(Path(__file__).parents[2] / "examples/rtsid.service")
    assert service["Unit"]["Wants"] == service["Unit"]["After"] == "dev-ttyACM0.device"


@pytest.mark.realtime
def test_the_service_resumes_its_model_and_drives_nothing(tmp_path):
    service = configparser.ConfigParser(interpolation=None)
    service.read(Path(__file__).parents[2] / "examples/rtsid.service")
    *shell, line = shlex.split(service["Service"]["ExecStart"].replace("%%", "%").replace("$$", "$"))
    line = line.replace("/home/pi/rtsid/.venv/bin/rtsid", f"{sys.executable} -P -m rtsid")
    (tmp_path / "RIG.toml").write_text("simulate = 'motor'\ntrack = 'speed=300'\nseconds = 0.2")
    samples = 0
    for _ in range(2):
        samples += json.loads(subprocess.check_output([*shell, line], cwd=tmp_path))["samples"]
        (recording,) = tmp_path.glob("*.rec")
        assert np.isnan(read_recording(recording).commands).all()
        recording.unlink()
    assert rtsid.load(tmp_path / "rig.model").samples == samples
