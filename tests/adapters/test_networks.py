"""TCP, UDP, CAN, MQTT and Modbus, in real time, against a loopback board, a virtual bus, mosquitto and pymodbus."""

import contextlib
import itertools
import json
import math
import struct
import subprocess
import sys

import numpy as np
import pytest
from helpers.boards import quick_models, said
from helpers.devices import (
    DBC,
    DEVICES,
    MOSQUITTO,
    RATE_HZ,
    CanDrive,
    MqttDevice,
    Plc,
    SerialCanDrive,
    SerialPlc,
    TcpBoard,
    UdpBoard,
    free_port,
    until,
)

import rtsid
from rtsid.logs.formats.can_bus import described
from rtsid.plants import Motor

needs_mosquitto = pytest.mark.skipif(not MOSQUITTO, reason="needs mosquitto")


@pytest.fixture(scope="module")
def model():
    pwm = np.random.default_rng(0).uniform(0, 255, (40, 1)).repeat(15, axis=0)
    identifier = rtsid.Identifier(["speed"], ["pwm"], 1 / RATE_HZ)
    speed = Motor(dt=1 / RATE_HZ).simulate([0], pwm) + np.random.default_rng(1).normal(0, 1, pwm.shape)
    identifier.observe_many(speed, pwm)
    return identifier.model()


def run_until(done, adapter, controller=None):
    """The run ends once `done(status)`, with the fault "done" if it has no other."""

    def watch(status):
        if done(status):
            raise rtsid.RigError("done")

    with quick_models():
        return rtsid.run(adapter, controller, arm=controller is not None, seconds=40, watch=watch)


@contextlib.contextmanager
def armed_program(device, folder, step, *flags):
    (folder / "own.py").write_text(step)
    command = [sys.executable, "-m", "rtsid", "run", "--port", device.url, "--outputs=speed", "--inputs=pwm=0:255"]
    with subprocess.Popen([*command, "--arm", "--controller=own.py:step", "--json", *flags], cwd=folder) as program:
        try:
            yield program
        finally:
            program.kill()


@pytest.mark.realtime
@pytest.mark.parametrize("link", [pytest.param(n, marks=needs_mosquitto if n == "mqtt" else ()) for n in DEVICES])
def test_track_holds_a_motor_and_once_the_link_has_died_only_the_safe_value_arrives(link, model, tmp_path):
    with DEVICES[link](tmp_path) as device:
        device.loss = device.lateness = 0.04
        speeds, after = [], []

        def done(status):
            if len(speeds) < 10 or speeds[-10:] != pytest.approx([400] * 10, rel=0.05):
                speeds.append(device.speed)
            elif status.armed:
                device.unplug()
            elif not device.plugged:
                after.append(device.pwm)
                device.plug()
            else:
                after.append(device.pwm)
            return after[-1:] == [0]

        result = run_until(done, device.adapter(), rtsid.Track({"speed": 400}, model))
    assert speeds[-10:] == pytest.approx([400] * 10, rel=0.05), said(result)
    assert "stopped taking commands" in result.fault or 'no reading of "speed"' in result.fault
    assert after[0] > 50 and set(after) == {after[0], 0}
    assert "reset" not in said(result)


@pytest.mark.realtime
@pytest.mark.parametrize("protocol", ["text", "framed"])
def test_a_sample_that_was_overtaken_is_dropped_and_an_unarmed_run_sends_only_empty_datagrams(protocol, tmp_path):
    with UdpBoard(tmp_path, protocol) as board:
        board.lateness, adapter = 0.3, board.adapter()
        result = run_until(lambda status: adapter.counts["samples out of order"] >= 5, adapter)
    assert result.fault == "done" and "reset" not in said(result)
    assert (np.diff(result.trace.time_s) > 0).all()
    assert set(board.received) == {b""}


@pytest.mark.realtime
def test_a_text_command_that_is_overtaken_or_replayed_is_never_applied(tmp_path):
    with UdpBoard(tmp_path) as board:
        board.lateness, rising = 0.3, itertools.count(30)
        result = run_until(lambda status: len(board.commands) > 25, board.adapter(), lambda sample: next(rising))
        for datagram in board.received[::-1]:
            board.deliver(datagram)
            assert board.pwm == 0
    applied, sent = board.commands[: board.commands.index(0)], [line for line in board.received if b"@" in line]
    assert result.fault == "done" and (np.diff(applied) > 0).all() and len(applied) < len(set(sent))


