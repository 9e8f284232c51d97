"""Time the loop with your own controller in it, at three rates: python time_the_loop.py"""

import rtsid


def proportional(sample: rtsid.Sample) -> list[float]:
    return [100 + 0.2 * (400 - sample.y[0])]


print("  rate  missed  compute p50/p99 (us)  lateness p50/p99 (us)")
for rate_hz in (50, 200, 1000):
    rig = rtsid.SimulatedRig(rtsid.plants.Motor(dt=1 / rate_hz), noise=2)
    result = rtsid.run(rig, proportional, arm=True, seconds=2, realtime=True)
    cells = ("{p50:.0f} / {p99:.0f}".format(**result.timing[stage]) for stage in ("compute", "lateness"))
    print("{:>6} {:>7} {:>21} {:>22}".format(rate_hz, result.missed, *cells))
