"""The logs that a fit is given: runs of one rig, or a file for each signal of one run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Unpack

from rtsid.errors import InputError
from rtsid.logs.columns.derived import sources
from rtsid.logs.samples import Log, Names, ReadOptions, Samples, as_names, read_log, read_samples, samples_of
from rtsid.logs.sources import Source, as_sources, name_of
from rtsid.logs.table import has_columns


def read_parts(
    paths: Source | Sequence[Source],
    outputs: Names,
    inputs: Names,
    progress: Callable[[str, float], None],
    **options: Unpack[ReadOptions],
) -> list[Samples]:
    """Several files are separate runs if the first has all of the signals, and otherwise the signals of one run."""
    logs, outputs, inputs = as_sources(paths), as_names(outputs), as_names(inputs)
    if not logs:
        raise InputError("name a log or a recording.")

    def read(*files: Source) -> Log:
        task = f"Reading {name_of(files[0])}"
        return read_log(files, outputs, inputs, lambda share: progress(task, share), brief=True, **options)

    first = read(logs[0])
    needed = sources([*outputs, *(() if options.get("steps") else inputs)], as_names(options.get("signals", ())))
    if len(logs) > 1 and not first.recording and not has_columns([first.table], needed):
        return [samples_of(read(*logs), outputs, inputs, **options)]
    parts = [samples_of(first, outputs, inputs, **options)]
    outputs, inputs = outputs or parts[0].outputs, inputs or parts[0].inputs
    return parts + [read_like(parts[0], log, outputs, inputs, progress, **options) for log in logs[1:]]


def read_like(
    first: Samples,
    path: Source,
    outputs: Names,
    inputs: Names,
    progress: Callable[[str, float], None],
    **options: Unpack[ReadOptions],
) -> Samples:
    """Another run of the rig of `first`. If it has to be resampled, it gets the same sample time."""
    task = f"Reading {name_of(path)}"
    return read_samples(
        path, outputs, inputs, progress=lambda share: progress(task, share), step_s=first.dt, brief=True, **options
    )