@pytest.mark.realtime
def test_a_sketch_without_stamps_is_driven_over_udp_only_on_request(cli, tmp_path):
    with UdpBoard(tmp_path, stamps=False) as board:
        run = ["run", "--port", board.url, "--outputs=speed", "--inputs=pwm=0:255", "--seconds=0.5", "--no-realtime"]
        refused, watched = cli(*run, "--arm", "--excite"), cli(*run, "--json")
        assert (refused.status, watched.status, set(board.received)) == (2, 0, {b""}) and '"stamp"' in refused.err
        assert cli(*run, "--arm", "--waveform=step", "--option=stamps=false", "--json").status == 0
    assert b"0\n" in board.received and not any(b"@" in line for line in board.received)


def test_the_command_line_drives_a_board_over_tcp(cli, tmp_path):
    with TcpBoard(tmp_path, "framed") as board:
        outcome = cli("run", "--port", board.url, "--arm", "--waveform=step", "--seconds=1", "--no-realtime", "--json")
        until(lambda: not board.bench.status().armed)
    assert outcome.status == 0 and board.bench.status().commands > 5


@pytest.mark.realtime
def test_can_signals_come_at_their_own_rates_and_the_one_that_stops_is_named(tmp_path):
    with CanDrive(tmp_path) as drive:
        signals = {"outputs": ["speed", "heat"], "addresses": {"heat": "Heat.Temperature"}, "rate_hz": None}
        adapter = drive.adapter(**signals, options={"Command.Mode": 3})

        def done(status):
            drive.reports_heat = status.samples < 20
            return not status.armed

        result = run_until(done, adapter, lambda sample: 100.3)
        until(lambda: drive.pwm == 0)
    assert result.fault.startswith('no reading of "heat" for')
    assert adapter.rig.rate_hz == pytest.approx(RATE_HZ, rel=0.3)
    assert set(result.trace["heat"][:20]) - {math.nan} >= {25} and result.model.units == {
        "speed": "rpm",
        "heat": "degC",
    }
    assert (set(drive.commands), drive.modes, result.trace["pwm"][5]) == ({100.5, 0}, {3}, 100.5)


@pytest.mark.realtime
@needs_mosquitto
def test_mqtt_takes_json_ignores_a_retained_reading_and_retains_no_command(tmp_path):
    class Tasmota(MqttDevice):
        topic = "cmnd/#"

        def report(self, speed):
            self.client.publish("tele/SENSOR", json.dumps({"Probe": [{"Rpm": speed}]}))
            self.client.publish("tele/SENSOR", "not JSON")

    with Tasmota(tmp_path) as device:
        device.client.publish("tele/SENSOR", '{"Probe": [{"Rpm": 9999}]}', 1, retain=True).wait_for_publish()
        device.client.publish("lab/door", "ON", 1, retain=True).wait_for_publish()
        addresses = {"speed": "tele/SENSOR#Probe.0.Rpm", "pwm": "cmnd/drive#set.duty"}
        adapter, heard = device.adapter(addresses=addresses, inputs=["pwm=0:255", "door"]), []
        hear = adapter._hear
        adapter._hear = lambda place, value: heard.append(value) or hear(place, value)
        result = run_until(lambda status: len(device.messages) > 3, adapter, lambda sample: 99.7)
        until(lambda: device.messages[-1].payload == b'{"set":{"duty":0}}')
        later = []
        late = device.broker.client("cmnd/#", later.append)
        late.publish("cmnd/end", "", 1)
        until(lambda: later)
        late.disconnect()
        late.loop_stop()
    assert [message.topic for message in later] == ["cmnd/end"]
    assert (device.messages[0].payload, device.messages[0].qos) == (b'{"set":{"duty":100}}', 0)
    assert 9999 not in heard and set(result.trace["door"]) == {1} and result.counts["messages without a number"]


@pytest.mark.realtime
@needs_mosquitto
def test_the_broker_makes_the_rig_safe_when_the_host_is_killed(tmp_path):
    with MqttDevice(tmp_path) as device, armed_program(device, tmp_path, "def step(sample): return 200") as program:
        until(lambda: device.pwm == 200)
        program.kill()
        until(lambda: device.pwm == 0)


