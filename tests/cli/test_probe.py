import json
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.boards import Link, Script, TappedPort, TclabBoard, plugged_in, quick_models

from rtsid.adapters import probe as probing
from rtsid.adapters.frames import Greeting, Role, Sample, encode
from rtsid.emulator import Bench
from rtsid.errors import InputError
from rtsid.runtime.clock import SimulatedClock
from rtsid.runtime.rigfile import load_settings

ROM_BAUD = 115200
ROM_LOG = """ets Jul 29 2019 12:21:46

rst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)
configsip: 0, SPIWP:0xee
clk_drv:0x00,q_drv:0x00,d_drv:0x00,cs0_drv:0x00,hd_drv:0x00,wp_drv:0x00
mode:DIO, clock div:1
load:0x3fff0030,len:1184
load:0x40078000,len:13232
ho 0 tail 12 room 4
load:0x40080400,len:3028
entry 0x400805e4
"""
IDF_LOG = "".join(
    [f"\x1b[0;32mI ({30 + k}) boot: {k} nvs WiFi data 01 02 0000{k}000 00006000\x1b[0m\n" for k in range(4)]
    + [f"I ({90 + k}) esp_image: segment {k}: paddr=0001002{k} vaddr=3f40002{k} size=0a{k}h map\n" for k in range(6)]
    + ["I (300) cpu_start: Pro cpu up.\n", "I (310) cpu_start: cpu freq: 160000000 Hz\n"]
)
boot_logs = pytest.mark.parametrize("log", [ROM_LOG, ROM_LOG + IDF_LOG], ids=["ROM", "ROM and IDF"])


def after_boot(log, board, setup_s=0.3):
    """A script of the log at the ROM's baud rate, and then of what the board sends in a minute."""
    data = log.replace("\n", "\r\n").encode()
    chunks = [(0.06 + at * 10 / ROM_BAUD, data[at : at + 23]) for at in range(0, len(data), 23)]
    booted_s = chunks[-1][0] + 0.01
    while (now := board.next_event_s) < 60:
        board.advance(now)
        chunks.append((booted_s + setup_s + now, board.take()))
    script = Script(chunks)
    script.booted_s = booted_s
    return script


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
        sent_at = ROM_BAUD if self.now() < getattr(self.bench, "booted_s", 0) else self._true_baud
        return data if self.baud == sent_at else self._rng.bytes(len(data))


