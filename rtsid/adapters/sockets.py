"""TCP and UDP as ports, for a board on a network that speaks as it would on a serial port."""

from __future__ import annotations

import errno
import os
import select
import socket
import termios
import time
from contextlib import suppress
from typing import Any

from rtsid._failsafe import Failsafe
from rtsid._link import MOST_BYTES_A_READ, DescriptorPort
from rtsid.adapters.address import Address
from rtsid.descriptors import reserve_standard_descriptors
from rtsid.errors import InputError

CONNECT_S = 5.0  # TCP repeats a lost request after 1 s and 3 s
UNDELIVERED_S = 1.0  # Wi-Fi may need two retransmissions, which take 0.6 s
_SIOCOUTQNSD = 0x894B  # Linux's count of the bytes not yet sent; the termios module lacks it
_HELLO_EVERY_S = 0.5  # so a board that has restarted is heard again well before the loop gives it up
_KEEPALIVE_S = 2  # between probes of a connection that is idle
_SMALL_DATAGRAM = 64  # bytes: a flood of smaller ones ends a read by their count


def expire_undelivered(connection: socket.socket) -> None:
    """TCP would deliver a command minutes late, once the network is back. This ends the connection instead."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(1000 * UNDELIVERED_S))


class _SocketPort(DescriptorPort):
    hangs_up = restarted = False
    _kind: socket.SocketKind

    def __init__(self, name: str) -> None:
        self.name, self._address = name, Address.parse(name)
        self.failsafe = Failsafe()
        self._socket: socket.socket | None = None
        self._found: list[tuple[Any, ...]] = []  # looked up once: a reconnect is on the tick

    def close(self) -> None:
        if self._socket:
            self.failsafe.release()
            self._socket.close()
            self._socket, self._fd, self.failsafe.descriptor = None, -1, -1

    def _look_up(self) -> None:
        reserve_standard_descriptors()
        try:
            found = socket.getaddrinfo(self._address.host, self._address.port, type=self._kind)
        except OSError as error:
            raise InputError(f"{self.name}: there is no such host ({error.strerror}).") from error
        self._found = sorted(found, key=lambda each: each[0] != socket.AF_INET)  # few boards have IPv6

    def _new_socket(self) -> socket.socket:
        made = socket.socket(*self._found[0][:3])
        made.setblocking(False)
        return made

    def _adopt(self, connected: socket.socket) -> None:
        self._socket = connected
        self._fd = self.failsafe.descriptor = connected.fileno()


class TcpPort(_SocketPort):
    _kind = socket.SOCK_STREAM
    _connecting: socket.socket | None = None
    _give_up_s = 0.0

    def open(self) -> None:
        """Only the first call waits. A later one starts an attempt, or takes up the one that has succeeded."""
        first = not self._found
        if first:
            self._look_up()
        code = 0
        if not self._connecting:
            self._connecting, self._give_up_s = self._new_socket(), self.now() + CONNECT_S
            code = self._connecting.connect_ex(self._found[0][4])
        attempt = self._connecting
        if code in (0, errno.EINPROGRESS):
            if select.select([], [attempt], [], CONNECT_S if first else 0)[1]:
                code = attempt.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            elif self.now() < self._give_up_s:
                raise InputError(f"{self.name} does not answer yet.")
            else:
                code = errno.ETIMEDOUT
        self._connecting = None
        if code:
            attempt.close()
            raise InputError(f"cannot connect to {self.name}: {os.strerror(code)}. Is the board on, and listening?")
        expire_undelivered(attempt)
        # A board that has restarted says nothing of it until it is sent something.
        attempt.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
            attempt.setsockopt(socket.IPPROTO_TCP, option, _KEEPALIVE_S)
        self._adopt(attempt)

    def busy(self) -> bool:
        return self.queued(_SIOCOUTQNSD) > 0

    def close(self) -> None:
        if self._connecting:
            self._connecting.close()
            self._connecting = None
        if self._socket:
            with suppress(OSError):  # closing on unread bytes resets the connection, and drops what is unacknowledged
                self._socket.getpeername()
                give_up_s = self.now() + UNDELIVERED_S
                while self.queued(termios.TIOCOUTQ) and self.now() < give_up_s:
                    self.read()
                    self.sleep(0.005)
                self.read()
        super().close()


class UdpPort(_SocketPort):
    """It hears only the board. While that is silent it sends `hello`, which tells the board where to answer."""

    _kind = socket.SOCK_DGRAM

    def __init__(self, name: str, listen: int = 0, hello: bytes = b"") -> None:
        super().__init__(name)
        self._listen, self._hello = listen, hello
        self._hello_s, self._delimited = 0.0, False

    def open(self) -> None:
        if not self._found:
            self._look_up()
        made = self._new_socket()
        try:
            if self._listen:
                made.bind(("", self._listen))
            made.connect(self._found[0][4])
        except (OSError, OverflowError, TypeError) as error:
            made.close()
            raise InputError(f"cannot use {self.name}: {getattr(error, 'strerror', error)}.") from error
        self._hello_s = 0.0
        self._adopt(made)

    def read(self) -> bytes:
        assert self._socket
        data = b""
        with suppress(BlockingIOError):
            for _ in range(MOST_BYTES_A_READ // _SMALL_DATAGRAM):
                datagram = self._socket.recv(MOST_BYTES_A_READ)
                # A board that never ends a line means each datagram to be one.
                self._delimited = self._delimited or b"\n" in datagram or b"\0" in datagram
                data += datagram if self._delimited else datagram + b"\n"
                if len(data) >= MOST_BYTES_A_READ:
                    break
        if data or time.monotonic() >= self._hello_s:
            self._hello_s = time.monotonic() + _HELLO_EVERY_S
            if not data and not self._listen:
                self._socket.send(self._hello)
        return data

    def busy(self) -> bool:
        return False
