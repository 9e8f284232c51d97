"""Excitation of a rig that has no controller: a step test, and then random steps or a relay on each input."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from random import Random

from rtsid.control.drive import Drive, pair_loops
from rtsid.control.excitation.random_steps import InputExcitation, RandomSteps
from rtsid.control.excitation.relay import ExploringRelay, SetpointRelay
from rtsid.control.excitation.step_test import StepOutcome, StepTest
from rtsid.control.level_slope import LevelSlopeFilter
from rtsid.control.rest import RestDetector
from rtsid.rig import Rig

_SMOOTHING = 10  # the rig's quickest time scale, over that of the outputs' filters


class OpenLoopExcitation:
    """With `targets`, each input gets a relay that keeps short of one, and rests where the safe values hold it."""

    def __init__(
        self,
        rig: Rig,
        filters: Sequence[LevelSlopeFilter],
        targets: dict[int, float],
        say: Callable[[str], None],
        seed: int,
    ) -> None:
        """`targets` maps outputs, by position, to the values to explore up to. Its owner may change the values."""
        self._rig, self._filters, self._targets, self._say, self._random = rig, filters, targets, say, Random(seed)
        self._drives = [Drive(signal) for signal in rig.driven]
        self.command = [drive.safe for drive in self._drives]
        self.inputs: list[InputExcitation] = []
        """One for each driven input, once the step test is done."""
        self.relays: list[SetpointRelay] = []
        """The same, if there are targets."""
        self.pairing: list[int] = []
        """The output that each of those relays moves."""
        self.rests = {output: RestDetector(filters[output]) for output in targets}
        self.rocked: set[int] = set()
        """Outputs to swing about their rests, as far as their targets. Its owner may change them."""
        self._step_test = StepTest(rig, filters, self.command, targets)

    @property
    def resting_inputs(self) -> list[int]:
        return [j for j, output in enumerate(self.pairing) if self.rests[output].resting]

    @property
    def resting(self) -> bool:
        return bool(self.rests) and all(rest.resting for rest in self.rests.values())

    @property
    def status(self) -> str:
        resting = self.resting_inputs
        steps = min((each.steps for j, each in enumerate(self.inputs) if j not in resting), default=0)
        return f"exciting, {steps} steps so far" if self.inputs else self._step_test.status

    def run(self) -> Iterator[None]:
        """Sets `command` and yields, once a sample, without end. The filters must be up to date each time."""
        while True:
            for _ in self._excite():
                if self._update_rests():
                    break
                yield
            self.command[:] = [drive.safe for drive in self._drives]
            self._say(self._why_resting())
            yield
            while self._update_rests():
                yield
            for relay in self.relays:
                relay.start_over()
            # A step test that had no room to move in has told little but the sign, so it is repeated.
            if not any(each.steps for each in self.inputs):
                self.inputs, self.relays, self.pairing = [], [], []

    def _excite(self) -> Iterator[None]:
        if not self.inputs:
            self._step_test = StepTest(self._rig, self._filters, self.command, self._targets)
            self._choose_excitations((yield from self._step_test.run()))
            self._update_rests()
        for each in self._filters:
            each.smooth_over(min(excitation.response.time_scale for excitation in self.inputs) / _SMOOTHING)
        sources = [excitation.levels() for excitation in self.inputs]
        while True:
            for relay, output in zip(self.relays, self.pairing, strict=True):
                relay.aim(self._targets[output])
                if output in self.rocked:
                    relay.rock(abs(self._targets[output] - self._filters[output].rest))
            for j in (resting := self.resting_inputs):
                self.relays[j].start_over()
                sources[j] = self.relays[j].levels()
            for j, drive in enumerate(self._drives):
                self.command[j] = drive.safe if j in resting else drive.nearest(next(sources[j]))
            yield

    def _update_rests(self) -> bool:
        """Returns whether all outputs rest. None can until the step test knows its noise and its level."""
        if self.resting or self._step_test.listened:
            patience = max((each.response.time_scale for each in self.inputs), default=0)
            for output, rest in self.rests.items():
                rest.update(self._targets[output], self._filters[output].tolerance(), calm=0, patience=patience)
        return self.resting

    def _why_resting(self) -> str:
        for relay, i in zip(self.relays, self.pairing, strict=True):
            output, rest, target = self._filters[i], self.rests[i], self._targets[i]
            if rest.shortfall(target, rest.level) < -output.tolerance():
                return (
                    f"{relay.drive.name} can only {'raise' if rest.direction > 0 else 'lower'} {output.signal.name}, "
                    f"away from its set-point of {target:g}, so it stays at its safe value. If it should do the "
                    "opposite, the sensor or the drive is reversed."
                )
        return "The safe values hold the set-point, so the rig stays at rest. Learning waits until that changes."

    def _choose_excitations(self, responses: list[StepOutcome]) -> None:
        """Pairs each input with an output, by their moves over the noise, and gives it the kind that suits it."""
        noises = [each.noise() + 1e-12 for each in self._filters]
        effects = [[abs(move) / noise for move, noise in zip(r.moves, noises, strict=True)] for r in responses]
        outputs = pair_loops(effects, list(self._targets) or range(len(self._filters)))
        for drive, response, output in zip(self._drives, responses, outputs, strict=True):
            excitation: InputExcitation
            if self._targets:
                excitation = SetpointRelay(drive, response, self._filters, self._random, output, self.rests[output])
                self.relays.append(excitation)
                self.pairing.append(output)
            elif response.settled:
                excitation = RandomSteps(drive, response, self._filters, self._random)
            else:
                excitation = ExploringRelay(drive, response, self._filters, self._random, output)
            self.inputs.append(excitation)
            ending = "settles" if response.settled else "is still moving"
            self._say(
                f"{self._filters[output].signal.name} responds to {drive.name} at {response.level:.3g}, "
                f"and {ending} after {2 * response.time_scale * self._rig.dt:.2g} s."
            )
        for output, rest in self.rests.items():
            rest.start(relay.direction for relay, i in zip(self.relays, self.pairing, strict=True) if i == output)
