"""What the USB device behind a serial port is, and which of its names can lead to no other board."""

from __future__ import annotations

import os
import re
from pathlib import Path

from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

# USB-to-UART bridges that the kernel names ttyACM, as it does a chip's own USB. Most bridges are ttyUSB.
_ACM_BRIDGE_MAKERS = {0x1A86, 0x04E2}  # WCH (CH343, CH9102) and Exar
_ARDUINO_MAKERS = {0x2341, 0x2A03}
_ARDUINO_BRIDGES = {
    *(0x0001, 0x0043, 0x0057, 0x0062, 0x006A, 0x0243),  # the Unos before the R4
    *(0x0010, 0x003F, 0x0042, 0x0044, 0x0210, 0x0242),  # the Megas
    0x003D,  # the Due's programming port
}

_SHORTEST_SERIAL = 6  # a CP2102's default is 0001, and a Teensy's has seven digits
_PLACEHOLDER_SERIAL = re.compile(r"\D*|0*\d|0?12345678\w*|A50285BI")  # the last is on counterfeit FT232Rs
_SERIAL_IN_ID = re.compile(r".*_([^_]*)-if\w\w(?:-port\d+)?")


def has_native_usb(device: str) -> bool:
    """Whether the sketch's own chip is the USB device, rather than a bridge to its UART."""
    if not Path(device).name.startswith("ttyACM") or not (usb := _describe(device)):
        return False
    return not (usb.vid in _ACM_BRIDGE_MAKERS or (usb.vid in _ARDUINO_MAKERS and usb.pid in _ARDUINO_BRIDGES))


def is_shared_id(link: Path) -> bool:
    """udev makes a by-id name of maker, product and serial number, and gives it to any one board that fits."""
    if link.parent.name != "by-id":
        return False
    if usb := _describe(os.path.realpath(link)):
        serial = usb.serial_number or ""
    else:  # as in a container without /sys
        serial = match[1] if (match := _SERIAL_IN_ID.fullmatch(link.name)) else ""
    return len(serial) < _SHORTEST_SERIAL or bool(_PLACEHOLDER_SERIAL.fullmatch(serial) or rivals_for_id(link))


def rivals_for_id(link: Path) -> list[str]:
    """The other devices that are plugged in and fit the same by-id name."""
    if link.parent.name != "by-id" or not (usb := _describe(os.path.realpath(link))):
        return []
    alike = [other for other in list_ports.comports() if _id(other) == _id(usb)]
    return [other.device for other in alike if _socket(other) != _socket(usb)]


def _describe(device: str) -> ListPortInfo | None:
    return next((port for port in list_ports.comports() if port.device == device and port.vid is not None), None)


def _id(port: ListPortInfo) -> tuple[object, ...]:
    return port.vid, port.manufacturer, port.product or port.pid, port.serial_number


def _socket(port: ListPortInfo) -> str:
    """The two ports of one adapter differ only in their interface, which follows the colon."""
    return (port.location or "").partition(":")[0]
