"""Run the experiments of both papers, and write their figures and tables: python reproduce.py [--quick]"""

from __future__ import annotations

import argparse
import importlib.util
import multiprocessing
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.markdown import Markdown
from rich.progress import Progress
from threadpoolctl import threadpool_limits


class Effort(NamedTuple):
    runs: int
    function_samples: int
    cart_samples: int
    flights: int
    flight_samples: int
    tests: int
    poles: int


FULL = Effort(20, function_samples=50_000, cart_samples=60_000, flights=40, flight_samples=25_000, tests=5000, poles=20)
QUICK = Effort(2, function_samples=8000, cart_samples=6000, flights=5, flight_samples=3000, tests=1000, poles=8)


def reproduce(effort: Effort, folder: Path, repeat: Callable[[str, Callable[[int], Any], int], list[Any]]) -> str:
    """Writes the figures, and returns the tables."""
    import discernment
    import figures
    import regression
    import tables

    def curves(title: str, stem: str, experiment: Callable[..., Any], **settings: Any) -> str:
        runs = repeat(title, partial(experiment, tests=effort.tests, **settings), effort.runs)
        figures.save(figures.learning_curves(runs, title), folder / f"{stem}.png")
        return tables.regression(title, runs)

    samples = effort.function_samples
    parts = [curves("2D function", "function", regression.function_2d, samples=samples)]
    figures.save(figures.partition(samples), folder / "partition.png")
    noisy = repeat("Noise", partial(regression.sensitivity, samples=samples, tests=effort.tests), effort.runs)
    figures.save(figures.sensitivity(noisy, samples), folder / "noise.png")
    parts.append(curves("Cart and pendulum", "cart", regression.cart, samples=effort.cart_samples))
    if importlib.util.find_spec("jsbsim"):
        import flight

        flights = repeat("JSBSim", flight.fly, effort.flights)
        parts.append(curves("Flight", "flight", regression.flying, flights=flights, samples=effort.flight_samples))
    else:
        parts.append("## Flight\n\nNot run: it needs `pip install jsbsim`.\n")
    discerned = repeat("Discernment", partial(discernment.run, poles=effort.poles), effort.runs)
    figures.save(figures.discernment(next(iter(discerned[0].values()))["CDN"]), folder / "discernment.png")
    figures.save(figures.settling(discerned), folder / "settling.png")
    return "\n".join([*parts, tables.discernment(discerned)])


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends the pool
    threadpool_limits(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2 short runs instead of 20 long ones")
    parser.add_argument(
        "--to", type=Path, default=Path("papers-results"), metavar="FOLDER", help="default: %(default)s"
    )
    parser.add_argument("--jobs", type=int, metavar="N", help="processes; default: one for each core")
    options = parser.parse_args()
    if missing := [name for name in ("matplotlib", "filterpy") if not importlib.util.find_spec(name)]:
        parser.error(f'this needs {" and ".join(missing)}. From the project\'s folder: pip install ".[papers]"')
    try:
        options.to.mkdir(parents=True, exist_ok=True)
        pool = multiprocessing.get_context("spawn").Pool(options.jobs, _start_worker)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    with pool, Progress(console=Console(stderr=True)) as progress:

        def repeat(title: str, run: Callable[[int], Any], seeds: int) -> list[Any]:
            return list(progress.track(pool.imap(run, range(seeds)), total=seeds, description=title))

        tables = reproduce(QUICK if options.quick else FULL, options.to, repeat)
    (options.to / "tables.md").write_text(tables, encoding="utf-8")
    Console().print(Markdown(tables))
    print(f"The figures and tables.md are in {options.to}")


if __name__ == "__main__":
    main()
