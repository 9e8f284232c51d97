"""A motor at the far end of each link, in real time. Only a framed board has a timeout of its own."""

import asyncio
import ctypes
import functools
import getpass
import heapq
import os
import random
import re
import select
import shutil
import socket
import struct
import subprocess
import threading
import time
import tty
import uuid
from contextlib import suppress
from pathlib import Path

import can
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from pymodbus.server import ModbusSerialServer, ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from helpers.uno import WARNINGS, build, build_folder
from rtsid.adapters.connect import serial_adapter
from rtsid.emulator import Bench

MOSQUITTO = shutil.which("mosquitto") or shutil.which("/usr/sbin/mosquitto")
RATE_HZ = 20
MOTOR = {"outputs": ["speed"], "inputs": ["pwm=0:255"], "rate_hz": RATE_HZ}
DBC = """VERSION ""
BU_: HOST DRIVE
BO_ 256 Status: 4 DRIVE
 SG_ Speed : 0|16@1- (0.1,0) [0|0] "rpm" HOST
 SG_ Mode : 16|8@1+ (1,0) [0|0] "" HOST
BO_ 257 Heat: 2 DRIVE
 SG_ Temperature : 7|16@0+ (0.5,-40) [0|0] "degC" HOST
BO_ 2147484160 Command: 4 HOST
 SG_ Pwm : 0|16@1+ (0.5,0) [0|0] "" DRIVE
 SG_ Mode : 16|8@1+ (1,0) [0|0] "" DRIVE
"""


def until(condition, seconds=30):
    give_up = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.01)


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@functools.cache
def _is_fresh():
    """The manual's own check of a stamp."""
    (source,) = re.findall(r"```c\n(.*?)```", (Path(__file__).parents[2] / "docs/networks.md").read_text(), re.S)
    (build_folder() / "fresh.c").write_text(source)
    headers = [f"-includestd{name}.h" for name in ("bool", "int", "lib")]
    build("cc", "-shared", "-fPIC", *WARNINGS, *headers, "-includestring.h", "fresh.c", "-o", "fresh.so")
    function = ctypes.CDLL(str(build_folder() / "fresh.so")).is_fresh
    function.restype = ctypes.c_bool
    return function


class Cable:
    """Two serial ports that are wired to each other."""

    def __init__(self):
        self._near, self._far = os.openpty(), os.openpty()
        self.host, self.device = os.ttyname(self._near[1]), os.ttyname(self._far[1])
        for _, port in (self._near, self._far):
            tty.setraw(port)
        self._done, self._thread = threading.Event(), threading.Thread(target=self._carry, daemon=True)
        self._thread.start()

    def _carry(self):
        near, far = self._near[0], self._far[0]
        for end in (near, far):
            os.set_blocking(end, False)
        while not self._done.is_set():
            for end in select.select([near, far], [], [], 0.05)[0]:
                with suppress(BlockingIOError):
                    os.write(near + far - end, os.read(end, 256))

    def cut(self):
        self._done.set()
        self._thread.join()
        for end in (*self._near, *self._far):
            os.close(end)


class Device:
    """`plugged` is whether the link works."""

    settings = MOTOR

    def __init__(self, folder, protocol="text"):
        self.folder, self.plugged, self.commands = folder, False, []
        self.bench = Bench("motor", protocol, noise=1, rate_hz=RATE_HZ, echo=False, timeout_s=2.5)
        self._lock, self._done = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self.plug()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        self.unplug()

    def adapter(self, **settings):
        return serial_adapter(self.url, **self.settings | settings)

    @property
    def pwm(self):
        return self.bench.status().inputs["pwm"]

    @property
    def speed(self):
        return self.bench.status().outputs["speed"]

    def plug(self):
        with self._lock:
            self.connect()
            self.plugged = True

    def unplug(self):
        with self._lock:
            if self.plugged:
                self.plugged = False
                self.disconnect()

    def connect(self): ...

    def disconnect(self): ...

    def drive(self, pwm):
        self.commands.append(pwm)
        self.bench.receive(b"%f\n" % pwm)

    def exchange(self, sent):
        """Sends what the board has printed, and takes the commands."""
        if sent:
            self.report(float(sent.rpartition(b":")[2]))

    def _run(self):
        started = time.monotonic()
        while not self._done.wait(0.004):
            with self._lock:
                self.bench.advance(time.monotonic() - started)
                self.exchange(self.bench.take())


