"""Runs the examples in the package's docstrings, from the project's root."""

import doctest
import importlib
from pathlib import Path

import pytest

import rtsid

PACKAGE = Path(rtsid.__file__).parent
# Not pytest's --doctest-modules: it would import every module, and so JAX, whose threads must stay out of this process.
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_run(module, monkeypatch, plain_python):
    monkeypatch.chdir(Path(__file__).parents[1])
    failed, attempted = doctest.testmod(importlib.import_module(module), verbose=False)
    assert attempted and not failed


@pytest.mark.parametrize(
    "name", ["Adapter", "Discerner", "IMTI", "Identifier", "Model", "Plant", "RLS", "Track", "run"]
)
def test_the_main_names_have_an_example(name):
    assert ">>> " in getattr(rtsid, name).__doc__