@pytest.fixture
def probe(cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(board, *flags, baud=115200):
        run.port = Uart(board, baud)
        monkeypatch.setattr(probing, "SerialPort", lambda name, baud: run.port.set_baud(baud) and run.port)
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
    monkeypatch.setattr(probing.list_ports, "comports", lambda: ports)
    monkeypatch.setattr(probing, "SerialPort", None)
    assert [port["port"] for port in cli("probe", "--json").json["ports"]] == ["b", "a"]


def test_the_file_that_it_writes_runs_the_rig(probe, cli):
    probe(Bench(protocol="framed"))
    with plugged_in(Bench(protocol="framed")) as port:
        assert cli("run", "RIG.toml", "--arm", "--excite", "--seconds", 0.5).status == 0
    assert port.bench.status().commands == 25


@boot_logs
@pytest.mark.parametrize("protocol", ["text", "framed"])
@pytest.mark.parametrize(
    ("baud", "rate_hz", "setup_s"), [(115200, 50, 0.05), (115200, 0.5, 4), (9600, 10, 0.3), (921600, 2, 4)]
)
def test_a_boot_log_is_not_taken_for_the_sketch(probe, log, protocol, baud, rate_hz, setup_s):
    board = after_boot(log, Bench(protocol=protocol, noise=1, rate_hz=rate_hz), setup_s)
    found = probe(board, "--json", baud=baud).json
    assert (found["protocol"], found["baud"], found["rate"]) == (protocol, baud, rate_hz)
    assert list(found["signals"]) == ["speed", "pwm"]
    assert probe.port.now() < 25


@boot_logs
@pytest.mark.parametrize(
    ("lines", "names"),
    [
        (["21.5"] * 20, ["col1"]),
        (["21.5 80"] * 20, ["col1", "col2"]),
        (["21.5,80"] * 20, ["col1", "col2"]),
        (["temp,pwm"] + ["21.5,80"] * 20, ["temp", "pwm"]),
    ],
)
def test_a_boot_log_is_no_header_and_hides_none(probe, log, lines, names):
    assert list(probe(after_boot(log, Script.printing(lines, rate_hz=1)), "--json").json["signals"]) == names


def test_a_boot_log_with_no_sketch_after_it_gets_one_message(probe):
    outcome = probe(after_boot(ROM_LOG, Script([])))
    assert outcome.status == 2 and "no steady lines" in outcome.err and "entry 0x400805e4" in outcome.err


def test_a_run_waits_for_the_frames_after_a_boot_log_and_a_slow_setup():
    result = Link(after_boot(ROM_LOG, Bench(protocol="framed"), setup_s=4)).run(seconds=0.2)
    assert (result.fault, result.model.outputs) == (None, ("speed",))


@pytest.mark.parametrize("rate_hz", [0.1, 50])
def test_a_run_without_outputs_lists_the_names_of_the_sketch_and_not_those_of_its_boot_log(rate_hz):
    with pytest.raises(InputError, match='prints "micros", "speed" and "pwm"'):
        Link(after_boot(ROM_LOG, Bench(rate_hz=rate_hz))).adapter.open()


def test_the_file_keeps_a_header_that_the_sketch_will_not_print_again(probe, cli):
    rows = [f"{20 * k};{k % 7},5;0" for k in range(999)]
    probe(Script.printing(["Zeit (ms);Temp [°C];pwm", *rows]))
    with plugged_in(Script.printing(rows)):
        assert cli("run", "RIG.toml", "--seconds", 0.2, "--json").json["samples"] >= 10
    with plugged_in(Script.printing(rows)):
        assert "--columns" in cli("run", "--port", "board", "--outputs", "Temp").err


ESCAPES = "\x1b]0;x\x07\x9b2J\u202e"


def escaping_frames():
    signals = [(Role.OUTPUT, f"\x1b[31mv{ESCAPES}", "\x1b[2Jrpm\r"), (Role.INPUT, "pwm\x1bc", "\x9b")]
    greetings = [encode(Greeting(1, 20_000, 100_000, 2, i, *s, 0.0, 9.0, 0.0)) for i, s in enumerate(signals)]
    samples = [encode(Sample(k, 20_000 * k, 0, [1.0 + 99 * (k > 300), 0.0])) for k in range(400)]
    return Script((0.1 + k / 50, b"".join(greetings) + sample) for k, sample in enumerate(samples))


@pytest.mark.slow
@pytest.mark.parametrize(
    "board",
    [
        escaping_frames,
        lambda: Script.printing([json.dumps({f"v{ESCAPES}": 1, "w": 2})] * 400),
        lambda: Script.printing([json.dumps({"v": {ESCAPES: f"1 V{ESCAPES}"}, "w": 2})] * 400),
        lambda: Script.printing([f"v{ESCAPES}:1 {ESCAPES},w:2"] * 400),
        lambda: Script.printing([f"v{ESCAPES},w [{ESCAPES}],note{ESCAPES}", *["1,2,ok"] * 400]),
        lambda: Script.printing([f"Press any key, or wait a while for the menu to come {ESCAPES}"] * 900),
    ],
    ids=["frames", "JSON", "nested JSON", "labels", "header", "log"],
)
def test_a_boards_escape_codes_reach_neither_a_terminal_nor_a_rig_file(probe, cli, board, tmp_path):
    outcomes = [probe(board(), "--json"), probe(board())]
    for flags in (["RIG.toml"], ["RIG.toml", "--json"], ["--port", "b"], ["--port", "b", "--outputs", "absent"]):
        with plugged_in(board()), quick_models():
            outcomes.append(cli("run", *flags, "--seconds", 6.5))
    shown = "".join(outcome.out + outcome.err for outcome in outcomes)
    shown += "".join(path.read_text() for path in tmp_path.glob("RIG.toml"))
    assert shown.replace("\n", "").isprintable()
    assert "\\u001b" not in shown


def test_the_name_that_a_usb_device_gives_itself_is_listed_without_escape_codes(cli, monkeypatch):
    monkeypatch.setattr(
        probing.list_ports, "comports", lambda: [SimpleNamespace(device="a", vid=1, description=ESCAPES)]
    )
    assert cli("probe", "--json").json["ports"][0]["description"].isprintable()