class TcpBoard(Device):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._port, self._peer = free_port(), None
        self.url = f"tcp://localhost:{self._port}"

    def connect(self):
        self._server = socket.create_server(("127.0.0.1", self._port))
        self._server.setblocking(False)

    def disconnect(self):
        for each in filter(None, (self._peer, self._server)):
            each.close()

    def exchange(self, sent):
        with suppress(OSError):
            self._peer = self._server.accept()[0]
            self._peer.setblocking(False)
        with suppress(OSError, AttributeError):
            self.bench.receive(self._peer.recv(4096))
        with suppress(OSError, AttributeError):
            self._peer.send(sent)


class UdpBoard(Device):
    """In each direction it loses some datagrams, and holds some back until others have overtaken them."""

    loss = lateness = 0.0

    def __init__(self, folder, protocol="text", stamps=True):
        super().__init__(folder, protocol)
        self._is_fresh = _is_fresh() if stamps and protocol == "text" else None
        self._socket, self._host = socket.socket(type=socket.SOCK_DGRAM), None
        self._socket.bind(("127.0.0.1", 0))
        self._socket.setblocking(False)
        self._random, self._under_way, self.received = random.Random(0), [], []
        self.url = f"udp://127.0.0.1:{self._socket.getsockname()[1]}"

    def __exit__(self, *_):
        super().__exit__()
        self._socket.close()

    def exchange(self, sent):
        with suppress(BlockingIOError):
            while True:
                datagram, self._host = self._socket.recvfrom(4096)
                self.received.append(datagram)
                self._carry(datagram, inwards=True)
        if sent and self._host:
            self._carry(re.sub(rb"micros:(\d+)\d{3}", rb"stamp:\1", sent) if self._is_fresh else sent, inwards=False)
        while self._under_way and self._under_way[0][0] <= time.monotonic():
            _, datagram, inwards = heapq.heappop(self._under_way)
            self.deliver(datagram) if inwards else self._socket.sendto(datagram, self._host)

    def deliver(self, datagram):
        with self._lock:
            if not self._is_fresh:
                self.bench.receive(datagram)
            elif datagram and self._is_fresh(datagram, round(1000 * self.bench.status().time_s)):
                self.drive(float(datagram.split()[0]))

    def _carry(self, datagram, inwards):
        if self.plugged and self._random.random() >= self.loss:
            late_s = 2.5 / RATE_HZ * (self._random.random() < self.lateness)
            heapq.heappush(self._under_way, (time.monotonic() + late_s, datagram, inwards))


class CanDrive(Device):
    """Its frames are packed by hand, so that the DBC file is checked too. The temperature comes a quarter as often."""

    def __init__(self, folder):
        super().__init__(folder)
        (folder / "drive.dbc").write_text(DBC)
        self._channel, self._reports, self.modes, self.reports_heat = uuid.uuid4().hex, 0, set(), True
        self.url, self.settings = f"can://virtual/{self._channel}", MOTOR | {"dbc": folder / "drive.dbc"}

    def connect(self):
        self._bus = can.Bus(self._channel, "virtual")

    def disconnect(self):
        self._bus.shutdown()

    def exchange(self, sent):
        while self.plugged and (frame := self._bus.recv(0)):
            assert (frame.arbitration_id, frame.is_extended_id) == (512, True)
            count, mode, _ = struct.unpack("<HBB", frame.data)
            self.drive(count / 2)
            self.modes.add(mode)
        super().exchange(sent * self.plugged)

    def report(self, speed):
        self._reports += 1
        frames = {256: struct.pack("<hH", round(10 * speed), 0)}
        if self._reports % 4 == 0 and self.reports_heat:
            frames[257] = struct.pack(">H", 130)
        for identifier, data in frames.items():
            self._bus.send(can.Message(arbitration_id=identifier, is_extended_id=False, data=data))


