"""What on this computer makes ticks late, and how to mend it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path


def findings(port: str | None, root: Path = Path("/")) -> Iterator[str]:
    governors = {path.read_text().strip() for path in root.glob("sys/devices/system/cpu/cpu*/cpufreq/scaling_governor")}
    if slow := sorted(governors - {"performance"}):
        yield (
            f'The CPU governor is "{slow[0]}", which slows the processor between ticks. Run: '
            "echo performance | sudo tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor"
        )
    timer = root / "sys/bus/usb-serial/devices" / Path(port or "none").resolve().name / "latency_timer"
    if timer.is_file() and (held_ms := int(timer.read_text())) > 1:
        yield f"The USB adapter holds bytes for {held_ms} ms. Run: echo 1 | sudo tee {timer}"
    if _throttled(root):
        yield "This Raspberry Pi has been throttled for heat or low voltage. Check its cooling and its supply."
    if (load := os.getloadavg()[0]) > (cores := os.cpu_count() or 1):
        yield f"Other programs keep the {cores} cores busy (load {load:.1f}). Stop them, or give the loop its own core."


def _throttled(root: Path) -> bool:
    """The firmware's node is under `soc` on a Pi 4 and `soc@107c000000` on a Pi 5. Some kernels have only the alarm."""
    flags = list(root.glob("sys/devices/platform/*/*firmware/get_throttled"))
    monitors = [name.parent for name in root.glob("sys/class/hwmon/*/name") if name.read_text().strip() == "rpi_volt"]
    return any(int(path.read_text(), 16) for path in [*flags, *(monitor / "in0_lcrit_alarm" for monitor in monitors)])
