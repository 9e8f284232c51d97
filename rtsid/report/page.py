"""One self-contained HTML page for a log, a recording or a model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import jinja2
import numpy as np

from rtsid.identify.replacement import fitted_samples
from rtsid.logs.fitting import Fit
from rtsid.logs.samples import Log, Samples
from rtsid.model.explain import signal_names
from rtsid.model.member import wrap
from rtsid.model.model import Model
from rtsid.model.narx import NarxModel
from rtsid.report import dynamics, findings, running, signals
from rtsid.report.charts import SIDE
from rtsid.report.partition import partition_section
from rtsid.report.section import Section, number

_HEAD_BYTES = 200  # within which a page names its generator


def is_report(path: Path) -> bool:
    """Whether rtsid wrote this page, so that a new one may replace it."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return b'<meta name="generator" content="rtsid">' in file.read(_HEAD_BYTES)
    except OSError:
        return False


def render(
    source: str,
    log: Log | None,
    fit: Fit | None,
    compared: Samples | None,
    held_out: bool,
    embedded: bool = False,
    more: Sequence[Section] = (),
) -> str:
    """The sections that apply to what is given, and `more`. An `embedded` report is a part of another page.

    `compared` are the samples for the free run: by default those that the model keeps.
    """
    model = fit.model if fit else None
    compared = compared or (_own_samples(model) if model else None)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with np.errstate(all="ignore"):
        return environment.get_template("page.html").render(
            title=Path(source).name,
            facts=list(_facts(log, model)),
            trust=model.trust if model else None,
            hints=_hints(log, fit),
            tiles=list(findings.headline(model)) if model and model.evidence.fitted else [],
            sections=[*_sections(log, fit, compared, held_out), *more],
            embedded=embedded,
            side=SIDE,
        )


def _own_samples(model: Model) -> Samples | None:
    if (kept := fitted_samples(model)) is None:
        return None
    y, names = np.where(kept.measured, wrap(kept.y, kept.angles), np.nan), (list(model.outputs), list(model.inputs))
    return Samples("the model", *names, y, kept.u, kept.ages == 0, model.dt, dict(model.units))


def _facts(log: Log | None, model: Model | None) -> Iterator[str]:
    if model:
        yield signal_names(model)
    if log:
        yield f"{'a recording' if log.recording else 'a log'} of {log.rows:,} rows"
    elif model:
        yield f"a model of {model.samples:,} samples"
    if dt := model.dt if model else log.sampling.dt if log else None:
        yield f"a sample every {number(dt)} s"


def _hints(log: Log | None, fit: Fit | None) -> Sequence[str]:
    """The notes for the top of the page. Those on how the log was read are in its own section."""
    if fit is None:
        return (
            [] if log and log.recording else ["This page shows only the data. Add --outputs and --inputs for a model."]
        )
    return [note for note in fit.notes if not log or note not in log.notes]


def _sections(log: Log | None, fit: Fit | None, compared: Samples | None, held_out: bool) -> Iterator[Section]:
    if fit and fit.model.evidence.fitted:
        if compared:
            yield from signals.comparison_sections(fit.model, compared, held_out)
        yield findings.model_section(fit.model)
    if fit and fit.model.parameters:
        yield findings.parameter_section(fit.model, fit.history)
    if fit and fit.model.evidence.fitted:
        yield from dynamics.response_sections(fit.model, compared)
        tree = next((each for each in fit.model.members if isinstance(each, NarxModel) and each.forest), fit.tree)
        if tree and (section := partition_section(fit.model, tree, compared)).charts:
            yield section
    if log:
        yield signals.data_section(log)
    if log and log.recording:
        yield from running.run_sections(log.recording)
