"""Prints the table of docs/physics.md."""

from helpers.balancing import (
    PLANT,
    KalmanPeer,
    balance,
    error_percent,
    gymnasium_simulator,
    mujoco_simulator,
    random_poles,
    settling_steps,
    with_outliers,
)

from rtsid import CDN, Discerner
from rtsid.discern import GradientDescent


def print_table():
    poles = random_poles(300, 10)
    trials = {
        "no noise, ±5 N": (balance(poles, 50, noise=0, dither=5), 1e-5),
        "noise 0.001": (balance(poles, 50), 0.001),
        "with outliers": (with_outliers(balance(poles, 50)), 0.001),
        "noise 0.01": (balance(poles, 50, noise=0.01), 0.01),
        "gymnasium": (balance(poles, 100, simulator=gymnasium_simulator), 0.001),
        "MuJoCo": (balance(poles, 100, simulator=mujoco_simulator), 0.001),
    }
    for name, (run, noise) in trials.items():
        peers = [KalmanPeer(noise, drift).observe_many(run.y, run.u) for drift in (0.02, 0.05, 0.2)]
        ours = (Discerner(PLANT), CDN(PLANT), CDN.published(PLANT), GradientDescent(PLANT))
        histories = [estimator.observe_many(run.y, run.u) for estimator in ours]
        histories.append(min(peers, key=lambda history, truth=run.truth: error_percent(history, truth)))
        hold, cells = len(run.y) // len(poles), []
        for history in histories:
            steps = settling_steps(history, run.truth, hold)
            cells.append(f"{error_percent(history, run.truth):.2g}%" + (f" ({steps:g})" if steps <= hold else ""))
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    print_table()
