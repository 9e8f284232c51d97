"""The report and the gains of the present model. Another process makes them, so that Stop never waits."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from rtsid.errors import InputError
from rtsid.station.run import LiveRun

_NICEST = 19


class Downloads:
    def __init__(self, run: LiveRun) -> None:
        self._run, self._turn = run, asyncio.Lock()
        self._made: dict[str, tuple[bytes, bytes]] = {}  # by command: the model, and what was made of it

    async def model(self) -> bytes:
        if not self._run.model:
            raise InputError("there is no model yet.")
        return self._run.model

    async def report(self) -> bytes:
        return await self._of_model("report")

    async def gains(self) -> bytes:
        """What the model says of itself, and what `rtsid tune` makes of it for the loop that is being run."""
        summary, flags = self._run.summary(), []
        if self._run.rig and len(self._run.rig.inputs) == len(self._run.rig.outputs) == 1:
            flags += [f"--limits={each.low}:{each.high}" for each in self._run.rig.inputs if each.limited]
            flags += [f"--setpoint={value}" for value in summary["setpoints"].values()]
        return "\n".join([*summary["model"], "", ""]).encode() + await self._of_model("tune", *flags)

    async def _of_model(self, *command: str) -> bytes:
        async with self._turn:
            model = await self.model()
            if self._made.get(command[0], (None,))[0] != (key := repr(command).encode() + model):
                self._made[command[0]] = key, await self._make(model, *command)
            return self._made[command[0]][1]

    async def _make(self, model: bytes, verb: str, *flags: str) -> bytes:
        """Runs an rtsid command on the model. Returns the page that it wrote, or else all that it printed."""
        with tempfile.TemporaryDirectory(dir=self._run.setup.path.parent) as folder:
            path = Path(folder, "live.model")
            await asyncio.to_thread(path.write_bytes, model)
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "rtsid", verb, str(path), *flags),
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONIOENCODING": "utf-8"},
            )
            try:
                with contextlib.suppress(ProcessLookupError):
                    os.setpriority(os.PRIO_PROCESS, process.pid, _NICEST)
                printed, _ = await process.communicate()
            finally:
                if process.returncode is None:
                    process.kill()
                    await process.wait()
            page = path.with_suffix(".html")
            return page.read_bytes() if page.exists() else printed