class SerialCanDrive(CanDrive):
    """A dongle on a serial port, which another process can reach, as it cannot a virtual bus."""

    def connect(self):
        self._cable = Cable()
        self._bus, self.url = can.Bus(self._cable.device, "serial"), f"can://serial/{self._cable.host}"

    def disconnect(self):
        super().disconnect()
        self._cable.cut()


class Broker:
    def __init__(self, folder, *settings):
        self.port, self._file = free_port(), folder / "mosquitto.conf"
        lines = [f"user {getpass.getuser()}", "set_tcp_nodelay true", f"listener {self.port} 127.0.0.1"]
        self._file.write_text("\n".join([*lines, *(settings or ["allow_anonymous true"]), ""]))

    def __enter__(self):
        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        self.process = subprocess.Popen([MOSQUITTO, "-c", self._file], stderr=subprocess.DEVNULL)
        until(listening)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def client(self, topic, on_message, prepare=lambda client: None):
        client, subscribed = Client(CallbackAPIVersion.VERSION2), threading.Event()
        client.on_message = lambda client, data, message: on_message(message)
        client.on_subscribe = lambda *_: subscribed.set()
        prepare(client)
        client.connect("localhost", self.port)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.subscribe(topic, qos=1)
        client.loop_start()
        until(subscribed.is_set)
        return client


class MqttDevice(Device):
    topic = "lab/pwm/set"

    def __init__(self, folder, *settings):
        super().__init__(folder)
        self.broker, self.messages = Broker(folder, *settings), []
        self.url = f"mqtt://localhost:{self.broker.port}/lab"

    def prepare(self, client): ...

    def connect(self):
        self.client = self.broker.__enter__().client(self.topic, self._take, self.prepare)

    def disconnect(self):
        self.client.disconnect()
        self.client.loop_stop()
        self.broker.__exit__()

    def report(self, speed):
        self.client.publish("lab/speed", f"{speed:.1f}")

    def _take(self, message):
        self.messages.append(message)
        with suppress(ValueError):
            self.drive(float(message.payload))


class Plc(Device):
    """Register 0 has the speed in tenths, 1 the command, and 2 and 3 a float."""

    settings = MOTOR | {"addresses": {"speed": "input:0*0.1", "pwm": "holding:1"}}

    def __init__(self, folder):
        super().__init__(folder)
        self._port, self._tenths, self.written = free_port(), 0, {}
        self.url = f"modbus://127.0.0.1:{self._port}"

    def make_server(self, device):
        return ModbusTcpServer(device, address=("127.0.0.1", self._port))

    def connect(self):
        async def serve():
            registers = SimData(0, values=[0, 0, 0x4148, 0], datatype=DataType.REGISTERS)
            self._server = self.make_server(SimDevice(1, [registers], action=self._answer))
            await self._server.serve_forever(background=True)

        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(serve())
        self._serving = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._serving.start()

    def disconnect(self):
        asyncio.run_coroutine_threadsafe(self._server.shutdown(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._serving.join()
        self._loop.close()

    def report(self, speed):
        self._tenths = round(10 * speed) % 65536

    async def _answer(self, function, first, address, count, registers, values):
        registers[0] = self._tenths
        if values:
            self.written[address] = list(values)
        if values and address == 1:
            self.drive(values[0])


class SerialPlc(Plc):
    def make_server(self, device):
        self._cable = Cable()
        self.url = f"modbus://{self._cable.host}"
        return ModbusSerialServer(device, port=self._cable.device)

    def disconnect(self):
        super().disconnect()
        self._cable.cut()


DEVICES = {
    "tcp text": TcpBoard,
    "tcp framed": lambda folder: TcpBoard(folder, "framed"),
    "udp text": UdpBoard,
    "udp framed": lambda folder: UdpBoard(folder, "framed"),
    "can": CanDrive,
    "mqtt": MqttDevice,
    "modbus": Plc,
}
