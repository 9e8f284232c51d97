"""Pseudo-terminals dressed as USB boards, with the names that udev and the facts that sysfs would give them."""

import os
import termios
from contextlib import closing

import pytest
from helpers.boards import Link, said
from serial.tools.list_ports_common import ListPortInfo

from rtsid.adapters import port as ports
from rtsid.adapters import usb
from rtsid.adapters.port import SerialPort, stable_name
from rtsid.emulator import Bench
from rtsid.errors import InputError

CH340, UNO_R3, UNO_R4, PICO = (0x1A86, 0x7523), (0x2341, 0x0043), (0x2341, 0x0069), (0x2E8A, 0x000A)
UNIQUE = "85735313932351E0B1C1"


class Hub:
    def __init__(self, folder):
        self.by_id, self.by_path = folder / "by-id", folder / "by-path"
        self.by_id.mkdir(), self.by_path.mkdir()
        self.devices, self.ends = [], []

    def plug(self, socket, serial=None, ids=CH340, device=None, interface=0):
        self.ends += os.openpty()
        port = ListPortInfo(device or os.ttyname(self.ends[-1]))
        (port.vid, port.pid), port.serial_number, port.location = ids, serial, f"1-{socket}:1.{interface}"
        port.end, port.by_path = self.ends[-1], self.by_path / f"usb-0:{socket}:1.{interface}"
        port.by_id = self.by_id / f"usb-1a86_USB_Serial{f'_{serial}' if serial else ''}-if0{interface}-port0"
        for link in (port.by_id, port.by_path):
            link.unlink(missing_ok=True)
            link.symlink_to(port.device)
        self.devices.append(port)
        return port

    def unplug(self, port):
        self.devices.remove(port)
        port.by_path.unlink()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path)
    monkeypatch.setattr(ports, "STABLE_NAMES", (hub.by_id, hub.by_path))
    monkeypatch.setattr(usb.list_ports, "comports", lambda: hub.devices)
    yield hub
    for end in hub.ends:
        os.close(end)


@pytest.mark.parametrize("sysfs", [True, False])
@pytest.mark.parametrize("serial", [None, "0001", "00000000", "0000000001", "HIDPC", "A50285BI", UNIQUE, "A9014G3X"])
def test_only_a_serial_number_of_its_own_makes_by_id_a_boards_name(hub, serial, sysfs):
    board = hub.plug(1, serial)
    hub.devices *= sysfs
    assert stable_name(board.device) == str(board.by_id if serial in (UNIQUE, "A9014G3X") else board.by_path)


def test_clones_with_one_serial_number_go_by_their_sockets_and_the_two_ports_of_one_adapter_do_not(hub):
    clones = [hub.plug(socket, UNIQUE) for socket in (1, 2)]
    dual = [hub.plug(3, "FT3BNM1O", interface=interface) for interface in (0, 1)]
    assert [stable_name(board.device) for board in clones] == [str(board.by_path) for board in clones]
    assert [stable_name(board.device) for board in dual] == [str(board.by_id) for board in dual]


@pytest.mark.parametrize("name", ["device", "by_id", "by_path"])
def test_a_reconnect_waits_for_its_own_board_when_another_takes_the_shared_name(hub, name):
    rig = hub.plug(1)
    with closing(SerialPort(str(getattr(rig, name)), 115200)) as port:
        port.open()
        port.close()
        hub.unplug(rig)
        hub.plug(2)
        with pytest.raises(InputError):
            port.open()
        back = hub.plug(1)
        port.open()
        assert os.ttyname(port.failsafe.descriptor) == back.device


def test_a_stable_name_that_the_user_gave_is_kept(hub, tmp_path):
    board = hub.plug(1, UNIQUE)
    (tmp_path / "motor").symlink_to(board.device)
    for name in map(str, (board.by_path, tmp_path / "motor")):
        assert stable_name(name) == name


def test_a_name_that_fits_two_boards_is_refused_with_the_names_that_tell_them_apart(hub):
    first, second = hub.plug(1), hub.plug(2)
    with pytest.raises(InputError, match="fits more than one") as refusal:
        SerialPort(str(first.by_id), 115200).open()
    assert str(first.by_path) in str(refusal.value) and str(second.by_path) in str(refusal.value)


def hangs_up(descriptor):
    return bool(termios.tcgetattr(descriptor)[2] & termios.HUPCL)


@pytest.mark.parametrize("native", [False, True])
def test_dtr_stays_up_behind_a_bridge_so_that_only_the_first_open_resets_and_drops_on_native_usb(
    hub, native, monkeypatch
):
    monkeypatch.setattr(usb, "has_native_usb", lambda device: native)
    board, restarts = hub.plug(1), []
    settings = termios.tcgetattr(board.end)
    settings[2] |= termios.HUPCL  # as the kernel starts a USB port
    termios.tcsetattr(board.end, termios.TCSANOW, settings)
    for _ in range(2):
        with closing(SerialPort(board.device, 115200)) as port:
            port.open()
            assert port.set_baud(9600)
            assert hangs_up(board.end) == port.hangs_up == native  # already, in case this process is killed
            restarts.append(port.restarted)
    assert (restarts, hangs_up(board.end)) == ([not native, False], native)


@pytest.mark.parametrize(
    ("device", "ids", "native"),
    [
        ("/dev/ttyUSB90", CH340, False),
        ("/dev/ttyACM90", UNO_R3, False),
        ("/dev/ttyACM90", (0x1A86, 0x55D4), False),
        ("/dev/ttyACM90", UNO_R4, True),
        ("/dev/ttyACM90", PICO, True),
    ],
)
def test_a_bridge_is_told_from_native_usb(hub, device, ids, native):
    hub.plug(1, ids=ids, device=device)
    assert usb.has_native_usb(device) == native


@pytest.mark.parametrize("restarted", [False, True])
def test_a_run_says_when_opening_the_port_may_have_reset_the_board(restarted):
    link = Link(Bench(protocol="framed"))
    link.port.restarted = restarted
    assert ("may have reset" in said(link.run(seconds=0.1))) == restarted
