from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rtsid.cli.output import JsonFlag, RunOption, print_json, stdout
from rtsid.cli.platforms import require_posix
from rtsid.runtime.remote import Request, ask, find_run
from rtsid.station.setup import RunState

_EVENTS_SHOWN = 5
_SILENT_S, _SILENT_PERIODS = 2.0, 3  # a loop that has not reported for both may be stuck
_LABELS = {"outputs": "outputs", "setpoints": "set-points", "commands": "commands", "parameters": "parameters"}


def command(run: RunOption = None, as_json: JsonFlag = False) -> None:
    """Show what a live run on this computer is doing."""
    require_posix()
    status = ask(find_run(run), Request("status"))
    if as_json:
        print_json(status)
    else:
        stdout.print("\n".join(f"{name:<13} {text}" for name, text in _lines(status) if text), soft_wrap=True)


def _lines(status: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from rtsid.report.live import trust_words

    armed = "ARMED" if status["armed"] else "not armed"
    yield f"run {status['run']}", f"{status['rig']}, {status['state']}, {armed}, {status['time_s']:,.1f} s"
    if status["state"] == RunState.RUNNING and status["age_s"] > max(_SILENT_S, _SILENT_PERIODS * status["period_s"]):
        yield "warning", f"the loop has been silent for {status['age_s']:.0f} s. Check the rig."
    yield from (("fault", status["fault"]), ("doing", status["activity"]))
    for key, label in _LABELS.items():
        yield label, ", ".join(f"{name} {value:.6g}" for name, value in status[key].items())
    trust = status["trust"] and (status["trust"]["ok"], status["trust"]["reasons"])
    yield "model", trust_words(trust, status["control_has_own_model"], with_reason=True)
    yield "tick", "{p50:.0f} us (99%: {p99:.0f} us), ".format(**status["compute_us"]) + f"{status['missed']} missed"
    yield "page", status["page"]
    for event in status["events"][-_EVENTS_SHOWN:]:
        yield f"{event['time_s']:,.1f} s", event["text"]
