"""The controllers behind `--track`: predictive control, on a model that is learned meanwhile or is given."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rtsid.control.hook import Command, Controller, Plan, Sample
from rtsid.control.mpc.design import Design, DesignResult, Task
from rtsid.control.mpc.request import DesignRequest
from rtsid.control.sample_period import SamplePeriod
from rtsid.control.schedule_hold import ScheduleHold
from rtsid.control.setpoints import Setpoints
from rtsid.control.supervisor import Phase, Supervisor
from rtsid.errors import InputError
from rtsid.files import StrPath
from rtsid.logs import names
from rtsid.model.model import Model, load
from rtsid.rig import Rig, Signal

if TYPE_CHECKING:
    from rtsid.control.mpc.design_model import DesignModel
    from rtsid.plants.plant import Parameters, Plant

_GENTLEST, _FASTEST = 0.1, 2.0  # paces
_WHOLE_CIRCLE = 0.99 * math.tau  # an angle's range that is wider than this, as -3.14:3.14 is, sets no limit


class Track(Controller):
    """Learns the rig, and follows the set-points by predictive control. `freeze` keeps the first model that works.

    A set-point is a number, a schedule (text, or pairs of seconds and value) or a function of the time in seconds.
    Assign to `setpoints[name]` to change one while it runs. `pace` runs from 0.1, gentle, to 2, fast. `max_rates` has
    the most that outputs and inputs may change in a second. With `wait`, schedules start once the rig is learned.

    >>> import rtsid
    >>> rig = rtsid.SimulatedRig(rtsid.plants.Motor(), noise=1)
    >>> result = rtsid.run(rig, rtsid.Track({"speed": 300}), arm=True, seconds=10, clock=rtsid.SimulatedClock())
    >>> print(result.trace["speed"][-50:].mean().round(-1))
    300.0
    """

    def __init__(
        self,
        setpoints: Mapping[str, Any],
        model: Model | StrPath | None = None,
        freeze: bool = False,
        *,
        pace: float = 1.0,
        max_rates: Mapping[str, float] | None = None,
        wait: bool = False,
    ) -> None:
        self.setpoints = Setpoints(setpoints)
        self._model = self.prior = load(model) if isinstance(model, str | os.PathLike) else model
        self._freeze, self._pace, self._max_rates, self._wait = freeze, pace, dict(max_rates or {}), wait
        self._supervisor: Supervisor | None = None
        if not _GENTLEST <= pace <= _FASTEST:
            raise InputError(f"the pace must be from {_GENTLEST:g}, gentle, to {_FASTEST:g}, fast, not {pace:g}.")
        if self._model and not self._model.trust.fit_to_control:
            raise InputError(f"the model is not trusted, so it is not used. {' '.join(self._model.trust.reasons)}")

    @classmethod
    def parse(
        cls, texts: Iterable[str], model: Model | StrPath | None = None, freeze: bool = False, **options: Any
    ) -> Track:
        """From texts such as `speed=300` or `speed=300/500@20`."""
        setpoints = {}
        for text in texts:
            name, _, value = (part.strip() for part in text.rpartition("="))
            if not name:
                raise InputError(f'"{text}" should be name=value, as in --track speed=300.')
            if name in setpoints:
                raise InputError(f'"{name}" has two set-points. For a schedule, write {name}=300/500@20.')
            setpoints[name] = value
        return cls(setpoints, model, freeze, **options)

    @property
    def status(self) -> str:
        return self._supervisor.status if self._supervisor else "waiting for the first sample"

    @property
    def design(self) -> Design | None:
        """The one at work."""
        mpc = self._supervisor and self._supervisor.mpc
        return mpc.switch.active.design if mpc else None

    def summary(self) -> dict[str, Any]:
        """The phase, the set-points and the present design, as `--json` prints them."""
        supervisor = self._supervisor
        switch = supervisor.mpc.switch if supervisor and supervisor.mpc else None
        design = self.design
        return {
            "phase": supervisor.phase.value if supervisor else "waiting",
            "setpoints": dict(self.setpoints),
            "kind": design and "MPC",
            "gains": design and {"model": design.name, "step_s": design.dt, "horizon_s": design.horizon * design.dt},
            "planner": design and {"horizon": design.horizon, "iterations": design.effort.iterations},
            "gain_cut_to": switch and 1 / switch.active.move_suppression,
            "margins": design and design.margins._asdict(),
            "correction": switch and switch.active.correction,
            "designs": switch.designs if switch else 0,
            "rollbacks": switch.rollbacks if switch else 0,
        }

    def start(self, rig: Rig, say: Callable[[str], None]) -> None:
        tracked = self.setpoints.bind(rig)
        if len(rig.driven) < len(tracked):
            raise InputError(
                f"each set-point needs an input to drive, but there are {len(tracked)} set-points and "
                f"{len(rig.driven)} driven inputs. Give an input its limits, as in --inputs pwm=0:255."
            )
        if not set(rig.driven) <= set(rig.inputs):
            raise InputError("this board runs its own controller, so it cannot be tracked. Use --excite, then tune.")
        wrapping = {name.casefold() for name in (*self.angles, *self._own_angles())}
        angles = tuple(i for i, signal in enumerate(rig.outputs) if signal.name.casefold() in wrapping)
        whole = [i in angles and each.high - each.low > _WHOLE_CIRCLE for i, each in enumerate(rig.outputs)]
        outputs = [Signal(each.name) if free else each for each, free in zip(rig.outputs, whole, strict=True)]
        fenced = Rig(outputs, rig.inputs, rig.rate_hz)
        self._task = Task(fenced, tuple(tracked), angles, self._pace, self._rates(rig), self.timer)
        self._say, self._supervisor, self._given = say, None, self._design()

    def step(self, sample: Sample) -> Command:
        y, time_s, supervisor, samples = sample.y.tolist(), sample.time_s, self._supervisor, 1
        if supervisor is None:
            if not math.isfinite(sum(sample.u)):  # an input has not been read yet
                return self._task.safe
            supervisor = self._begin(time_s, y)
        elif not sample.fresh:
            return supervisor.command.copy()
        else:
            samples = self._period.count(time_s)
            supervisor.dt = self._period.dt
        if self._hold:
            self._hold.update(time_s, [y[j] for j in self._task.tracked], supervisor.phase is Phase.HOLDING)
        supervisor.step(time_s, y, list(sample.u or supervisor.command), samples)
        return supervisor.command.copy()

    def request(self) -> DesignRequest | None:
        if self._supervisor is None:
            return None
        request, self._supervisor.refits.request = self._supervisor.refits.request, None
        return request

    def accept(self, result: DesignResult) -> None:
        assert self._supervisor
        self._supervisor.refits.result = result

    def prepare(self) -> bool:
        successor = self._supervisor and self._supervisor.successor
        if not successor or successor.ready:
            return False
        successor.prepare()
        return True

    def plan(self) -> Plan | None:
        mpc = self._supervisor and self._supervisor.mpc
        if not mpc or mpc.planned_s is None:
            return None
        controller = mpc.switch.active
        return Plan(mpc.planned_s, controller.design.dt, controller.planner.outputs)

    def explains(self, output: int, ticks: int, still: bool) -> bool:
        mpc = self._supervisor and self._supervisor.mpc
        return bool(mpc and mpc.explains(output, ticks, still))

    def intends(self, output: int) -> bool:
        mpc = self._supervisor and self._supervisor.mpc
        return bool(mpc and mpc.intends(output))

    def _begin(self, time_s: float, y: list[float]) -> Supervisor:
        task, self._period = self._task, SamplePeriod(self._task.rig.dt, time_s)
        self._hold = ScheduleHold(self.setpoints, [y[j] for j in task.tracked], self._say) if self._wait else None
        self._supervisor = Supervisor(task, self.setpoints, y, self._say, self._given, self._freeze)
        return self._supervisor

    def _rates(self, rig: Rig) -> tuple[float, ...]:
        """`Task.rates`, from the rate limits by name."""
        known = [signal.name for signal in rig.outputs + rig.driven]
        rates = [math.inf] * len(known)
        for name, rate in self._max_rates.items():
            if (place := names.find(name, known)) is None:
                raise InputError(f'"{name}" has a rate limit, but is not one of: {", ".join(known)}.')
            if not rate > 0:
                raise InputError(f'the rate limit of "{name}" must be above 0, not {rate:g}.')
            rates[place] = rate
        return tuple(rates) if self._max_rates else ()

    def _own_angles(self) -> Iterable[str]:
        return self._model.angles if self._model else ()

    def _design(self) -> Design | None:
        """The design for a given model. It is made before the first tick, since an unstable rig cannot wait."""
        if self._model is None:
            return None
        from rtsid.control.mpc.design_model import DesignModel

        self._task.rig.require_signals("model", self._model.outputs, self._model.inputs)
        return _design_or_refuse(self._task, DesignModel.saved(self._task, self._model, list(self.setpoints.values())))


class MPC(Track):
    """Predictive control on a model that you have: a learned `Model`, its file, or a `Plant` at these `parameters`.

    It corrects the model as it goes, but never excites the rig or fits another. The rest is as for `Track`.
    """

    def __init__(
        self,
        model: Model | Plant | StrPath,
        setpoints: Mapping[str, Any],
        parameters: Parameters = None,
        *,
        pace: float = 1.0,
        max_rates: Mapping[str, float] | None = None,
    ) -> None:
        learned = model if isinstance(model, Model | str | os.PathLike) else None
        super().__init__(setpoints, learned, freeze=True, pace=pace, max_rates=max_rates)
        self._plant, self._parameters = None if isinstance(model, Model | str | os.PathLike) else model, parameters

    def _own_angles(self) -> Iterable[str]:
        return self._plant.angles if self._plant else super()._own_angles()

    def _design(self) -> Design | None:
        if self._plant is None:
            return super()._design()
        from rtsid.control.mpc.design_model import DesignModel

        plant, task = self._plant, self._task
        task.rig.require_signals("plant", plant.measured, plant.inputs)
        plant = plant if plant.dt == task.rig.dt else plant.replace(dt=task.rig.dt)
        return _design_or_refuse(
            task, DesignModel.of_plant(task, plant, self._parameters, list(self.setpoints.values()))
        )


def _design_or_refuse(task: Task, model: DesignModel) -> Design:
    """Like all that needs SciPy, the designer is imported late, so that a run without a given model starts quickly."""
    from rtsid.control.mpc.designer import design
    from rtsid.control.mpc.detuning import NoDesign

    try:
        return design(task, model, extra_delay=task.rig.dt / model.dt)
    except NoDesign as reason:
        raise InputError(f"the model gives no controller. {reason}") from None
