"""Excitation of a rig that has no controller: a survey, then one wander for each input."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from random import Random

from rtsid.control.drive import Drive, pair
from rtsid.control.gauge import Gauge
from rtsid.control.rest import Rest
from rtsid.control.survey import Reaction, Survey
from rtsid.control.swing import FreeSwing, NearSwing
from rtsid.control.wander import Roam, Wander
from rtsid.rig import Rig


class Explorer:
    """`targets` maps outputs, by position, to the values to explore up to. Its owner may change the values."""

    def __init__(
        self, rig: Rig, gauges: Sequence[Gauge], targets: dict[int, float], say: Callable[[str], None], seed: int
    ) -> None:
        self._rig, self._gauges, self._targets, self._say, self._random = rig, gauges, targets, say, Random(seed)
        self._drives = [Drive(signal) for signal in rig.driven]
        self.command = [drive.safe for drive in self._drives]
        self.wanders: list[Wander] = []
        self.rests = {output: Rest(gauges[output]) for output in targets}
        self.rocked: set[int] = set()
        """Outputs to swing about their rests, as far as their targets. Its owner may change them."""
        self._aimed: list[tuple[NearSwing, int]] = []
        self._survey = Survey(rig, gauges, self.command, targets)

    @property
    def steps(self) -> int:
        resting = self.resting_inputs
        return min((wander.steps for i, wander in enumerate(self.wanders) if i not in resting), default=0)

    @property
    def outputs(self) -> list[int]:
        """The one that each of the swings moves."""
        return [output for _, output in self._aimed]

    @property
    def resting_inputs(self) -> list[int]:
        return [i for i, (_, output) in enumerate(self._aimed) if self.rests[output].resting]

    @property
    def swings(self) -> list[NearSwing]:
        """One for each input, once the survey of a rig with targets is done."""
        return [swing for swing, _ in self._aimed]

    @property
    def resting(self) -> bool:
        return bool(self.rests) and all(rest.resting for rest in self.rests.values())

    @property
    def status(self) -> str:
        return f"exciting, {self.steps} steps so far" if self.wanders else self._survey.status

    def run(self) -> Iterator[None]:
        """Sets `command` and yields, once a sample. The gauges must be up to date. A later call carries on."""
        while True:
            for _ in self._explore():
                if self._may_rest():
                    break
                yield
            self.command[:] = [drive.safe for drive in self._drives]
            self._say(self._why_resting())
            yield
            while self._may_rest():
                yield
            for swing in self.swings:
                swing.start_over()
            # A survey that had no room to move in has told little but the sign.
            if not any(wander.steps for wander in self.wanders):
                self.wanders, self._aimed = [], []

    def _explore(self) -> Iterator[None]:
        if not self.wanders:
            self._survey = Survey(self._rig, self._gauges, self.command, self._targets)
            self._plan((yield from self._survey.run()))
            self._may_rest()
        for gauge in self._gauges:
            gauge.smooth_over(min(wander.reaction.time_scale for wander in self.wanders) / 10)
        sources = [wander.levels() for wander in self.wanders]
        while True:
            for swing, output in self._aimed:
                swing.aim(self._targets[output])
                if output in self.rocked:
                    swing.rock(abs(self._targets[output] - self._gauges[output].rest))
            for i in (resting := self.resting_inputs):
                self.swings[i].start_over()
                sources[i] = self.swings[i].levels()
            for i, drive in enumerate(self._drives):
                self.command[i] = drive.safe if i in resting else drive.nearest(next(sources[i]))
            yield

    def _may_rest(self) -> bool:
        if self.resting or self._survey.listened:
            patience = max((wander.reaction.time_scale for wander in self.wanders), default=0)
            for output, rest in self.rests.items():
                rest.update(self._targets[output], self._gauges[output].tolerance(), 0, patience)
        return self.resting

    def _why_resting(self) -> str:
        for swing, output in self._aimed:
            gauge, rest, target = self._gauges[output], self.rests[output], self._targets[output]
            if rest.shortfall(target, rest.level) < -gauge.tolerance():
                return (
                    f"{swing.drive.name} can only {'raise' if rest.push > 0 else 'lower'} {gauge.signal.name}, away "
                    f"from its set-point of {target:g}, so it stays at its safe value. If it should do the opposite, "
                    "the sensor or the drive is reversed."
                )
        return "The safe values hold the set-point, so the rig stays at rest. Learning waits until that changes."

    def _plan(self, reactions: list[Reaction]) -> None:
        noises = [gauge.noise() + 1e-12 for gauge in self._gauges]
        sizes = [[abs(move) / noise for move, noise in zip(r.moves, noises, strict=True)] for r in reactions]
        outputs = pair(sizes, list(self._targets) or range(len(self._gauges)))
        for drive, reaction, output in zip(self._drives, reactions, outputs, strict=True):
            wander: Wander
            if self._targets:
                wander = NearSwing(drive, reaction, self._gauges, self._random, output, self.rests[output])
                self._aimed.append((wander, output))
            elif reaction.settled:
                wander = Roam(drive, reaction, self._gauges, self._random)
            else:
                wander = FreeSwing(drive, reaction, self._gauges, self._random, output)
            self.wanders.append(wander)
            pace = "settles" if reaction.settled else "is still moving"
            self._say(
                f"{self._gauges[output].signal.name} responds to {drive.name} at {reaction.level:.3g}, "
                f"and {pace} after {2 * reaction.time_scale * self._rig.dt:.2g} s."
            )
        for output, rest in self.rests.items():
            rest.start(swing.push for swing, aimed_at in self._aimed if aimed_at == output)
