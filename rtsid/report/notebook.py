"""A model, a fit or a run's result as a notebook shows it: the report, inside the notebook's own page."""

from __future__ import annotations

from rtsid.logs.fitting import Fit
from rtsid.model.model import Model
from rtsid.report.page import render
from rtsid.report.running import result_sections
from rtsid.runtime.result import Result


def html(shown: Model | Fit | Result) -> str:
    if isinstance(shown, Fit):
        return render("Fit", None, shown, None, held_out=False, embedded=True)
    model = shown if isinstance(shown, Model) else shown.model
    fault = shown.fault if isinstance(shown, Result) else None
    fit = Fit(model, model.samples, 0, [f"The run ended with a fault: {fault}"] if fault else [], {})
    more = list(result_sections(shown)) if isinstance(shown, Result) else []
    return render(type(shown).__name__, None, fit, None, held_out=False, embedded=True, more=more)
