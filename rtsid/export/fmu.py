"""A model as a Functional Mock-up Unit: FMI 2.0 for co-simulation, with its C source and a library for this machine."""

from __future__ import annotations

import io
import os
import re
import shlex
import struct
import subprocess
import sys
import tempfile
import uuid
import zipfile
from importlib import resources
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rtsid.errors import InputError
from rtsid.export.header import CHeader
from rtsid.model.explain import signal_names
from rtsid.model.latent import LatentModel
from rtsid.model.model import Model

_SOURCE = "fmi2.c"
_SYSTEM, _SUFFIX = {"darwin": ("darwin", ".dylib"), "win32": ("win", ".dll")}.get(sys.platform, ("linux", ".so"))
PLATFORM = f"{_SYSTEM}{8 * struct.calcsize('P')}"
_LONGEST_CAUSE = 300  # characters of the compiler's message
_SHORTEST_EXPERIMENT = 100  # samples


class Fmu:
    """The files of the unit. Without a C compiler it has only the source, and `has_library` is False."""

    def __init__(self, model: Model, name: str) -> None:
        identifier = re.sub(r"^(?![A-Za-z])", "m_", re.sub(r"\W", "_", name, flags=re.ASCII))
        header = CHeader(model).stepper()
        guid = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, header)}}}"
        sources = {
            "model.h": f'{header}#define RTSID_GUID "{guid}"\n'.encode(),
            _SOURCE: resources.files("rtsid.export").joinpath(_SOURCE).read_bytes(),
        }
        self._files = {"modelDescription.xml": _description(model, identifier, guid)}
        self._files |= {f"sources/{file}": content for file, content in sources.items()}
        library = _compiled(sources)
        self.has_library = library is not None
        if library is not None:
            self._files[f"binaries/{PLATFORM}/{identifier}{_SUFFIX}"] = library

    def to_bytes(self) -> bytes:
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in self._files.items():
                archive.writestr(name, content)
        return file.getvalue()


def _compiled(sources: dict[str, bytes]) -> bytes | None:
    """The shared library built from the sources, or None without a compiler."""
    with tempfile.TemporaryDirectory(prefix="rtsid-") as folder:
        for name, content in sources.items():
            Path(folder, name).write_bytes(content)
        command = [*shlex.split(os.environ.get("CC") or "cc"), "-std=c99", "-O2", "-shared", "-fPIC", _SOURCE, "-lm"]
        try:
            done = subprocess.run([*command, "-o", "library"], cwd=folder, capture_output=True, text=True)
        except FileNotFoundError:
            return None
        if done.returncode:
            raise InputError(f"{command[0]} cannot build the FMU: {' '.join(done.stderr.split())[:_LONGEST_CAUSE]}")
        return Path(folder, "library").read_bytes()


def _description(model: Model, identifier: str, guid: str) -> bytes:
    """The unit's modelDescription.xml."""
    warning = "" if model.trust.ok else f" NOT trusted: {' '.join(model.trust.reasons)}"
    about = f"{signal_names(model)}.{warning}"
    root = Element("fmiModelDescription", fmiVersion="2.0", modelName=identifier, guid=guid, generationTool="rtsid")
    root.set("description", _text(about))
    abilities = ("canHandleVariableCommunicationStepSize", "canNotUseMemoryManagementFunctions", "canGetAndSetFMUstate")
    interface = SubElement(root, "CoSimulation", dict.fromkeys(abilities, "true"), modelIdentifier=identifier)
    SubElement(SubElement(interface, "SourceFiles"), "File", name=_SOURCE)
    names = model.inputs + model.outputs
    units = {name: _text(unit) for name in names if (unit := model.units.get(name))}
    if units:
        SubElement(root, "UnitDefinitions").extend(Element("Unit", name=unit) for unit in sorted({*units.values()}))
    stop_s = max(model.horizon, _SHORTEST_EXPERIMENT) * model.dt
    SubElement(root, "DefaultExperiment", startTime="0", stopTime=repr(stop_s), stepSize=repr(model.dt))
    variables = SubElement(root, "ModelVariables")
    for reference, name in enumerate(names):
        is_input, (low, high) = reference < len(model.inputs), model.ranges[name]
        variable = SubElement(variables, "ScalarVariable", name=_text(name), valueReference=str(reference))
        variable.attrib |= {"causality": "input" if is_input else "output"}
        variable.attrib |= {"description": f"fitted from {low:.7g} to {high:.7g}"}
        real = SubElement(variable, "Real", {"start": "0"} if is_input else {})
        real.attrib |= {"unit": units[name]} if name in units else {}
    feedthrough = isinstance(model.member, LatentModel) and model.member.feedthrough
    direct = " ".join(str(1 + i) for i in range(len(model.inputs))) if feedthrough else ""
    structure = SubElement(root, "ModelStructure")
    for kind in ("Outputs", "InitialUnknowns"):
        SubElement(structure, kind).extend(
            Element("Unknown", index=str(1 + i), dependencies=direct) for i in range(len(model.inputs), len(names))
        )
    indent(root)
    return bytes(tostring(root, "UTF-8", xml_declaration=True))


def _text(text: str) -> str:
    """XML cannot hold control characters."""
    return "".join(c if c.isprintable() else " " for c in text)
