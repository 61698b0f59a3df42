"""Compile the kernels in _core/ to automata._core.<group>.*; all else is in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("AUTOMATA_CHECKED_BUILD") == "1"
OPTIMISE = [] if os.name == "nt" else ["-O1", "-g1"] if CHECKED else ["-O3", "-g0"]
# Cython's own support code, which would otherwise be compiled into every kernel.
SUPPORT = "automata._core._cython"

# The processes that translate in parallel may import this file again.
if __name__ == "__main__":
    kernels = [
        Extension(
            f"automata._core.{path.parent.name}.{path.stem}",
            [path.as_posix()],
            extra_compile_args=OPTIMISE,
        )
        for path in sorted(Path("_core").glob("*/*.pyx"))
    ]
    setup(
        ext_modules=cythonize(
            [Extension(SUPPORT, [], extra_compile_args=OPTIMISE), *kernels],
            shared_utility_qualified_name=SUPPORT,
            nthreads=os.cpu_count(),
            # Headers are cimported as group.name, and a kernel's declarations lie beside it.
            include_path=["_core", *sorted(map(str, Path("_core").glob("*/")))],
            build_dir="build/checked" if CHECKED else "build/kernels",
            compiler_directives={
                "language_level": 3,
                "boundscheck": CHECKED,
                "initializedcheck": CHECKED,
                "show_performance_hints": not CHECKED,
                "wraparound": False,
                "cdivision": True,
                "auto_pickle": False,
            },
        ),
        options={"build_ext": {"parallel": os.cpu_count()}},
    )
