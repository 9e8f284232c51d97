"""Each run of a real TCLab heater alone, and its first third, to gains that are judged on a fit to all the runs."""

import numpy as np
import pandas as pd
from helpers import recorded_rigs
from helpers.step_rigs import Lags
from one_step import trial
from scipy import optimize


def pooled_fit(runs):
    """Two lags and a delay by plain least squares, without rtsid. Each run starts at rest, in a room of its own."""

    def errors(parameters, delay):
        rig = Lags(parameters[0], tuple(parameters[1:]), delay)
        misses = (y - rig.respond(u, 1) for u, y in runs)
        return np.concatenate([each - each.mean() for each in misses])

    fits = {delay: optimize.least_squares(errors, [0.7, 150, 20], args=(delay,)) for delay in range(15)}
    delay = min(fits, key=lambda each: fits[each].cost)
    return Lags(fits[delay].x[0], tuple(fits[delay].x[1:]), delay)


if __name__ == "__main__":
    recording = recorded_rigs.real("tclab")
    runs = [(u[:, 0], y[:, 0]) for u, y in recording.train + recording.test]
    print(rig := pooled_fit(runs))
    for rows in (901, 300):
        logs = (pd.DataFrame({"time (s)": np.arange(len(u)), "u": u, "y": y})[:rows] for u, y in runs)
        peaks, loads, wrong = np.transpose([trial(rig, log, 1) for log in logs])
        print(f"{rows} rows: peak sensitivities {peaks.round(2)}; median load error {np.nanmedian(loads):.2f}")
        print(f"{wrong.sum():.0f} trusted and wrong")
