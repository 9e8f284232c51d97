"""`rtsid train`: a context discerning network for a plant."""

from __future__ import annotations

import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.progress import Progress
from rich.table import Table

from rtsid.cli.output import JsonFlag, OverwriteFlag, print_json, stderr, stdout
from rtsid.cli.reading import check_target
from rtsid.discern import CDN, Conditions, Discerner, GradientDescent, Protocol, published, train, training
from rtsid.discern.network import PublishedNetwork
from rtsid.discern.protocols import SCORED_STEPS
from rtsid.discern.scoring import RunScore, score_runs
from rtsid.discern.simulated_runs import simulate_runs
from rtsid.errors import InputError
from rtsid.files import write_or_rescue
from rtsid.logs.fitting import plant_example
from rtsid.plants import Plant, find
from rtsid.plants.plant import on_trial

_SCORED_RUNS, _SCORED_SAMPLES, _SCORED_CHANGES = 40, 400, 200
_TWO_DIGITS = 10  # a percentage from here up is printed whole


def command(
    plant: Annotated[str, typer.Argument(help="A built-in plant's name, or file.py:name.")] = "polecart",
    save: Annotated[Path | None, typer.Option(help="Where the network goes.  [default: NAME.cdn]")] = None,
    like: Annotated[
        Path | None, typer.Option(metavar="LOG", help="Take the rate, the motion and the noise from this log.")
    ] = None,
    dither: Annotated[
        float | None, typer.Option(help="The excitation, as a share of each input's range.  [default: any]")
    ] = None,
    noise: Annotated[float | None, typer.Option(help="The sensors' standard deviation.  [default: any]")] = None,
    rate: Annotated[float | None, typer.Option(help="The rig's rate in Hz, if not the plant's own.")] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help=f"Steps of training.  [default: {training.EPOCHS:,}]")
    ] = None,
    as_published: Annotated[
        bool, typer.Option("--published", help="Train the paper's network, which has no memory.")
    ] = False,
    closed_loop: Annotated[
        bool, typer.Option("--closed-loop", help="Train the paper's network under a regulator, as ours always is.")
    ] = False,
    candidates: Annotated[
        int | None, typer.Option(min=1, max=64, help="Train so many of the paper's networks, and keep the best.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same network.")] = 0,
    overwrite: OverwriteFlag = False,
    json: JsonFlag = False,
) -> None:
    """Train a context discerning network for a plant, and score it on fresh runs."""
    as_published = as_published or candidates is not None
    if as_published and dither is not None and not closed_loop:
        raise InputError("for the paper's network, --dither needs --closed-loop.")
    if like and (as_published or rate is not None):
        raise InputError("--like gives the rate, and does not go with --rate, --published or --candidates.")
    if rate is not None and not rate > 0:
        raise InputError(f"--rate must be positive, not {rate:g}.")
    simulated, example = find(plant) if rate is None else find(plant).replace(dt=1 / rate), None
    save = save or Path(f"{plant.rpartition(':')[2].lower()}.cdn")
    check_target(save, [like], overwrite)
    if like:
        simulated, example = plant_example(simulated, like)
    conditions = Conditions(dither, noise, example)
    protocol = Protocol(closed_loop, dither or Protocol.dither, noise or 0.0)
    count = epochs or (published.EPOCHS if as_published else training.EPOCHS)

    started = time.perf_counter()
    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        shared: dict[str, Any] = {"seed": seed, "epochs": count}
        shared["progress"] = partial(bar.advance, bar.add_task("Training", total=count))
        network = (
            published.train_published(simulated, protocol, candidates=candidates or published.CANDIDATES, **shared)
            if as_published
            else train(simulated, conditions, **shared)
        )
    seconds = time.perf_counter() - started
    write_or_rescue(save, network.to_bytes(), overwrite)

    rng = np.random.default_rng([seed, 1])
    with on_trial():
        runs = simulate_runs(simulated, rng, _SCORED_RUNS, _SCORED_SAMPLES, conditions)
        makers = {"cdn": lambda plant: CDN(plant, network), "discerner": Discerner}
        scores = {name: score_runs(simulated, make, runs) for name, make in makers.items()}  # type: ignore[arg-type]
        tested = _published_test(simulated, network, protocol, rng) if isinstance(network, PublishedNetwork) else {}
    if json:
        facts = {"plant": simulated.name, "saved": str(save), "seconds": seconds, **network.training}
        print_json(facts | {name: score._asdict() for name, score in (scores | tested).items()})
        return
    stdout.print(f"Trained for {simulated.name} in {seconds:.1f} s, and saved as {save}.", soft_wrap=True)
    _print_scores(simulated, scores, f"like {like}" if like else "with noise and outliers")
    if tested:
        _print_published_test(simulated, tested)


def _published_test(
    plant: Plant, network: PublishedNetwork, protocol: Protocol, rng: np.random.Generator
) -> dict[str, published.Score]:
    plant = plant.fully_measured
    trial = protocol.run(plant, rng, _SCORED_CHANGES, SCORED_STEPS)
    followers = {"cdn_as_trained": published.actor(plant, network), "gradient_descent": GradientDescent(plant)}
    return {name: published.score(follower, trial) for name, follower in followers.items()}


def _print_scores(plant: Plant, scores: dict[str, RunScore], kind: str) -> None:
    table = Table("", "median error", "9 in 10 within", "can tell", "interval holds", "Discerner's error", box=None)
    for name in plant.parameters:
        shares = (*(column[name] for column in scores["cdn"]), scores["discerner"].error_percent[name])
        table.add_row(name, *map(_percent, shares))
    stdout.print(f"On {_SCORED_RUNS} fresh runs {kind}, from {SCORED_STEPS} samples after each change:", table)


def _print_published_test(plant: Plant, tested: dict[str, published.Score]) -> None:
    table = Table("", *plant.parameters, "steps to 10%", box=None)
    for name, (errors, steps) in zip(("network", "gradient descent"), tested.values(), strict=True):
        table.add_row(name, *map(_percent, errors.values()), f"{steps:g}" if steps else f"over {SCORED_STEPS}")
    stdout.print("Median errors under the conditions of its training, which a rig seldom meets:", table)


def _percent(value: float) -> str:
    return f"{value:.2g}%" if value < _TWO_DIGITS else f"{value:.0f}%"
