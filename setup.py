"""Compiles Towpath's core, which is each module that has a .pxd file beside it.

`python setup.py build_ext --inplace` does that in the source tree. TOWPATH_CORE_FLAGS adds to the C compiler's options.
"""

import os
import shlex
import sysconfig
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from Cython.Compiler import Errors
from setuptools import Extension, setup

SOURCE = Path("src")
DIRECTIVES = {"language_level": 3, "binding": False, "auto_pickle": False}


def extensions() -> list[Extension]:
    flags = shlex.split(os.environ.get("TOWPATH_CORE_FLAGS", ""))
    modules = [path.with_suffix(".py") for path in sorted(SOURCE.rglob("*.pxd")) if path.with_suffix(".py").exists()]
    return [
        Extension(
            ".".join(module.relative_to(SOURCE).with_suffix("").parts),
            [str(module)],
            include_dirs=[str(SOURCE / "towpath"), np.get_include()],
            depends=[str(header) for header in module.parent.glob("*.h")],
            extra_compile_args=["-O2", "-g0", "-fno-strict-aliasing", "-Wno-unused-function", *flags],
            extra_link_args=flags,
        )
        for module in modules
    ]


if __name__ == "__main__":
    if not Path(sysconfig.get_paths()["include"], "Python.h").exists():
        raise SystemExit(
            "Towpath's core is compiled, which needs Python's C headers, and Python.h is missing.\n"
            "Install them: python3-dev on Debian and Ubuntu, or python3-devel on Fedora and RHEL."
        )
    Errors.LEVEL = 2  # Annotations that are only for mypy would each give a warning.
    cores = len(os.sched_getaffinity(0))
    options = {"build_dir": "build/c", "include_path": [str(SOURCE)], "compiler_directives": DIRECTIVES}
    setup(
        ext_modules=cythonize(extensions(), nthreads=cores, quiet=True, **options),
        options={"build_ext": {"parallel": cores}},
    )
