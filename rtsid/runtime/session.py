"""The parts of one run, wired together, and what is made of them when it ends."""

from __future__ import annotations

import contextlib
import logging
import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from rtsid._loop import Interrupted, Journal, Loop
from rtsid.adapters.base import Adapter
from rtsid.errors import InputError, RigError
from rtsid.guard.guard import Guard
from rtsid.logs.recording import Block, Header, sample_rows
from rtsid.runtime.actuator import Actuator
from rtsid.runtime.clock import Clock, MonotonicClock
from rtsid.runtime.estimators import Estimators
from rtsid.runtime.hooks import Hooks
from rtsid.runtime.keeper import Keeper
from rtsid.runtime.modeller import Uses, verdict
from rtsid.runtime.recorder import Destination, Recorder
from rtsid.runtime.replay import model_marks
from rtsid.runtime.result import Event, Result, Status
from rtsid.runtime.resume import resumed
from rtsid.runtime.snapshots import Snapshots
from rtsid.runtime.standby import Standby
from rtsid.runtime.steering import Steering
from rtsid.runtime.stopping import Signals
from rtsid.runtime.timing import COMPUTE, Timing
from rtsid.runtime.trace import Tracer
from rtsid.runtime.watchdog import Watchdog
from rtsid.usercode import describe

if TYPE_CHECKING:
    from rtsid.discern import Discernment
    from rtsid.model.model import Model

_WRONG_RATE = 0.05  # far beyond the error of a board's clock, so --rate or the sketch is wrong
_log = logging.getLogger("rtsid")


class Outlets(NamedTuple):
    """Who gets what the run makes."""

    record: Destination | None
    keeper: Keeper | None
    watch: Callable[[Status], None] | None
    steering: Steering | None


