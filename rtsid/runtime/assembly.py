"""Turns a run's settings into its adapter, its controller and the other arguments of `run`.

Each part is imported only if it is asked for, since imports are most of the time to the first sample.
"""

from __future__ import annotations

import contextlib
import inspect
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from rtsid.adapters.base import Adapter
from rtsid.control.hook import Controller
from rtsid.errors import InputError
from rtsid.files import same_file
from rtsid.rig import Rig, Signal, name_and_number
from rtsid.runtime.hooks import instantiate
from rtsid.runtime.resume import model_to_resume
from rtsid.runtime.rigfile import Settings
from rtsid.usercode import describe, load_object

_SIMULATED_NOISE = 0.002  # of each measured state's range


def run_options(settings: Settings) -> dict[str, Any]:
    same = ["arm", "seconds", "patience", "network", "noise", "angles", "lags"]
    same += ["record", "record_size", "record_keep", "overwrite", "realtime", "cpu"]
    options = {name: getattr(settings, name) for name in same}
    if settings.plant:
        from rtsid.plants import find

        options["plant"] = find(settings.plant)
    return options


def make_adapter(settings: Settings) -> Adapter:
    if sum(bool(source) for source in (settings.port, settings.adapter, settings.simulate)) != 1:
        raise InputError("name the rig with one of --port, --adapter and --simulate. `rtsid probe` lists the ports.")
    outputs, inputs = ([Signal.parse(text) for text in texts] for texts in (settings.outputs, settings.inputs))
    options = {key: _typed(text) for key, text in _pairs(settings.option, "--option").items()}
    if settings.port:
        from rtsid.adapters.connect import serial_adapter

        return serial_adapter(
            settings.port,
            baud=settings.baud,
            outputs=outputs,
            inputs=inputs,
            rate_hz=settings.rate,
            command=settings.command,
            start=settings.start,
            stop=settings.stop,
            signals=settings.signal,
            inputs_before=settings.inputs_before,
            protocol=settings.protocol,
            columns=settings.columns,
            time=settings.time,
            addresses=_pairs(settings.map, "--map"),
            dbc=settings.dbc,
            options=options,
        )
    if settings.simulate:
        if options:
            raise InputError("--option is for --adapter and --port, not for --simulate.")
        return _simulated(settings.simulate, outputs, inputs, settings.rate)
    rig = Rig(outputs, inputs, 50 if settings.rate is None else settings.rate)
    return _users_adapter(str(settings.adapter), rig, options)


def make_controller(settings: Settings, armed: bool) -> Any:
    """Unarmed, ours are checked but left out: they would only find that the rig does not respond."""
    if settings.track and (settings.controller or settings.excite or settings.waveform):
        raise InputError("--track drives the rig by itself. Leave out --excite, --waveform and --controller.")
    own = instantiate(load_object(settings.controller)) if settings.controller else None
    ours = _built_in_controller(settings, own)
    return ours if ours and armed else own


def _built_in_controller(settings: Settings, own: Any) -> Controller | None:
    if settings.track:
        from rtsid.control.track import Track

        model = model_to_resume(settings.model, settings.save) if settings.model else None
        if model and not model.trust.fit_to_control and same_file(settings.model, settings.save):
            model = None  # an earlier run was too short, and this one goes on where it stopped
        rates = dict(name_and_number(text, "--max-rate angle=90") for text in settings.max_rate)
        return Track.parse(
            settings.track, model, settings.freeze, pace=settings.pace, max_rates=rates, wait=settings.wait
        )
    if settings.waveform:
        from rtsid.control.waveform import Waveform

        shape = {key: getattr(settings, key) for key in ("amplitude", "bias", "slew", "seed")}
        return Waveform(settings.waveform, hold_s=settings.hold, controller=own, **shape)
    if settings.excite:
        from rtsid.control.excite import Excite

        return Excite(own, settings.seed)
    return None


def _pairs(texts: Sequence[str], flag: str) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts]
    if not all(key.strip() and equals for key, equals, _ in pairs):
        raise InputError(f"{flag} takes NAME=VALUE.")
    return {key.strip(): value.strip() for key, _, value in pairs}


def _typed(text: str) -> Any:
    """A number, a truth value or quoted text, as in TOML. Anything else is text."""
    with contextlib.suppress(ValueError, RecursionError):
        value = tomllib.loads(f"value = {text.lower() if text in ('True', 'False') else text}")["value"]
        if isinstance(value, int | float | str) and "#" not in text:
            return value
    return text


def _simulated(reference: str, outputs: list[Signal], inputs: list[Signal], rate_hz: float | None) -> Adapter:
    from rtsid.adapters.simulated import SimulatedRig
    from rtsid.adapters.standins import find_subject, stand_in
    from rtsid.plants import Plant

    subject, noise = find_subject(reference), None
    own = stand_in(subject, rate_hz=rate_hz).rig
    rig = Rig(outputs or own.outputs, inputs or own.inputs, own.rate_hz)
    if rig.driven != rig.inputs:
        raise InputError(f"{reference} needs limits for each of its inputs. Check --inputs.")
    if isinstance(subject, Plant):
        subject = subject.replace(dt=rig.dt)
        noise = [_SIMULATED_NOISE * (high - low) for low, high in stand_in(subject, rig=rig).ranges]
    return SimulatedRig(subject, noise=noise, rig=rig)


def _users_adapter(reference: str, rig: Rig, options: Mapping[str, Any]) -> Adapter:
    """A class is given the options by name, after the rig that the flags describe if it takes another argument."""
    found = load_object(reference)
    if options and not isinstance(found, type):
        raise InputError(f"--option needs a class to give it to, and {reference} is none.")
    try:
        if isinstance(found, type):
            first = next(iter(inspect.signature(found).parameters.values()), None)
            takes_rig = (
                first and first.name not in options and first.kind not in (first.KEYWORD_ONLY, first.VAR_KEYWORD)
            )
            found = found(rig, **options) if takes_rig else found(**options)
    except Exception as error:
        raise InputError(f"{reference} cannot be created: {describe(error)}") from error
    if not isinstance(found, Adapter) or not hasattr(found, "events"):
        raise InputError(f"{reference} must be a subclass of rtsid.Adapter that calls super().__init__(rig).")
    return found
