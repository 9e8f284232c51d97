"""The guard's messages: what it saw, and its likely cause, in the user's names and units."""

from __future__ import annotations

from collections.abc import Sequence

from rtsid._guard import Monitor
from rtsid.guard.active_test import ActiveTest, Finding
from rtsid.guard.readback import ReadbackCheck
from rtsid.rig import Rig

_NEAR = 0.1  # of the range seen: a stuck reading this near to that range, or to its rest, counts as there


class FaultMessages:
    """Outputs and commands are given by their positions among the rig's outputs and driven inputs."""

    OUT_OF_RANGE = " It moved faster than the rig can, so the sensor has probably failed."

    def __init__(self, rig: Rig, monitor: Monitor) -> None:
        self._monitor, self._dt = monitor, rig.dt
        self._outputs, self._commands = ([f'"{s.name}"' for s in signals] for signals in (rig.outputs, rig.driven))

    def fault(self, finding: Finding, test: ActiveTest) -> str:
        output, command, value = self._outputs[test.output], self._commands[test.command], self._value(test.output)
        if finding is Finding.REVERSED:
            return f"{output} now moves against {command}. The sensor or the drive is probably reversed."
        if finding is Finding.WEAK:
            return (
                f"{output} answers {command} with only {max(test.gain_ratio, 0):.0%} of its former effect. "
                "The sensor has probably come loose, or the drive has lost its power."
            )
        if finding is Finding.UNCOMMANDED:
            return (
                f"{output} has gone on to {value} with {command} at its safe value. "
                "The drive may be stuck on, so cut its power. Otherwise the sensor is reversed or faulty."
            )
        return f"{output} is stuck at {value}, whatever {command} does. {self._why_stuck(test)}"

    def _why_stuck(self, test: ActiveTest) -> str:
        detector = self._monitor.detectors[test.output]
        sensor, margin = detector.sensor, _NEAR * (detector.baseline.high - detector.baseline.low)
        if not detector.baseline.low - margin <= sensor.value <= detector.baseline.high + margin:
            return "It has never read that before, so the sensor is probably unplugged, shorted or at its rail."
        if abs(sensor.value - detector.baseline.rest) < margin:
            return "The sensor is probably dead or has fallen off, or the drive is jammed or without power."
        return "The sensor has probably frozen, or the drive is jammed."

    def no_fault(self, test: ActiveTest) -> str:
        output, command = self._outputs[test.output], self._commands[test.command]
        return f"{output} did not move as expected, so {command} was eased off to test it. No fault was found."

    def holding_safe(self, command: int) -> str:
        return f"no reading has answered {self._commands[command]} lately, so it is held at its safe value as a test."

    def no_response(self, outputs: Sequence[int], command: int) -> str:
        seconds = self._monitor.commands[command].budget * self._dt
        return (
            f"{' or '.join(self._outputs[j] for j in outputs)} did not respond to {self._commands[command]} in the "
            f"equivalent of {seconds:.3g} s at full range. Check the sensor, the power, the wiring, and that the board "
            "reads commands. If the rig is only slower than that, allow it more with --patience SECONDS."
        )

    def runaway(self, output: int) -> str:
        return (
            f"{self._outputs[output]} is running away, and has reached {self._value(output)}. "
            "The rig is unstable and needs a controller that holds it, or the controller has the wrong sign."
        )

    def saturated_runaway(self, output: int, command: int) -> str:
        seconds = self._monitor.commands[command].saturated_ticks * self._dt
        return (
            f"{self._outputs[output]} is running away: it has not slowed in {seconds:.0f} s with "
            f"{self._commands[command]} at its limit. The sensor or the drive is probably reversed. "
            "If it is meant to go this far, give it a range."
        )

    def blocked(self, output: int, command: int) -> str:
        return (
            f"{self._outputs[output]} is stuck at {self._value(output)} with {self._commands[command]} at its limit. "
            "It can move the other way, so it is probably against a stop. Is the sensor or the drive reversed?"
        )

    def ignored(self, check: ReadbackCheck, commands: Sequence[float]) -> str:
        return (
            f"the board reports {self._commands[check.command]} at {check.reported:g}, but is told "
            f"{commands[check.command]:g}. It ignores the commands: check --command, and how the sketch reads them."
        )

    def _value(self, output: int) -> str:
        sensor = self._monitor.sensors[output]
        return f"{sensor.first + sensor.value:.4g}"
