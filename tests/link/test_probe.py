import tomllib
from types import SimpleNamespace

import numpy as np
import pytest
from boards import Script, TappedPort, TclabBoard, plugged_in

from rtsid.adapters import survey
from rtsid.emulator import Bench
from rtsid.runtime.clock import SimulatedClock
from rtsid.runtime.rigfile import load_settings


class Uart(TappedPort):
    """At any rate but the board's, it hands over noise."""

    def __init__(self, board, true_baud):
        super().__init__(board, SimulatedClock())
        self._true_baud, self._rng = true_baud, np.random.default_rng(0)

    def set_baud(self, baud):
        self.baud = baud
        return True

    def read(self):
        data = super().read()
        return data if self.baud == self._true_baud else self._rng.bytes(len(data))


@pytest.fixture
def probe(cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(board, *flags, baud=115200):
        run.port = Uart(board, baud)
        monkeypatch.setattr(survey, "SerialPort", lambda name, baud: run.port.set_baud(baud) and run.port)
        return cli("probe", "board", *flags)

    return run


@pytest.mark.parametrize("protocol", ["text", "framed"])
@pytest.mark.parametrize("baud", [115200, 9600, 1_000_000])
def test_it_finds_the_baud_rate_format_rate_and_noise_and_writes_no_byte(probe, protocol, baud):
    found = probe(Bench(protocol=protocol, noise=2, rate_hz=40), "--json", "--seconds", 10, baud=baud).json
    assert (found["baud"], found["protocol"], found["rate"]) == (baud, protocol, 40)
    assert {name: signal["role"] for name, signal in found["signals"].items()} == {"speed": "output", "pwm": "input"}
    assert found["signals"]["speed"]["noise"] == pytest.approx(2, rel=0.15)
    assert not probe.port.writes
    settings = load_settings("RIG.toml", {})
    assert (settings.baud, settings.rate, settings.outputs, settings.arm) == (baud, 40, ("speed",), False)


def test_it_measures_jitter_and_is_not_fooled_by_movement_or_a_slow_sensor(probe):
    rng = np.random.default_rng(0)
    lines = [f"angle:{100 * np.sin(k / 40) + rng.normal():.2f},temp:{k // 10}\n".encode() for k in range(999)]
    script = Script((0.1 + k / 50 + rng.normal(0, 0.002), line) for k, line in enumerate(lines))
    found = probe(script, "--json", "--seconds", 15).json
    assert found["arrival_jitter_ms"] == pytest.approx(2 * 2**0.5, rel=0.15)
    assert found["signals"]["angle"]["noise"] == pytest.approx(1, rel=0.15)
    assert found["signals"]["temp"]["changes_hz"] == pytest.approx(5, rel=0.05)


def test_a_slow_rig_with_a_banner_and_a_header_is_understood(probe, tmp_path):
    script = Script.printing(
        ["Oven v3", 'Zeit (ms);Temp "A" [°C];heater', *(f"{2000 * k};2{k};5" for k in range(9))], 0.5
    )
    assert 'Temp "A"' in probe(script).out
    stored = tomllib.loads((tmp_path / "RIG.toml").read_text())
    assert (stored["rate"], stored["outputs"], stored["inputs"]) == (0.5, ['Temp "A" [°C]'], ["heater"])


def test_a_tclab_is_only_asked_for_its_readings(probe):
    found = probe(TclabBoard(), "--protocol", "tclab", "--json").json
    assert list(found["signals"]) == ["T1", "T2", "Q1", "Q2"]
    assert b"Q" not in probe.port.written


@pytest.mark.parametrize(
    ("lines", "baud", "cause"),
    [
        ([], 115200, "sent nothing"),
        (["Press a key to start"] * 900, 115200, "Press a key"),
        (["1,2,3"] * 9000, 7, "baud"),
    ],
)
def test_a_port_without_samples_gets_one_message(probe, lines, baud, cause):
    outcome = probe(Script.printing(lines), baud=baud)
    assert outcome.status == 2 and cause in outcome.err


def test_a_rig_file_is_never_replaced_by_surprise(probe, tmp_path):
    (tmp_path / "RIG.toml").write_text("mine")
    assert "was kept" in probe(Bench()).out
    assert probe(Bench(), "--to", "RIG.toml").status == 2
    assert (tmp_path / "RIG.toml").read_text() == "mine"


def test_without_a_port_it_lists_them_usb_first_and_opens_none(cli, monkeypatch):
    ports = [SimpleNamespace(device=name, vid=vid, description="") for name, vid in (("a", None), ("b", 0x2341))]
    monkeypatch.setattr(survey.list_ports, "comports", lambda: ports)
    monkeypatch.setattr(survey, "SerialPort", None)
    assert [port["port"] for port in cli("probe", "--json").json["ports"]] == ["b", "a"]


def test_the_file_that_it_writes_runs_the_rig(probe, cli):
    probe(Bench(protocol="framed"))
    with plugged_in(Bench(protocol="framed")) as port:
        assert cli("run", "RIG.toml", "--arm", "--excite", "--seconds", 0.5).status == 0
    assert port.bench.status().commands == 25