@pytest.mark.realtime
@needs_mosquitto
def test_a_password_comes_from_the_environment_over_tls_and_reaches_no_file_or_message(cli, tmp_path, monkeypatch):
    key, certificate, users, secret = tmp_path / "key", tmp_path / "certificate", tmp_path / "users", "s3cr3t"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject], capture_output=True)
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "lab", secret], check=True)

    class Locked(MqttDevice):
        def prepare(self, client):
            client.tls_set(str(certificate))
            client.username_pw_set("lab", secret)

    with Locked(tmp_path, f"password_file {users}", f"certfile {certificate}", f"keyfile {key}") as device:
        url, trust = device.url.replace("mqtt://", "mqtts://lab@"), f"--option=ca_certs={certificate}"
        flags = ["--outputs=speed", "--seconds=0.3", "--no-realtime", "--json"]
        monkeypatch.setenv("RTSID_MQTT_PASSWORD", f"not {secret}")
        outcomes = [cli("run", "--port", url, *flags, trust)]
        monkeypatch.setenv("RTSID_MQTT_PASSWORD", secret)
        outcomes += [cli("run", "--port", url, *flags), cli("run", "--port", url.replace("@", f":{secret}@"), *flags)]
        outcomes += [cli("run", "--port", url, *flags, trust, "--record", tmp_path / "run.rec")]
    assert [outcome.status for outcome in outcomes] == [2, 2, 2, 0]
    assert "RTSID_MQTT_PASSWORD" in outcomes[0].err and "certificate" in outcomes[1].err
    assert secret not in repr(outcomes) and secret.encode() not in (tmp_path / "run.rec").read_bytes()


ENDINGS = {
    "crash": "ctypes.string_at(0)",
    "kill": "os.kill(os.getpid(), 9)",
    "freeze": "ctypes.PyDLL(None).sleep(999)",  # it keeps the interpreter lock
}
REGISTERS = ["--map=speed=input:0*0.1,pwm=holding:1,trim=holding:2:float32", "--inputs=trim=0:9:1.5"]


def ending_program(device, folder, ending, command, *flags):
    """It drives until the file `end` exists."""
    step = f"import ctypes, os\ndef step(sample): return {ENDINGS[ending]} if os.path.exists('end') else {command}"
    return armed_program(device, folder, step, *flags)


@pytest.mark.realtime
@pytest.mark.parametrize(
    ("board", "ending"),
    [(TcpBoard, "crash"), (UdpBoard, "crash"), (UdpBoard, "freeze"), *((SerialCanDrive, each) for each in ENDINGS)],
)
def test_a_board_gets_its_safe_value_when_the_host_fails(board, ending, tmp_path):
    flags = ["--dbc=drive.dbc"] * (board is SerialCanDrive)
    with board(tmp_path) as device, ending_program(device, tmp_path, ending, 200, *flags) as program:
        until(lambda: device.pwm == 200)
        (tmp_path / "end").touch()
        until(lambda: device.pwm == 0)
        assert (program.poll() is None) if ending == "freeze" else (program.wait() < 0)


@pytest.mark.realtime
@pytest.mark.parametrize(
    ("kind", "ending"), [(Plc, "crash"), (Plc, "kill"), (SerialPlc, "crash"), (SerialPlc, "freeze")]
)
def test_a_plc_gets_all_its_safe_values_when_the_host_fails(kind, ending, tmp_path):
    with kind(tmp_path) as plc, ending_program(plc, tmp_path, ending, [200, 2], *REGISTERS) as program:
        until(lambda: 200 in plc.commands)
        (tmp_path / "end").touch()
        until(lambda: plc.written == {1: [0], 2: list(struct.unpack(">HH", struct.pack(">f", 1.5)))})
        assert (program.poll() is None) if ending == "freeze" else (program.wait() < 0)


@pytest.mark.realtime
def test_the_standby_sends_nothing_in_or_after_a_run_that_ends_well(tmp_path):
    with SerialPlc(tmp_path) as plc, ending_program(plc, tmp_path, "crash", [200, 2], *REGISTERS, "--seconds=3") as run:
        assert run.wait() == 0
    assert plc.commands == [200] * (len(plc.commands) - 1) + [0]


