"""What a header takes on an Arduino Uno, without compiling it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rtsid.export.tables import Tables
from rtsid.model.model import Model

UNO_FLASH_BYTES, UNO_RAM_BYTES = 32_256, 2_048
_SKETCH_FLASH_BYTES, _SKETCH_RAM_BYTES = 4_000, 400  # left for Serial, a loop and its interrupts
# Bytes of flash and RAM, and whether it is an AVR. The 32-bit boards' are rounded well down, for their cores.
_BOARDS = {
    "Uno": (UNO_FLASH_BYTES, UNO_RAM_BYTES, True),
    "Mega": (253_952, 8_192, True),
    "Pico": (2_000_000, 250_000, False),
    "ESP32": (1_000_000, 100_000, False),
}

# Bytes of code from avr-gcc -Os, rounded up: once for any member that has the part, and again for each.
_CODE = {
    "member": (1000, 400),
    "input": (0, 150),
    "linear": (0, 100),
    "input_curves": (350, 100),
    "sensor_curves": (1400, 150),
    "units": (400, 350),
    "nodes": (600, 1400),
    "equations": (3000, 400),
    "drives": (1000, 0),
    "limits": (150, 150),
    "angle": (1100, 100),
    "blend": (700, 100),
}
_FRAMES_BYTES = 70  # saved registers and return addresses
_CALL_BYTES = 20  # more of them, for each kind of part


class Footprint(NamedTuple):
    """An estimate of the memory that a header needs on an AVR."""

    flash_bytes: int
    ram_bytes: int
    """The stack, and the caller's three arrays."""

    @classmethod
    def of(cls, model: Model, members: Sequence[Tables]) -> Footprint:
        """Add up the code of each part that the members have, their constants, and the largest member's stack."""
        ny, nu, parts = len(model.outputs), len(model.inputs), []
        for member in members:
            parts += ["member", *["input"] * nu, *["angle"] * len(model.angles), *["blend"] * (len(members) > 1)]
            parts += [name for name in member.arrays if name in _CODE]
        code = sum(_CODE[part][0] for part in set(parts)) + sum(_CODE[part][1] for part in parts)
        constants = sum(rows.size for member in members for rows in member.arrays.values())
        constants += ny + nu + 3 * ny * len(members)
        variables = max(map(_variables, members)) + model.lags * (ny + nu + ny * bool(model.angles)) + 4 * ny
        return cls(code + 4 * constants, _FRAMES_BYTES + _CALL_BYTES * min(len(set(parts)) - 2, 3) + 4 * variables)

    @property
    def fits_uno(self) -> bool:
        return self._fits(UNO_FLASH_BYTES, UNO_RAM_BYTES)

    def boards(self, avr: bool) -> list[str]:
        """Those with room for it and a sketch. Without `avr`, only the 32-bit ones."""
        return [name for name, (flash, ram, slow) in _BOARDS.items() if self._fits(flash, ram) and (avr or not slow)]

    def _fits(self, flash_bytes: int, ram_bytes: int) -> bool:
        return self.flash_bytes + _SKETCH_FLASH_BYTES <= flash_bytes and self.ram_bytes + _SKETCH_RAM_BYTES <= ram_bytes

    def __str__(self) -> str:
        return f"about {self.flash_bytes:,} bytes of flash and {self.ram_bytes:,} of RAM"


def _variables(member: Tables) -> int:
    if (equations := member.arrays.get("equations")) is not None:  # a filter: two square matrices and some rows
        order, terms = equations.shape
        return 2 * order * (order + 2) + 2 * terms
    leaves = member.arrays.get("leaves")
    return member.width if leaves is None else 2 * member.width + leaves.shape[1]
