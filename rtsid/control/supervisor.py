"""The life of a tracked rig: learn, design, try, hold, and learn again when it changes.

It is one generator that yields once a sample, having set `command`. Times are in samples.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Generator, Iterator

from rtsid.control.brief import Brief
from rtsid.control.drive import Drive
from rtsid.control.explore import Explorer
from rtsid.control.gauge import Gauge
from rtsid.control.holder import Holder
from rtsid.control.law import Design
from rtsid.control.watchdog import Trouble
from rtsid.errors import RigError
from rtsid.rig import Rig

_FIRST_STEPS, _MOST_STEPS = 10, 160  # of excitation, before a design is asked for and before giving up
_MOST_FAILURES = 3
_LISTEN = 12
_MOST_RECENT = 4000  # numbers: they cross to the designer within a tick


class Supervisor:
    """Its owner keeps `y`, `targets`, `changes` and `dt` current, takes `brief` away and brings `answer`."""

    def __init__(
        self, rig: Rig, y: list[float], targets: dict[int, float], say: Callable[[str], None], saved: bytes | None,
        freeze: bool,
    ) -> None:  # fmt: skip
        self._rig, self._say, self._saved, self._freeze = rig, say, saved, freeze
        self.y, self.targets, self.changes, self.dt = y, targets, 0, rig.dt
        self.gauges = [Gauge(signal, value) for signal, value in zip(rig.outputs, y, strict=True)]
        self.command = [signal.safe_value for signal in rig.driven]
        self.brief: Brief | None = None
        self.answer: Design | str | None = None
        self.phase = "learning"
        self.holder: Holder | None = None
        self.designs = self.rollbacks = 0
        self._explorer = Explorer(rig, self.gauges, targets, say, seed=0)
        self._excitation: Iterator[None] = iter(())
        self._lateness = 1.0
        self._known_changes = self._designed_changes = 0
        self._recent = array("d")
        self._relearning = False

    @property
    def status(self) -> str:
        if self._explorer.resting:
            return f"{self.phase}: at rest"
        if self.phase == "learning" or self.holder is None:
            return f"{self.phase}: {self._explorer.status}" if self.phase == "learning" else self.phase
        return f"{self.phase}: {self.holder.design.kind}"

    def run(self) -> Iterator[None]:
        if self._saved:
            yield from self._start_from_saved()
        else:
            self._say("Learning: each input is raised from its safe value until the rig responds.")
            yield from self._renew(None, 1.0)
        while True:
            assert self.holder
            growth = yield from self._hold(self.holder)
            yield from self._renew(self.holder, growth)

    def _start_from_saved(self) -> Iterator[None]:
        self.phase = "designing"
        self._say("Designing from the saved model.")
        for count in range(1, _LISTEN + 1):
            yield
            for gauge in self.gauges:
                gauge.rest += (gauge.value - gauge.rest) / count
        self._ask(self._saved)
        while self.answer is None:
            yield
        if isinstance(self.answer, str):
            raise RigError(f"the saved model gives no controller. {self.answer}")
        self.holder = self._holder(self.answer, self.command)
        self.holder.ease(j for j, rest in self._explorer.rests.items() if rest.push)
        self.holder.follow(self.y, self.command)
        self._announce(self.answer)

    def _renew(self, previous: Holder | None, growth: float) -> Iterator[None]:
        """Learns and tries designs until one works. `growth` is roughly how the rig's gain has changed."""
        centre = previous.centre if previous else None
        self._relearning = previous is not None
        self._lateness = 1.0
        for _ in range(_MOST_FAILURES):
            answer = yield from self._learn(centre, growth)
            if isinstance(answer, str):
                break
            holder = yield from self._hand_over(answer)
            if (yield from self._try(holder)):
                return
            self.rollbacks += 1
            self._lateness += answer.period / 5
            centre, growth, answer = holder.centre, 1.0, "Every design that was tried made the rig oscillate or stray."
            if previous:
                self._say("The new design does worse, and is rolled back.")
                yield from self._fall_back(previous, 2 * previous.design.settling)
            else:
                self._say("The design does badly, and is withdrawn. Learning more, for a more cautious one.")
        if previous is None or previous.failed:
            raise RigError(f"no controller was found. {answer}")
        self._say(f"No better controller was found, so the earlier one stays. {answer}")
        previous.failed = True
        yield from self._fall_back(previous, 0)

    def _learn(self, centre: list[float] | None, growth: float) -> Generator[None, None, Design | str]:
        self.phase, explorer = "learning", self._explorer
        for i, (swing, value) in enumerate(zip(explorer.swings, centre or (), strict=False)):
            if self.holder and i not in self.holder.design.left_out:
                swing.resume(value, swing.amplitude / growth)
        self._excitation, self._recent = explorer.run(), array("d")
        explorer.count_anew()
        wanted = _FIRST_STEPS
        while True:
            while explorer.steps < wanted:
                self._excite()
                yield
            self._ask(None)
            while self.answer is None:
                self._excite()
                yield
            if not isinstance(self.answer, str) or wanted > _MOST_STEPS:
                return self.answer
            if wanted == _FIRST_STEPS:
                self._say(f"Not ready for a design yet, so the excitation goes on. {self.answer}")
            wanted = max(round(1.4 * wanted), explorer.steps + 2)

    def _excite(self) -> None:
        next(self._excitation)
        self.command = self._explorer.command
        if self._explorer.resting:  # the rows must follow one another
            del self._recent[:]
        elif len(self._recent) < _MOST_RECENT and self._explorer.wanders:
            self._recent.extend(self.y + self.command)

    def _ask(self, saved: bytes | None) -> None:
        noise = [max(gauge.noise(), 1e-4 * abs(gauge.level - gauge.rest), 1e-9) for gauge in self.gauges]
        for output in self.targets:
            noise[output] = max(noise[output], self._explorer.band(output) / 150)
        around = [(swing.centre, swing.amplitude) for swing in self._explorer.swings]
        levels, outputs = [gauge.level for gauge in self.gauges], self._explorer.outputs
        missed = self._relearning and self.changes == self._designed_changes and len(self._recent) < _MOST_RECENT
        self.brief = Brief(
            self._rig, self.dt, self._explorer.explored(), levels, noise, around, self._lateness, saved,
            self._recent.tobytes(), missed, {i: outputs[i] for i in self._explorer.resting_inputs},
        )  # fmt: skip
        self.answer, self._known_changes = None, self.changes

    def _holder(self, design: Design, centre: list[float]) -> Holder:
        tolerances = [max(self.gauges[j].tolerance(), self._explorer.band(j) / 20) for j in self.targets]
        rests = {} if self._would_fall(design) else self._explorer.rests
        outputs = self._explorer.outputs
        if not outputs:  # with a saved model there was no survey, so the design must say what moves what
            loops = design.loops(tolerances)
            outputs = [list(self.targets)[place] for place, _ in loops]
            pushes = [sign * Drive(signal).way for (_, sign), signal in zip(loops, self._rig.driven, strict=True)]
            for j, rest in rests.items():
                rest.start(push for push, output in zip(pushes, outputs, strict=True) if output == j)
        return Holder(design, self._rig.driven, self.gauges, self.targets, tolerances, centre, rests, outputs)

    def _hand_over(self, design: Design) -> Generator[None, None, Holder]:
        """The new controller first shadows the excitation, so that it takes over knowing what is under way."""
        holder = self._holder(design, [swing.centre for swing in self._explorer.swings])
        for _ in range(max(2, round(design.period / 3))):
            self._excite()
            holder.ease(self.targets)
            holder.follow(self.y, self.command)
            yield
        self._announce(design)
        self.holder = holder
        return holder

    def _announce(self, design: Design) -> None:
        self.designs += 1
        gains = ", ".join(f"{name} {design.gains[name]:.3g}" for name in ("kp", "ki", "kd") if design.gains.get(name))
        margins = f"gain margin {design.margins.gain:.2g}, phase margin {design.margins.phase_deg:.0f} degrees"
        self._say(f"Handing over to {design.kind} control: {', '.join(filter(None, (gains, margins)))}.")

    def _try(self, holder: Holder) -> Generator[None, None, bool]:
        self.phase = "trying"
        settling = holder.design.settling
        allowed = [abs(self.gauges[j].level - r) + 4 * self._explorer.band(j) for j, r in self.targets.items()]
        setpoints = list(self.targets.values())
        left = 10 * settling
        while left:
            trouble = yield from self._regulate(holder)
            left -= bool(holder.calm) or not holder.saturated  # the way there at a limit says nothing of the design
            if trouble is Trouble.OSCILLATING and (yield from self._quieten(holder)):
                return False
            errors = zip(self._explorer.rests.items(), setpoints, allowed, strict=True)
            strayed = any(abs(self.gauges[j].level - r) > most and not rest.resting for (j, rest), r, most in errors)
            if strayed and not holder.outgrown and setpoints == list(self.targets.values()):
                return False
            if trouble is Trouble.STUCK:
                raise holder.out_of_reach()
            if holder.calm > 1.5 * settling or holder.outgrown:
                break
        self._say("The design works. Holding the set-point.")
        return True

    def _fall_back(self, previous: Holder, samples: int) -> Iterator[None]:
        self.phase, self.holder = "rolled back", previous
        previous.restart(self.y, previous.centre, previous.gain)
        previous.ease(self.targets)
        previous.follow(self.y, self.command)
        for _ in range(samples):
            yield from self._regulate(previous)

    def _hold(self, holder: Holder) -> Generator[None, None, float]:
        """Returns when the rig must be learned again, with a guess at the growth of its gain."""
        design, self.phase = holder.design, "holding"
        fixed = self._freeze or self._would_fall(design)
        holder.take_upset()
        self._designed_changes = self._known_changes
        suspected, patience = 0, 10 * design.settling
        while True:
            trouble = yield from self._regulate(holder)
            if holder.outgrown:
                self._say("A loop that was at rest has work to do. Learning it.")
                return 1.0
            if trouble is Trouble.STUCK:
                if fixed or (self._explorer.swings and not holder.arrived):
                    raise holder.out_of_reach()
                self._say("An input stays at its limit, and the set-point comes no nearer. Learning again.")
                return 1.0
            if trouble is Trouble.OSCILLATING:
                gain = holder.gain
                if (yield from self._quieten(holder)) and not fixed:
                    self._say("The loop is quiet, so the rig has changed. Learning again.")
                    return 1.5 * gain / holder.gain
                self.phase = "holding"
            if not fixed and (suspected or holder.take_upset() or self.changes != self._known_changes):
                suspected += 1
            if holder.idle:
                suspected = min(suspected, 1)
            # While the loop copes there is no hurry, and a load is dealt with undisturbed.
            elif suspected > patience or (suspected and trouble is Trouble.SLOW):
                if growth := (yield from self._check(holder, slow=trouble is Trouble.SLOW)):
                    return growth
                holder.take_upset()
                suspected, patience, self.phase = 0, min(2 * patience, 80 * design.settling), "holding"

    def _check(self, holder: Holder, slow: bool) -> Generator[None, None, float | None]:
        """Tells a load from a new rig, and returns the growth of the new rig's gain."""
        changed, self._known_changes = self.changes != self._known_changes, self.changes
        if holder.design.tone is None:
            if slow and changed:
                self._say("The rig has changed, and the set-point is regained too slowly. Learning again.")
                return 1.0
            return None
        growth = yield from self._sound(holder)
        if growth is None:
            if changed and not holder.idle:
                self._say("A test tone finds no change in the rig, so that was a load. The design stays.")
            return None
        self._say(f"A test tone finds the rig changed, with {growth:.2g} times the gain. Learning again.")
        return min(max(growth, 0.1), 10)

    def _sound(self, holder: Holder) -> Generator[None, None, float | None]:
        """The growth of the rig's gain, if a tone shows that it has changed."""
        self.phase, test = "checking", holder.start_tone()
        pinned = 0
        while not (test.done or holder.idle) and pinned < holder.design.period:
            if (yield from self._regulate(holder)) is Trouble.OSCILLATING and holder.swinging.saturated:
                break
            pinned = pinned + 1 if holder.saturated else 0
        holder.tone = None
        if test.void:
            holder.loudness *= 2
        return test.growth

    def _quieten(self, holder: Holder) -> Generator[None, None, bool]:
        """Cuts the gain until an oscillation ends. Returns False, with the gain restored, if it comes from outside."""
        if self._would_fall(holder.design):
            if holder.swinging.saturated:
                raise RigError("the loop oscillates, and the rig is unstable, so it cannot be run at a lower gain.")
            return False
        self.phase, gain, first = "quietening", holder.gain, holder.swinging
        self._say("The output oscillates. Cutting the gain.")
        ended = yield from self._cut(holder)
        if ended and (first.saturated or holder.design.tone is None or holder.idle or (yield from self._sound(holder))):
            return True
        self._say("The oscillation comes from outside the loop, so the gain is restored.")
        holder.tolerate(2 * max(first.size, holder.swinging.size))
        holder.restart(self.y, holder.centre, gain)
        holder.follow(self.y, self.command)
        return False

    def _cut(self, holder: Holder) -> Generator[None, None, bool]:
        """Whether cutting the gain ended the oscillation. If not, it made no difference."""
        before = holder.swinging
        for cut in range(4):
            holder.restart(self.y, holder.centre, holder.gain / 4)
            holder.follow(self.y, holder.centre)
            while (yield from self._regulate(holder)) is not Trouble.OSCILLATING:
                if holder.steady > max(2 * before.period, holder.design.settling):
                    return True
            now = holder.swinging
            if cut and not now.saturated and now.size > 0.7 * before.size and now.period < 1.33 * before.period:
                return False
            before = now
        raise RigError("the output oscillates at any gain.")

    def _would_fall(self, design: Design) -> bool:
        """Without its controller. A rig that has borne the excitation once is not that unstable."""
        return design.unstable_rig and not self._explorer.swings

    def _regulate(self, holder: Holder) -> Generator[None, None, Trouble | None]:
        self.command, trouble = holder.step(self.y)
        yield
        return trouble
