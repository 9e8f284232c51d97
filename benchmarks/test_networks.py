"""The host's cost of one sample over each link, beside the bare library; and a twin's step."""

import socket
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import can
import cantools
import pytest
from helpers.devices import DBC, MOSQUITTO, Broker, Plc
from pymodbus.client import ModbusTcpClient

import rtsid

LINE = b"speed:512.5\n"
FRAME = can.Message(arbitration_id=256, is_extended_id=False, data=(5125).to_bytes(4, "little"))
SIDES = pytest.mark.parametrize("side", ["rtsid", "bare"])


@contextmanager
def opened(url, send, **settings):
    adapter, done = rtsid.serial_adapter(url, outputs=["speed"], rate_hz=10, **settings), threading.Event()

    def introduce():
        while not done.wait(0.05):
            send()

    (thread := threading.Thread(target=introduce)).start()
    with closing(adapter):
        try:
            adapter.open()
        finally:
            done.set()
            thread.join()
        yield adapter


def speed_of(adapter):
    while not (readings := adapter.read()):
        pass
    return readings[-1].y[0]


def timed(benchmark, read, send=lambda: None):
    assert benchmark.pedantic(read, setup=lambda: send() and None, rounds=1000) == 512.5


@SIDES
@pytest.mark.parametrize("scheme", ["tcp", "udp"])
def test_sockets(benchmark, scheme, side):
    benchmark.group, kind, peers = (
        f"one sample over {scheme}",
        socket.SOCK_STREAM if scheme == "tcp" else socket.SOCK_DGRAM,
        [],
    )

    def send():
        if scheme == "tcp":
            peers[:] = peers or [board.accept()[0]]
            return peers[0].send(LINE)
        peers[:] = peers or [board.recvfrom(9)[1]]
        return board.sendto(LINE, peers[0])

    with socket.socket(type=kind) as board, socket.socket(type=kind) as bare:
        board.bind(("127.0.0.1", 0))
        if scheme == "tcp":
            board.listen()
        if side == "bare":
            bare.connect(board.getsockname())
            bare.send(b"")
            timed(benchmark, lambda: float(bare.recv(99).split(b":")[1]), send)
        else:
            with opened(f"{scheme}://127.0.0.1:{board.getsockname()[1]}", send) as adapter:
                timed(benchmark, lambda: speed_of(adapter), send)
        if scheme == "tcp":
            peers[0].close()


@SIDES
@pytest.mark.benchmark(group="one sample over can")
def test_can(benchmark, side, tmp_path):
    (dbc := tmp_path / "drive.dbc").write_text(DBC)
    with can.Bus("timed", "virtual") as drive:
        if side == "bare":
            with can.Bus("timed", "virtual") as bus:
                decode = cantools.database.load_file(dbc).decode_message
                timed(benchmark, lambda: decode(256, bus.recv(0).data)["Speed"], lambda: drive.send(FRAME))
        else:
            with opened("can://virtual/timed", lambda: drive.send(FRAME), dbc=dbc) as adapter:
                timed(benchmark, lambda: speed_of(adapter), lambda: drive.send(FRAME))


@SIDES
@pytest.mark.skipif(not MOSQUITTO, reason="needs mosquitto")
@pytest.mark.benchmark(group="one sample over mqtt, from its publishing")
def test_mqtt(benchmark, side, tmp_path):
    def through(arrived, read):
        arrived.clear()
        device.publish("speed", "512.5")
        arrived.wait()
        return read()

    with Broker(tmp_path) as broker:
        clients = [device := broker.client("none", print)]
        if side == "bare":
            values, arrived = [], threading.Event()
            clients.append(
                broker.client("speed", lambda message: (values.append(float(message.payload)), arrived.set()))
            )
            timed(benchmark, lambda: through(arrived, values.pop))
        else:
            with opened(f"mqtt://localhost:{broker.port}", lambda: device.publish("speed", "512.5")) as adapter:
                timed(benchmark, lambda: through(adapter._news, lambda: speed_of(adapter)))
        for client in clients:
            client.disconnect()
            client.loop_stop()


@SIDES
@pytest.mark.benchmark(group="one sample over modbus, from its request")
def test_modbus(benchmark, side, tmp_path):
    def asked():
        adapter._hear(0, adapter._start(fetch()).result())
        return speed_of(adapter)

    async def fetch():
        async with adapter._exchange():
            return await adapter._fetch(adapter._reads[0])

    plc = Plc(tmp_path)
    plc.report(512.5)
    plc.plug()
    if side == "bare":
        with ModbusTcpClient("127.0.0.1", port=int(plc.url.rpartition(":")[2])) as client:
            timed(benchmark, lambda: client.read_input_registers(0).registers[0] / 10)
    else:
        with opened(plc.url, time.time, addresses={"speed": "input:0*0.1"}) as adapter:
            timed(benchmark, asked)
    plc.unplug()


@pytest.mark.parametrize("side", ["twin", "state_space"])
@pytest.mark.benchmark(group="one step of a learned motor from Python")
def test_twin(benchmark, side):
    model = rtsid.logs.fit(Path(__file__).parents[1] / "examples/motor.csv", ["speed"], ["pwm"]).model
    rig, system = rtsid.SimulatedRig(model), model.state_space
    state = system.filter([[0]], [[0]])[0]
    rig.read()

    def twin():
        rig.write([200])
        return rig.read()[0].y

    assert benchmark(twin if side == "twin" else lambda: system.output(system.step(state, [200]), [200]))[0] > 50
