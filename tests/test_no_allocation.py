"""The kernels allocate nothing after construction."""

import re
import tracemalloc
from pathlib import Path

import pytest
from helpers.balancing import PLANT, balance, random_poles

import rtsid

ESTIMATORS = {
    "Identifier": lambda: rtsid.Identifier(list(PLANT.states), list(PLANT.inputs), PLANT.dt),
    "CDN": lambda: rtsid.CDN(PLANT),
    "Discerner": lambda: rtsid.Discerner(PLANT),
}


@pytest.mark.realtime  # or a thread of xdist may allocate meanwhile
@pytest.mark.parametrize("name", ESTIMATORS)
def test_observing_allocates_nothing(name):
    run, observe = balance(random_poles(10, 0), 1000), ESTIMATORS[name]().observe
    samples = iter(list(zip(run.y, run.u, strict=True)))
    tracemalloc.start()
    for y, u in samples:
        observe(y, u)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200


def test_no_kernel_can_allocate_out_of_tracemallocs_sight():
    """Only Cython's own array type calls the C allocator, and no kernel makes one."""
    sources = list((Path(__file__).parents[1] / "cython_ext").rglob("*.p[xy][dix]"))
    assert sources
    hidden = re.compile(r"\b(malloc|calloc|realloc|aligned_alloc|posix_memalign|alloca|cvarray|libcpp)\b(?!')")
    kernels = [path for path in sources if path.name != "_failsafe.pyx"]  # it gives each thread a signal stack, once
    assert [path.name for path in kernels if hidden.search(path.read_text())] == []
