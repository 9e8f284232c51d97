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

from rtsid._loop import Interrupted
from rtsid.adapters.base import Adapter
from rtsid.errors import InputError, RigError
from rtsid.files import StrPath, same_file
from rtsid.logs.recording import Header
from rtsid.model.model import Model
from rtsid.rig import Rig
from rtsid.runtime.clock import Clock, MonotonicClock
from rtsid.runtime.hooks import Hooks
from rtsid.runtime.keeper import Keeper
from rtsid.runtime.realtime import real_time
from rtsid.runtime.recorder import FILE_MB, Destination
from rtsid.runtime.result import Result, Status
from rtsid.runtime.resume import model_to_resume
from rtsid.runtime.session import Outlets, Session
from rtsid.runtime.steering import Steering
from rtsid.runtime.stopping import Signals
from rtsid.usercode import describe

if TYPE_CHECKING:
    from rtsid.discern import Discernment
    from rtsid.plants.plant import Plant

_STALE_S = 0.5  # a serial port buffers 4 KB, which is about this much of a talkative sketch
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
    model: Model | StrPath | None = None,
    save: StrPath | Keeper | None = None,
    record: StrPath | None = None,
    record_size: float = FILE_MB,
    record_keep: int | None = None,
    overwrite: bool = False,
    realtime: bool = False,
    cpu: int | None = None,
    clock: Clock | None = None,
    watch: Callable[[Status], None] | None = None,
    steering: Steering | None = None,
) -> Result:
    """Run the loop for `seconds` from the first sample, or until a signal. Without `arm`, no command is sent.

    `patience` is the seconds at full range that a rig gets before it has responded: by default 30, or 30 samples.
    Learning goes on from `model`, or else from the one that the controller was given. `save` names a file that gets
    the model from time to time and at the end. A recording's files have `record_size` MB, and `record_keep` stay.
    A run that cannot start raises InputError. One that fails later returns what it learned, with `fault` set.
    One that a signal ends raises KeyboardInterrupt once the rig is safe. Its `result` is what would have been
    returned, or None if the rig was still being opened.

    >>> import rtsid
    >>> rig = rtsid.SimulatedRig(rtsid.plants.Motor(), {"gain": 4}, noise=1)
    >>> result = rtsid.run(rig, rtsid.Excite(), arm=True, seconds=20, clock=rtsid.SimulatedClock())
    >>> result.fault, round(result.model.gains["speed", "pwm"].value)
    (None, 4)
    """
    if seconds is not None and not 0 < seconds < math.inf:
        raise InputError(f"a run lasts a positive number of seconds, not {seconds:g}.")
    if patience is not None and not 0 < patience < math.inf:
        raise InputError(f"the patience is a positive number of seconds, not {patience:g}.")
    destination = None if record is None else Destination(Path(record), record_size, record_keep)
    if destination:
        destination.check(overwrite)
    keeper = save if save is None or isinstance(save, Keeper) else Keeper(save, overwrite or same_file(save, model))
    if keeper and same_file(keeper.path, record):
        raise InputError("--save and --record name the same file.")
    prior = (
        model if model is None or isinstance(model, Model) else model_to_resume(model, keeper.path if keeper else None)
    )
    signals, clock = Signals(), clock or MonotonicClock()
    hooks, result = Hooks(controller, signals), None
    with contextlib.suppress(Interrupted), signals.caught(), contextlib.ExitStack() as stack:
        stack.callback(adapter.close)
        signals.call(_open, adapter, arm)
        opened = clock.now()
        physics = signals.call(_physics, adapter.rig, plant, network, noise)
        if hooks.step and not adapter.rig.driven:
            raise InputError("there is no input to drive. Give one its limits, as in --inputs pwm=0:255.")
        if arm:
            _require_safe_values(adapter.rig)
        header = Header(
            rig=adapter.rig,
            angles=tuple(angles),
            lags=lags,
            parameters=tuple(physics.parameters if physics else ()),
            plant=physics.plant.name if physics else None,
            started=datetime.now().astimezone().isoformat(timespec="seconds"),
        )
        session = Session(
            adapter=adapter,
            hooks=hooks,
            header=header,
            physics=physics,
            clock=clock,
            signals=signals,
            patience_s=patience,
            outlets=Outlets(destination, keeper, watch, steering),
            prior=prior or hooks.prior,
        )
        stack.callback(session.close)
        if destination:
            destination.check(overwrite)  # again, since opening the rig takes seconds
        session.attach(arm)
        if physics and not physics.discerner:
            session.journal.say("The plant's equations are too slow for the tick, so the network alone discerns.")
        if clock.now() - opened > _STALE_S:
            with contextlib.suppress(Exception):  # the loop's first read meets it again
                adapter.read()  # training or recalling took a while, and the port's buffer may have overflowed
        with real_time(cpu, session.note_refusal) if realtime else contextlib.nullcontext() as core:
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


def _open(adapter: Adapter, arm: bool) -> None:
    adapter.will_arm = arm
    try:
        adapter.open()
    except (InputError, RigError):
        raise
    except Exception as error:
        raise InputError(f"the adapter cannot be opened: {describe(error)}") from error


def _physics(
    rig: Rig, plant: Plant | Discernment | None, network: StrPath | None, noise: float | None
) -> Discernment | None:
    """Only once the link is open: the rig may be the one that knows the rate."""
    if plant is None:
        return None
    from rtsid.discern import Discernment, for_plant

    if isinstance(plant, Discernment):
        return plant
    return for_plant(plant.on_rig(rig), network, noise)
