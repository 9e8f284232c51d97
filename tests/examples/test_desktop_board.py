"""A sketch compiled for this computer, by examples/desktop_board."""

import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.realtime
def test_its_port_goes_when_it_is_ended(tmp_path):
    program, port = tmp_path / "speed_pid", tmp_path / "board"
    sketch = ROOT / "firmware_bridge/examples/SpeedPid/SpeedPid.ino"
    subprocess.run([ROOT / "examples/desktop_board/build", sketch, program], check=True)
    with subprocess.Popen([program, port]) as board:
        while not port.exists() and board.poll() is None:
            time.sleep(0.05)
        board.terminate()
    assert board.returncode == 0 and not port.is_symlink()