def test_modbus_rtu_on_a_serial_port(tmp_path):
    with SerialPlc(tmp_path) as plc:
        addresses = plc.settings["addresses"] | {"level": "holding:2:float32"}
        adapter = plc.adapter(outputs=["speed", "level"], addresses=addresses, rate_hz=None)
        result = run_until(lambda status: status.outputs.get("speed", 0) > 200, adapter, lambda sample: 150)
    assert (result.fault, plc.commands[0], plc.commands[-1], result.trace["level"][0]) == ("done", 150, 0, 12.5)


def test_a_register_that_the_plc_lacks_is_named(tmp_path):
    with Plc(tmp_path) as plc, pytest.raises(rtsid.InputError, match='refuses to read "pwm", with exception code 2'):
        rtsid.run(plc.adapter(addresses={"speed": "input:0", "pwm": "holding:900"}))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("tcp://127.0.0.1:{free}", "Connection refused"),
        ("tcp://127.0.0.1", "should be tcp://HOST:PORT"),
        ("tcp://127.0.0.1:99999", "should be tcp://HOST:PORT"),
        ("tcp://127.0.0.1:{free} --map speed=3", "--map is for"),
        ("udp://127.0.0.1:{free} --option lisen=3", 'It has "listen"'),
        ("http://127.0.0.1:{free}", "there is no link http://"),
        ("mqtt://127.0.0.1:{free}", "Connection refused"),
        ("mqtt://127.0.0.1:{free} --map speed=lab/+/x", "without wildcards"),
        ("mqtt://127.0.0.1:{free} --map sped=x", '--map names "sped"'),
        ("modbus://127.0.0.1:{free}", '"speed" needs a register'),
        ("modbus://127.0.0.1:{free} --map speed=input:0", "cannot be reached"),
        ("modbus://127.0.0.1:{free} --map speed=input:0,u=holding:1*0.001 --inputs u=0:99", "Narrow the limits"),
        ("modbus://127.0.0.1:{free} --map speed=input:0,u=holding:1 --inputs u=0:9:0.5", "too coarse"),
        ("can://virtual/x", "with --dbc"),
        ("can://nothing/x --dbc {dbc}", "cannot open"),
        ("can://virtual/x --dbc {dbc} --inputs mode=0:3", '"Status.Mode" and "Command.Mode"'),
        ("can://virtual/x --dbc {dbc} --inputs pwm=-5:5", "Command.Pwm holds 0 to"),
    ],
)
def test_a_wrong_address_gets_one_line(flags, cause, cli, tmp_path):
    arguments = flags.format(free=free_port(), dbc=CanDrive(tmp_path).settings["dbc"]).split()
    outcome = cli("run", "--outputs=speed", "--json", "--port", *arguments)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1) and cause in outcome.err


@pytest.mark.parametrize(
    ("scheme", "module", "library"),
    [("can", "can_bus", "can"), ("mqtt", "mqtt", "paho.mqtt.client"), ("modbus", "modbus", "pymodbus")],
)
def test_a_missing_extra_is_named(scheme, module, library, cli, monkeypatch):
    monkeypatch.delitem(sys.modules, f"rtsid.adapters.buses.{module}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    outcome = cli("run", "--port", f"{scheme}://127.0.0.1:{free_port()}", "--outputs=speed", "--json")
    assert outcome.err == f'rtsid: {scheme}:// needs a library: pip install "rtsid[{scheme}]"\n'


def test_your_own_adapter_gets_its_options(cli, tmp_path):
    (tmp_path / "own.py").write_text(
        "import rtsid\nclass Own(rtsid.Adapter):\n    def __init__(self, rig, pin, name, fast=False):\n"
        "        super().__init__(rig)\n        self.events.append(repr((pin, name, fast)))\n"
        "    def read(self): return [rtsid.Reading([1.0])]\n    def write(self, command): pass\n"
    )
    (tmp_path / "rig.toml").write_text(
        'adapter = "own.py:Own"\noutputs = "y"\n[option]\npin = 4\nname = "a,b"\nfast = true'
    )
    outcome = cli("run", tmp_path / "rig.toml", "--seconds=0.1", "--no-realtime", "--json")
    assert outcome.json["events"][0]["text"] == "(4, 'a,b', True)"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_a_dbc_file_keeps_its_units_in_any_usual_encoding(encoding, tmp_path):
    (tmp_path / "drive.dbc").write_text(DBC.replace("degC", "°C"), encoding)
    assert described(tmp_path / "drive.dbc")[257, False].signals[0].unit == "°C"
