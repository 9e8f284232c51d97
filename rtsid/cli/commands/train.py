"""`rtsid train`: a context discerning network for a plant."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.progress import Progress
from rich.table import Table

from rtsid.cli.output import JsonFlag, OverwriteFlag, print_json, stderr, stdout
from rtsid.discern import CDN, GradientDescent, Protocol, train
from rtsid.discern.training import CANDIDATES, EPOCHS, SCORED_STEPS, fully_measured, score
from rtsid.errors import InputError
from rtsid.files import check_writable, write_or_rescue
from rtsid.plants import find

_SCORED_CHANGES = 200


def command(
    plant: Annotated[str, typer.Argument(help="A built-in plant's name, or file.py:name.")] = "polecart",
    save: Annotated[Path | None, typer.Option(help="Where the network goes.  [default: NAME.cdn]")] = None,
    closed_loop: Annotated[
        bool, typer.Option("--closed-loop", help="Train on trajectories under a regulator, not on random states.")
    ] = False,
    dither: Annotated[
        float | None,
        typer.Option(help="In closed loop: the excitation, as a share of each input's range.  [default: 0.2]"),
    ] = None,
    noise: Annotated[float, typer.Option(help="The standard deviation of the simulated sensors.")] = 0.0,
    rate: Annotated[float | None, typer.Option(help="The rig's rate in Hz, if not the plant's own.")] = None,
    epochs: Annotated[int, typer.Option(min=1, help="Of 25 steps, each with new parameters.")] = EPOCHS,
    candidates: Annotated[int, typer.Option(min=1, max=64, help="Networks to train. The best is kept.")] = CANDIDATES,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same network.")] = 0,
    overwrite: OverwriteFlag = False,
    json: JsonFlag = False,
) -> None:
    """Train a context discerning network for a plant, and score it on fresh data."""
    if dither is not None and not closed_loop:
        raise InputError("--dither needs --closed-loop.")
    if rate is not None and not rate > 0:
        raise InputError(f"--rate must be positive, not {rate:g}.")
    protocol = Protocol(closed_loop, Protocol.dither if dither is None else dither, noise)
    simulated = fully_measured(find(plant) if rate is None else find(plant).replace(dt=1 / rate))
    save = save or Path(f"{plant.rpartition(':')[2].lower()}.cdn")
    check_writable(save, overwrite)

    started = time.perf_counter()
    with Progress(console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        task = bar.add_task("Training", total=epochs)
        network = train(
            simulated,
            protocol,
            seed=seed,
            epochs=epochs,
            candidates=candidates,
            progress=lambda n: bar.advance(task, n),
        )
    seconds = time.perf_counter() - started
    write_or_rescue(save, network.to_bytes(), overwrite)

    trial = protocol.run(simulated, np.random.default_rng([seed, 1]), _SCORED_CHANGES, SCORED_STEPS)
    scores = {
        "cdn": score(CDN(simulated, network), trial)._asdict(),
        "gradient_descent": score(GradientDescent(simulated), trial)._asdict(),
    }
    if json:
        print_json({"plant": simulated.name, "saved": str(save), "seconds": seconds, **network.training, **scores})
        return
    stdout.print(f"Trained for {simulated.name} in {seconds:.1f} s, and saved as {save}.", soft_wrap=True)
    table = Table("", *simulated.parameters, "steps to 10%", box=None)
    for name, result in zip(("network", "gradient descent"), scores.values(), strict=True):
        errors = (f"{error:.2g}%" if error < 10 else f"{error:.0f}%" for error in result["error_percent"].values())
        table.add_row(name, *errors, f"{result['steps']:g}" if result["steps"] else f"over {SCORED_STEPS}")
    stdout.print(f"Median errors {SCORED_STEPS} steps after each of {_SCORED_CHANGES} fresh changes:", table)
