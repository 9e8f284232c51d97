"""A PLC or a process controller, through pymodbus: over TCP, or as RTU on a serial port."""

from __future__ import annotations

import asyncio
import logging
import os
import re
import struct
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import serial
from pymodbus import ModbusException
from pymodbus.client import AsyncModbusSerialClient, AsyncModbusTcpClient, ModbusSerialClient, ModbusTcpClient

from rtsid._failsafe import Failsafe, uptime_s
from rtsid.adapters.address import Address
from rtsid.adapters.base import stall_s
from rtsid.adapters.buses.base import ANSWER_S, BusAdapter, Quantizer, integer_range
from rtsid.adapters.dialect import LinkSettings
from rtsid.adapters.sockets import expire_undelivered
from rtsid.errors import InputError
from rtsid.rig import Signal

RATE_HZ = 10.0  # a question and its answer take tens of milliseconds on a serial line
_TYPES = AsyncModbusTcpClient.DATATYPE
_LAST_REGISTER = 0xFFFF
_REGISTER = re.compile(
    r"(?P<table>holding|input):(?P<address>\d{1,5})(?::(?P<kind>u?int(?:16|32)|float32))?"
    r"(?:\*(?P<scale>-?\d*\.?\d+(?:e-?\d{1,2})?))?"
)
_RETRY_EVERY_S = 0.25  # between tries to reconnect
_FAILURES = (ModbusException, OSError)
logging.getLogger("pymodbus").addHandler(logging.NullHandler())  # or each retry prints an error over the live view


class Refused(Exception):
    """The device answered with an exception code."""


class Register(NamedTuple):
    table: str
    address: int
    kind: Any
    scale: float

    @classmethod
    def parse(cls, name: str, text: str | None) -> Register:
        match = _REGISTER.fullmatch((text or "").replace(" ", "").lower())
        if not match or int(match["address"]) > _LAST_REGISTER or not float(match["scale"] or 1):
            raise InputError(
                f'"{name}" needs a register, counted from 0: --map {name}=holding:7 or {name}=input:0:int16*0.1. '
                "The types are int16, uint16, int32, uint32 and float32."
            )
        kind = _TYPES[(match["kind"] or "int16").upper()]
        return cls(match["table"], int(match["address"]), kind, float(match["scale"] or 1))

    @property
    def words(self) -> int:
        return int(self.kind.value[1])

    def grid(self, signal: Signal) -> Quantizer | None:
        if self.table != "holding":
            raise InputError(f'"{signal.name}" is driven, so it needs a holding register. Check --map.')
        if self.kind is _TYPES.FLOAT32:
            return None
        counts = integer_range(16 * self.words, self.kind in (_TYPES.INT16, _TYPES.INT32))
        return Quantizer(signal, self.scale, 0, counts, f"register {self.address}, as {self.kind.name.lower()},")


