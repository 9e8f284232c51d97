"""Learn a motor while a controller of our own runs it: python beside_a_rig.py [PORT]

With a port, it DRIVES a sketch that prints `speed:12.5` and reads one number a line. Without, it uses the emulator.
"""

import contextlib
import sys

import rtsid


class Cruise:
    """Integral control between two speeds, with a gain that follows the learned model."""

    def __init__(self) -> None:
        self.pwm, self.gain = 0.0, 0.005

    def step(self, sample: rtsid.Sample) -> list[float]:
        goal = 300 if sample.time_s % 2 < 1 else 600
        self.pwm = min(max(self.pwm + self.gain * (goal - sample.y[0]), 0), 255)
        return [self.pwm]

    def adopt(self, model: rtsid.Model) -> None:
        if model.trust.ok:
            self.gain = 0.04 / model.gains["speed", "pwm"].value


with contextlib.ExitStack() as stack:
    port = sys.argv[1] if sys.argv[1:] else stack.enter_context(rtsid.emulator.Emulator("motor", noise=2)).port
    adapter = rtsid.serial_adapter(port, outputs=["speed"], inputs=["pwm=0:255"], rate_hz=50)
    result = rtsid.run(adapter, rtsid.Waveform("prbs", amplitude=20, controller=Cruise()), arm=True, seconds=8)

print(*result.model.describe(), sep="\n")
sys.exit(result.fault)
