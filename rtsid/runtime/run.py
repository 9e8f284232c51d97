"""`rtsid.run`: open the rig, loop, and leave everything safe."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from rtsid.adapters.base import Adapter
from rtsid.errors import InputError, RigError
from rtsid.files import StrPath, check_writable
from rtsid.logs.recording import Header
from rtsid.rig import Rig
from rtsid.runtime.clock import Clock, MonotonicClock
from rtsid.runtime.hooks import Hooks
from rtsid.runtime.realtime import ANY_CORE, real_time
from rtsid.runtime.result import Result, Status
from rtsid.runtime.session import Session
from rtsid.runtime.stopping import Interrupted, Signals
from rtsid.usercode import describe

if TYPE_CHECKING:
    from rtsid.discern import Discernment
    from rtsid.plants.plant import Plant

_STALE_S = 0.5
_log = logging.getLogger("rtsid")


def run(
    adapter: Adapter,
    controller: Any = None,
    *,
    arm: bool = False,
    seconds: float | None = None,
    plant: Plant | Discernment | None = None,
    network: StrPath | None = None,
    noise: float | None = None,
    angles: Sequence[str] = (),
    lags: int | None = None,
    patience: float | None = None,
    record: StrPath | None = None,
    overwrite: bool = False,
    realtime: bool = False,
    cpu: int | None = None,
    clock: Clock | None = None,
    watch: Callable[[Status], None] | None = None,
) -> Result:
    """Run the loop for `seconds` from the first sample, or until a signal. Without `arm`, no command is sent.

    `patience` is the seconds at full range that a rig gets before it has responded: by default 30, or 30 samples.
    A run that cannot start raises InputError. One that fails later returns what it learned, with `fault` set.
    One that a signal ends raises KeyboardInterrupt once the rig is safe. Its `result` is what would have been
    returned, or None if the rig was still being opened.
    """
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError(f"a run lasts a positive number of seconds, not {seconds:g}.")
    if patience is not None and not 0 < patience < math.inf:
        raise InputError(f"the patience is a positive number of seconds, not {patience:g}.")
    if record is not None:
        check_writable(record, overwrite)
    signals, clock = Signals(), clock or MonotonicClock()
    hooks, result = Hooks(controller, signals), None
    with contextlib.suppress(Interrupted), signals.caught(), contextlib.ExitStack() as stack:
        stack.callback(adapter.close)
        physics = signals.call(_open, adapter, arm, clock, plant, network, noise)
        if hooks.step and not adapter.rig.driven:
            raise InputError("there is no input to drive. Give one its limits, as in --inputs pwm=0:255.")
        if arm:
            _require_safe_values(adapter.rig)
        header = Header(
            adapter.rig, tuple(angles), lags, tuple(physics.parameters if physics else ()),
            physics.plant.name if physics else None, datetime.now().astimezone().isoformat(timespec="seconds"),
        )  # fmt: skip
        session = Session(adapter, hooks, header, physics, clock, signals, patience, shown=watch is not None)
        stack.callback(session.snapshots.close)
        if record is not None:
            check_writable(record, overwrite)  # again, since opening the rig takes seconds
        session.attach(Path(record) if record else None, watch)
        with real_time(cpu, session.journal.say) if realtime else contextlib.nullcontext(ANY_CORE) as core:
            session.run(seconds, arm and bool(adapter.rig.driven), core)
        result = session.finish()
    if result and result.fault:
        _log.error("the run failed: %s", result.fault)
    if signals.received or result is None:
        _end_the_program(signals, result)
    return result


def _end_the_program(signals: Signals, result: Result | None) -> NoReturn:
    """A script that went on would arm the rig again with its next run."""
    try:
        signals.pass_on()
        raise KeyboardInterrupt(signals.received)  # no subclass, or Python would not tell the shell to stop too
    except BaseException as ending:
        ending.__dict__["result"] = result and replace(result, signal=signals.received)
        raise


def _require_safe_values(rig: Rig) -> None:
    for signal in rig.driven:
        if not signal.has_safe_value:
            given = f"{signal.name}={signal.low:g}:{signal.high:g}"
            raise InputError(
                f'"{signal.name}" needs a safe value, since 0 is outside its limits. '
                f"Write {given}:0 if 0 switches it off, or put the value that does in place of that 0."
            )


def _open(
    adapter: Adapter, arm: bool, clock: Clock, plant: Plant | Discernment | None, network: StrPath | None,
    noise: float | None,
) -> Discernment | None:  # fmt: skip
    """Open the link, and only then make the plant's estimators: the rig may be the one that knows the rate."""
    adapter.will_arm = arm
    try:
        adapter.open()
    except (InputError, RigError):
        raise
    except Exception as error:
        raise InputError(f"the adapter cannot be opened: {describe(error)}") from error
    if plant is None:
        return None
    from rtsid.discern import Discernment, for_plant

    if isinstance(plant, Discernment):
        return plant
    opened = clock.now()
    same_rate = math.isclose(plant.dt, adapter.rig.dt, rel_tol=1e-3)
    physics = for_plant(plant if same_rate else plant.replace(dt=adapter.rig.dt), network, noise)
    if clock.now() - opened > _STALE_S:
        adapter.read()  # compiling or training took a while, and the port's buffer may have overflowed
    return physics
