import ast
import subprocess
import sys
from pathlib import Path

import rtsid

PACKAGE = Path(rtsid.__file__).parent
LAYERS = [
    {"__main__", "cli", "testing"},
    {"station"},
    {"report"},
    {"emulator"},
    {"runtime", "tuning"},
    {"control", "export", "guard"},
    {"adapters"},
    {"logs"},
    {"identify", "discern"},
    {"model"},
    {"baselines"},
    {"learners", "plants"},
]


def depth(room):
    return next((level for level, rooms in enumerate(LAYERS) if room in rooms), len(LAYERS))


def rooms_imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (full.split(".")[1] for a in node.names if (full := prefix + a.name).startswith("rtsid."))


def test_imports_point_down():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {room}"
        for path in PACKAGE.rglob("*.py")
        for room in rooms_imported(path)
        if depth(room) < depth(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert upward == []


def test_every_public_name_resolves():
    assert [name for name in rtsid.__all__ if not hasattr(rtsid, name)] == []


def test_a_run_starts_without_the_slow_imports():
    code = "import sys, rtsid.cli.commands.run, rtsid.adapters.connect, rtsid.control.track; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"scipy", "matplotlib", "numba", "pandas", "control", "aiohttp"} & set(loaded.split())
