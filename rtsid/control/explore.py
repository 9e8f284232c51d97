"""Excitation of a rig that has no controller: a survey, then one wander for each input."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from random import Random

from rtsid.control.gauge import Gauge
from rtsid.control.survey import Reaction, Survey
from rtsid.control.wander import Roam, Swing, Wander
from rtsid.rig import Rig


class Explorer:
    """`targets` maps outputs, by position, to the values to explore around. Its owner may change the values."""

    def __init__(
        self, rig: Rig, gauges: Sequence[Gauge], targets: dict[int, float], say: Callable[[str], None], seed: int
    ) -> None:
        self._rig, self._gauges, self._targets, self._say, self._random = rig, gauges, targets, say, Random(seed)
        self.command = [signal.safe_value for signal in rig.driven]
        self.wanders: list[Wander] = []
        self._aimed: list[tuple[Swing, int]] = []
        self._survey = Survey(rig, gauges, self.command, targets)

    @property
    def steps(self) -> int:
        return min((wander.steps for wander in self.wanders), default=0)

    @property
    def swings(self) -> list[Swing]:
        """One for each input, once the survey of a rig with targets is done."""
        return [swing for swing, _ in self._aimed]

    def band(self, output: int) -> float:
        bands = (swing.band() for swing, aimed_at in self._aimed if aimed_at == output)
        return max(bands, default=0.0) or self._gauges[output].band(self._targets[output])

    @property
    def status(self) -> str:
        return f"exciting, {self.steps} steps so far" if self.wanders else self._survey.status

    def run(self) -> Iterator[None]:
        """Sets `command` and yields, once a sample. The gauges must be up to date. A later call carries on."""
        if not self.wanders:
            self._plan((yield from self._survey.run()))
        for gauge in self._gauges:
            gauge.smooth_over(min(wander.reaction.time_scale for wander in self.wanders) / 15)
        sources = [wander.levels() for wander in self.wanders]
        while True:
            for swing, output in self._aimed:
                swing.aim(self._targets[output])
            self.command[:] = map(next, sources)
            yield

    def _plan(self, reactions: list[Reaction]) -> None:
        for signal, reaction, output in zip(self._rig.driven, reactions, self._pair(reactions), strict=True):
            wander: Wander
            if self._targets or not reaction.settled:
                wander = Swing(signal, reaction, self._gauges, self._random, output, required=bool(self._targets))
                if self._targets:
                    self._aimed.append((wander, output))
            else:
                wander = Roam(signal, reaction, self._gauges, self._random)
            self.wanders.append(wander)
            pace = "settles" if reaction.settled else "is still moving"
            self._say(
                f"{self._gauges[output].signal.name} responds to {signal.name} at {reaction.level:.3g}, "
                f"and {pace} after {2 * reaction.time_scale * self._rig.dt:.2g} s."
            )

    def _pair(self, reactions: list[Reaction]) -> list[int]:
        """An output for each input, with a large product of moves: that choice does not depend on units."""
        outputs = list(self._targets) or list(range(len(self._gauges)))
        noises = [gauge.noise() + 1e-12 for gauge in self._gauges]
        size = [[abs(move) / noise for move, noise in zip(r.moves, noises, strict=True)] for r in reactions]
        pairs: list[int] = []
        for row in size:
            free = [j for j in outputs if j not in pairs and row[j]]
            pairs.append(max(free or outputs, key=row.__getitem__))
        for a, b in itertools.combinations(range(len(pairs)), 2):
            if size[a][pairs[b]] * size[b][pairs[a]] > size[a][pairs[a]] * size[b][pairs[b]]:
                pairs[a], pairs[b] = pairs[b], pairs[a]
        return pairs