class Session:
    def __init__(
        self,
        *,
        adapter: Adapter,
        hooks: Hooks,
        header: Header,
        physics: Discernment | None,
        clock: Clock,
        signals: Signals,
        patience_s: float | None,
        outlets: Outlets,
        prior: Model | None,
    ) -> None:
        self._adapter, self._hooks, self._header, self._signals = adapter, hooks, header, signals
        self._real = isinstance(clock, MonotonicClock)
        self.journal = Journal(header)
        if prior:
            header = self._header = resumed(header, prior, self.journal.say)
        self._timing = Timing()
        self._estimators = Estimators(header, self._timing, physics)
        self._recorder: Recorder | None = None
        self._record, self._keeper, self._watch, self._steering = outlets
        self._told_rate = False
        self._refusals: list[str] = []
        self._tracer = Tracer(header)
        self._outputs = [signal.name for signal in header.rig.outputs]
        self._driven = [signal.name for signal in header.rig.driven]
        if hooks.controller and hooks.start:
            hooks.controller.angles = header.angles
            if self._real or hooks.controller.timer is time.thread_time:  # it may be left from an earlier run
                hooks.controller.timer = time.thread_time if self._real else None
            hooks.start(header.rig, self.journal.say)
        uses = Uses(
            adopted=hooks.adopt is not None,
            judged=bool(self._watch or self._steering),
            keeper=self._keeper if self._real else None,  # a simulated run loses no hours to a power cut
            show=self._steering.show_model if self._steering else None,
        )
        self.snapshots = Snapshots(header, self._estimators, hooks, uses, self.journal.say, inline=not self._real)
        if prior and header.experience:
            self._estimators.recall_physics(prior)
        if prior:
            self.snapshots.start_from(prior)
        self._guard = Guard(header.rig, self.journal.say, header.angles, patience_s, hooks.cross_check)
        self._watchdog = Watchdog(adapter.rig, clock)
        self._loop = Loop(
            adapter=adapter,
            step=hooks.step,
            guard=self._guard,
            actuator=Actuator(adapter, self._watchdog),
            watchdog=self._watchdog,
            estimators=self._estimators,
            snapshots=self.snapshots,
            journal=self.journal,
            timing=self._timing,
            clock=clock,
            signals=signals,
        )

    def attach(self, arm: bool) -> None:
        if arm and self._real and (safe_stop := self._adapter.safe_stop_elsewhere()):
            self._loop.actuator.standby = Standby(safe_stop, self._header.rig)
        if self._record:
            self._recorder = Recorder(self._record, self._header, self.journal.say)
        if self._steering:
            self._steering.open(self._header.rig, self._hooks, self.journal.say)
        self._loop.keep, self._loop.summarise, self._loop.steering = self._keep, self._status, self._steering
        self._loop.show = self._show if self._watch or self._steering else None

    def note_refusal(self, text: str) -> None:
        self._refusals.append(text)
        self.journal.say(text)

    def run(self, seconds: float | None, arm: bool, core: AbstractContextManager[None] | None) -> None:
        loop = self._loop

        def on_hang(fault: str) -> None:
            self._signals.stop_waiting()
            loop.abort(fault)

        with contextlib.ExitStack() as stack:
            if self._real:
                stack.enter_context(self._watchdog.watching(on_hang))
            stack.callback(loop.actuator.make_safe)  # in case a program's own signal handler breaks into the first
            try:
                loop.run(seconds, arm, core)
            except (Interrupted, KeyboardInterrupt):
                self._signals.received = self._signals.received or "SIGINT"
            except (RigError, InputError) as error:
                loop.stop_safe(str(error))
            except Exception as error:
                _log.debug("the loop raised", exc_info=True)
                loop.stop_safe(f"the run stopped on {describe(error)}")
            finally:
                loop.actuator.make_safe()

    def finish(self) -> Result:
        loop, estimators = self._loop, self._estimators
        if self._steering:
            self._steering.end(_joined(loop.fault, loop.actuator.failure))
        self.snapshots.close()  # the last fit needs the processor
        loop.finish()
        if loop.pairing.takes_reports_as_they_stand:
            self._check_alignment()
        if loop.actuator.failure:
            self.journal.say(loop.actuator.failure)
            loop.fault = _joined(loop.fault, loop.actuator.failure)
        counts = {"gaps": estimators.gaps, "samples with a missing value": estimators.broken}
        counts |= {"samples dropped from a backlog": loop.pairing.dropped, **self._adapter.counts}
        block = self.journal.seal(loop.pairing.dt)
        self._tracer.add(block)
        if self._steering:
            self._steering.publish(self._status(block.events), block)
        if self._recorder and not loop.ticks:
            self._recorder.withdraw()
            self._recorder = None
        if self._recorder:
            self._recorder.add(block)  # before the model, which may take a second
        events, sound_samples = list(block.events), self._sound_samples()
        model = (
            estimators.model(block.dt) if sound_samples is None else estimators.model_before(sound_samples, block.dt)
        )
        self.snapshots.trust = verdict(model)
        if self._keeper and estimators.samples:
            try:
                self._keeper.save_last(model, self.journal.say)
            except InputError as error:
                loop.fault = _joined(loop.fault, str(error))
        if self._recorder:
            ending: dict[str, Any] = {"ticks": loop.ticks, "missed": loop.missed, "samples": estimators.samples}
            ending |= {"fault": loop.fault, "signal": self._signals.received, **model_marks(model)}
            ending["sound_samples"] = sound_samples
            self._recorder.add(last := self.journal.seal(block.dt, ending))
            events += last.events
            self._recorder.close()
            counts["blocks lost from the recording"] = self._recorder.lost_blocks
        if self._watch:
            events += self.journal.seal(block.dt).events
            with contextlib.suppress(Exception):  # the model must not be lost to a watcher that has already failed
                self._watch(self._status([event for event in events if event[1] != loop.fault]))
        return Result(
            model=model,
            ticks=loop.ticks,
            missed=loop.missed,
            samples=estimators.samples,
            fault=loop.fault,
            signal=self._signals.received,
            timing=self._timing,
            counts={kind: count for kind, count in counts.items() if count},
            events=list(self.journal.events),
            trace=self._tracer.trace(),
            refusals=self._refusals,
        )

    def close(self) -> None:
        self.snapshots.close()
        if standby := self._loop.actuator.standby:
            standby.close()

    def _sound_samples(self) -> int | None:
        """After a sensor's fault: how many samples came before it."""
        if not (ticks := self._guard.spoiled_ticks):
            return None
        samples = self._estimators.samples
        spoiled = min(math.ceil(ticks * max(samples / self._loop.ticks, 1)), samples - 1)
        self.journal.say(f"the model leaves out the last {spoiled} samples, which the fault may have spoiled.")
        return samples - spoiled

    def _keep(self, block: Block) -> None:
        if self._recorder:
            self._recorder.add(block)
        self._tracer.add(block)
        self._check_rate(block)

    def _show(self, block: Block, status: Status) -> None:
        if self._steering:
            # An order may have been taken since the summary, whose set-points would undo it in the station.
            self._steering.publish(status._replace(setpoints=self._setpoints()), block)
        if self._watch:
            self._watch(status)

    def _setpoints(self) -> dict[str, float]:
        return self._hooks.present_setpoints() if self._loop.actuator.armed else {}

    def _check_rate(self, block: Block) -> None:
        if abs(block.dt / self._header.rig.dt - 1) < _WRONG_RATE or self._told_rate:
            return
        self._told_rate = True
        rates = f"the rig samples at {1 / block.dt:.3g} Hz, and the loop runs at {self._header.rig.rate_hz:g} Hz"
        if self._estimators.physics:
            raise RigError(f"{rates}, so the plant's parameters would be wrong. Check --rate.")
        self.journal.say(f"{rates}. The model gets the rig's sample time.")

    def _check_alignment(self) -> None:
        from rtsid.logs.alignment import alignment_note
        from rtsid.logs.samples import Samples

        rig = self._header.rig
        _, gaps, y, u = sample_rows(self.journal.first_samples, rig)
        outputs, inputs = ([signal.name for signal in signals] for signals in (rig.outputs, rig.inputs))
        if note := alignment_note(Samples("the run", outputs, inputs, y, u, gaps, rig.dt)):
            self.journal.say(note)

    def _status(self, events: list[Event]) -> Status:
        loop, estimators = self._loop, self._estimators
        identifier, physics = estimators.identifier, estimators.physics
        measured, predicted = loop.compared
        return Status(
            time_s=self.journal.time_s,
            ticks=loop.ticks,
            missed=loop.missed,
            samples=estimators.samples,
            armed=loop.actuator.armed,
            outputs=dict(zip(self._outputs, map(float, measured), strict=False)),
            predictions=list(predicted),
            commands=dict(zip(self._driven, loop.actuator.acting, strict=True)),
            errors=identifier.errors(),
            parameters=dict(estimators.parameters),
            estimates=physics.estimates() if physics else {},
            trust=self.snapshots.trust,
            compute_us=(self._timing.quantile(COMPUTE, 0.5), self._timing.quantile(COMPUTE, 0.99)),
            controller=self._activity(),
            events=events,
            own_model=self._hooks.request is not None,
            setpoints=self._setpoints(),
            changes=identifier.changes,
            fault=loop.fault,
        )

    def _activity(self) -> str:
        doing = "stopped safe" if self._loop.fault else str(getattr(self._hooks.controller, "status", ""))
        return ", ".join(filter(None, (doing, "no readings" * self._loop.silent)))


def _joined(*faults: str | None) -> str | None:
    return " Also, ".join(filter(None, faults)) or None