class ModbusAdapter(BusAdapter):
    """`modbus://HOST[:PORT]` or `modbus:///dev/ttyUSB0`. An event loop in a thread asks, and waits for the answers.

    No request is repeated, and of the commands that wait for their turn only the newest is sent.
    """

    def __init__(
        self, settings: LinkSettings, addresses: Mapping[str, str], options: Mapping[str, Any], baud: int
    ) -> None:
        super().__init__(replace(settings, rate_hz=settings.rate_hz or RATE_HZ), addresses)
        device = self.name.partition("://")[2]
        self._serial = device.startswith("/")
        settings.refuse_options(options, ["unit", "word_order", *["parity", "stopbits"] * self._serial])
        self._unit, self._order = options.get("unit", 1), options.get("word_order", "big")
        if self._unit not in range(256) or self._order not in ("big", "little"):
            raise InputError("a Modbus unit is from 0 to 255, and a word_order is big or little. Check --option.")
        self._link: dict[str, Any]
        if self._serial:
            framing = {key: options[key] for key in ("parity", "stopbits") if key in options}
            self._link = {"port": device, "baudrate": baud, **framing}
        else:
            host, port, *_ = Address.parse(self.name, 502)
            self._link = {"host": host, "port": port}
        self._reads = [Register.parse(name, self._address(name)) for name in self._read_names]
        self._writes = [Register.parse(signal.name, self._address(signal.name)) for signal in self.rig.driven]
        self._grids = [register.grid(signal) for register, signal in zip(self._writes, self.rig.driven, strict=True)]
        self._failsafe, self._turn = Failsafe(), asyncio.Lock()
        self._newest: Sequence[float] | None = None
        self._expires_s = 0.0
        self._client: Any = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def arm(self) -> None:
        super().arm()
        self._start(self._arm_failsafe()).result()

    def safe_stop_elsewhere(self) -> Callable[[], None]:
        return partial(_store_alone, self._link, self._unit, self._words(self._safe))

    def _connect(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="rtsid modbus", daemon=True)
        self._thread.start()
        self._start(self._check_registers()).result()
        self._start(self._poll())

    def _send(self, command: Sequence[float]) -> list[float]:
        if not self._failsafe.feed():
            self.disarmed = True
            self.events.append(f"no command came for {stall_s(self.rig):g} s, so the safe values were sent.")
            return self._safe
        self._newest, self._expires_s = command, uptime_s() + stall_s(self.rig)
        self._start(self._write_newest())
        return [grid.value(grid.count(v)) if grid else v for grid, v in zip(self._grids, command, strict=True)]

    def _send_safe(self, confirm: bool) -> bool:
        self._newest = None
        written = self._start(self._write_safe())
        with suppress(TimeoutError):
            return confirm and written.result(2.5 * ANSWER_S)  # a read may have to time out first
        return False

    def _disconnect(self) -> None:
        if self._loop:
            self._start(self._finish()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._loop = None

    def _start(self, work: Coroutine[Any, Any, Any]) -> Future[Any]:
        assert self._loop
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    async def _check_registers(self) -> None:
        names = [*self._read_names, *(signal.name for signal in self.rig.driven)]
        for name, register in zip(names, self._reads + self._writes, strict=True):
            try:
                await self._fetch(register)
            except Refused as refusal:
                raise InputError(f'{self.name} refuses to read "{name}", with {refusal}. Check --map.') from refusal
            except _FAILURES as error:
                why = f"has no answer from unit {self._unit}" if self._client.connected else "cannot be reached"
                raise InputError(f"{self.name} {why}. Check the address and --option unit.") from error

    async def _poll(self) -> None:
        due_s = time.monotonic()
        while True:
            values = {}
            for place, register in enumerate(self._reads):
                async with self._exchange():
                    values[place] = await self._fetch(register)
            for place, value in values.items():
                self._hear(place, value)
            self._news.set()
            due_s = max(due_s + self.rig.dt, time.monotonic() + (0 if values else _RETRY_EVERY_S))
            await asyncio.sleep(due_s - time.monotonic())

    async def _write_newest(self) -> None:
        async with self._exchange():
            command, self._newest = self._newest, None
            if command is None or self.disarmed or uptime_s() > self._expires_s or not self._failsafe.feed():
                return
            try:
                await self._store(command)
            except Refused as refusal:
                self.events.append(f"{self.name} refuses a command, with {refusal}.")
                self.disarmed = True

    async def _write_safe(self) -> bool:
        async with self._exchange():
            await self._store(self._safe)
            self._release_failsafe()
            return True
        return False

    async def _arm_failsafe(self) -> None:
        if not self._serial and self._client and self._client.connected:  # RTU needs silence between requests
            # Its own descriptor, since pymodbus may close the other, whose number may then go to any file.
            self._failsafe.descriptor = os.dup(self._socket().fileno())
            self._failsafe.arm(self._safe_requests(), self.rig.dt + stall_s(self.rig))

    async def _finish(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        while others:  # pymodbus takes a cancellation for a failed request
            for task in others:
                task.cancel()
            others = (await asyncio.wait(others, timeout=0.01))[1]
        self._hang_up()

    @asynccontextmanager
    async def _exchange(self) -> AsyncIterator[None]:
        async with self._turn:
            try:
                yield
            except Refused:
                self.counts["refused requests"] += 1
            except _FAILURES:
                self._hang_up()
                self._lose()

    async def _ask(self, function: str, *arguments: Any, **more: Any) -> Any:
        if not self._client:
            kind = AsyncModbusSerialClient if self._serial else AsyncModbusTcpClient
            self._client = kind(**self._link, timeout=ANSWER_S, retries=0, reconnect_delay=0)
            if await self._client.connect() and not self._serial:
                expire_undelivered(self._socket())
        if not self._client.connected:
            raise ConnectionError
        return _accepted(await getattr(self._client, function)(*arguments, device_id=self._unit, **more))

    async def _fetch(self, register: Register) -> float:
        words = (await self._ask(f"read_{register.table}_registers", register.address, count=register.words)).registers
        if len(words) != register.words:
            raise Refused(f"{len(words)} registers for {register.words}")
        return register.scale * float(self._client.convert_from_registers(words, register.kind, self._order))

    async def _store(self, command: Sequence[float]) -> None:
        for address, words in self._words(command):
            function, value = _write(words)
            await self._ask(function, address, value)

    def _words(self, command: Sequence[float]) -> list[tuple[int, list[int]]]:
        convert = AsyncModbusTcpClient.convert_to_registers
        return [
            (own.address, convert(grid.count(v) if grid else v / own.scale, own.kind, self._order))
            for own, grid, v in zip(self._writes, self._grids, command, strict=True)
        ]

    def _safe_requests(self) -> bytes:
        """What `_store` would send, for the failsafe, which cannot call a library."""
        requests = b""
        for address, words in self._words(self._safe):
            count = len(words)
            body = struct.pack(">BBH", self._unit, 6 if count == 1 else 16, address)
            body += (b"" if count == 1 else struct.pack(">HB", count, 2 * count)) + struct.pack(f">{count}H", *words)
            requests += struct.pack(">HHH", 0, 0, len(body)) + body
        return requests

    def _socket(self) -> Any:
        return self._client.ctx.transport.get_extra_info("socket")

    def _hang_up(self) -> None:
        self._release_failsafe()
        if self._client:
            self._client.close()
        self._client = None

    def _release_failsafe(self) -> None:
        self._failsafe.release()
        if self._failsafe.descriptor >= 0:
            os.close(self._failsafe.descriptor)
        self._failsafe.descriptor = -1


def _write(words: list[int]) -> tuple[str, int | list[int]]:
    """The client's method, and its argument. Many controllers know only the function for one register."""
    return ("write_register", words[0]) if len(words) == 1 else ("write_registers", words)


def _accepted(answer: Any) -> Any:
    if answer.isError():
        raise Refused(f"exception code {answer.exception_code}")
    return answer


def _store_alone(link: Mapping[str, Any], unit: int, registers: Sequence[tuple[int, list[int]]]) -> None:
    client = (ModbusTcpClient if "host" in link else ModbusSerialClient)(**link, timeout=ANSWER_S, retries=0)
    if isinstance(client, ModbusSerialClient):  # pymodbus would ask for the port's lock, which a frozen run still has
        client.socket = serial.Serial(**link, timeout=ANSWER_S)
    with client:
        for address, words in registers:
            function, value = _write(words)
            _accepted(getattr(client, function)(address, value, device_id=unit))
