"""What the `rig` fixture gives a test."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from rtsid.adapters.base import Adapter
from rtsid.adapters.connect import serial_adapter
from rtsid.adapters.simulated import SimulatedRig
from rtsid.emulator import Emulator
from rtsid.errors import InputError, RigError
from rtsid.plants import Plant, find
from rtsid.runtime.assembly import make_adapter, run_options
from rtsid.runtime.clock import SimulatedClock
from rtsid.runtime.result import Result
from rtsid.runtime.rigfile import Settings, load_settings
from rtsid.runtime.run import run

_EMULATED_TIMEOUT_S = 1.0  # a busy CI machine can stall a test for longer than a board's 0.1 s


class RigUnderTest:
    """`plant`, `parameters`, `noise` and `seed` describe the stand-in, and mean nothing to a real board."""

    def __init__(
        self,
        where: str,
        may_arm: bool,
        folder: Path,
        plant: Plant | str = "motor",
        parameters: Mapping[str, float] | None = None,
        noise: float = 0.0,
        seed: int = 0,
    ) -> None:
        self.is_real = where not in ("simulated", "emulated")
        self.recordings: list[Path] = []
        self._where, self._may_arm, self._folder = where, may_arm or not self.is_real, folder
        self._plant = plant
        self._stand_in: dict[str, Any] = {"parameters": parameters, "noise": noise, "seed": seed}

    def run(self, controller: Any = None, *, seconds: float, **options: Any) -> Result:
        """One run, armed if there is a controller. A fault fails the test. The options are those of `rtsid.run`."""
        __tracebackhide__ = True
        if controller is not None and not self._may_arm:
            pytest.fail(f"this test drives {self._where}. Allow that with --rig-arm.", pytrace=False)
        self.recordings.append(self._folder / f"{len(self.recordings) + 1}.rec")
        try:
            with self._connected() as (adapter, usual):
                options = usual | options
                options.update(arm=controller is not None, seconds=seconds, record=self.recordings[-1])
                result = run(adapter, controller, **options)
        except (InputError, RigError) as error:
            raise pytest.fail.Exception(f"rtsid: {error}", pytrace=False) from None
        if result.fault:
            pytest.fail(f"rtsid: {result.fault}", pytrace=False)
        return result

    @contextlib.contextmanager
    def _connected(self) -> Iterator[tuple[Adapter, dict[str, Any]]]:
        if self.is_real:
            is_file = self._where.lower().endswith(".toml")
            settings = load_settings(self._where, {"arm": self._may_arm}) if is_file else Settings(port=self._where)
            yield make_adapter(settings), run_options(settings)
            return
        plant = find(self._plant) if isinstance(self._plant, str) else self._plant
        if self._where == "simulated":
            yield SimulatedRig(plant, **self._stand_in), {"clock": SimulatedClock()}
        else:
            with Emulator(plant, "framed", timeout_s=_EMULATED_TIMEOUT_S, **self._stand_in) as board:
                yield serial_adapter(board.port), {}
