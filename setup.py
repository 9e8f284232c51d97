"""Builds each cython_ext/_name.pyx as the extension rtsid._name."""

import os
import sys
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

# No -ffast-math, which deletes the NaN checks. No fused multiply-adds, so that x86-64 and aarch64 round alike.
FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-fno-wrapv", "-ffp-contract=off"]
# The loop's own extensions use POSIX clocks and signals. No command that works on Windows imports them.
POSIX_ONLY = {"_failsafe", "_tick"}
WINDOWS = sys.platform == "win32"
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
}

extensions = [
    Extension(
        f"rtsid.{source.stem}",
        [source.as_posix()],
        include_dirs=[numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
        extra_compile_args=["/fp:precise"] if WINDOWS else FLAGS,
    )
    for source in sorted(Path("cython_ext").glob("*.pyx"))
    if not (WINDOWS and source.stem in POSIX_ONLY)
]
setup(
    ext_modules=cythonize(extensions, build_dir="build", include_path=["cython_ext"], compiler_directives=DIRECTIVES),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
