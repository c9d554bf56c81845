"""Compiles Towpath's core, which is each module that has a .pxd file beside it.

`python setup.py build_ext --inplace` does that in the source tree. TOWPATH_CORE_FLAGS adds to the C compiler's options.
"""

import os
import re
import runpy
import shlex
import shutil
import sysconfig
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from Cython.Build import cythonize
from Cython.Compiler import Errors
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCE = Path("src")
PACKAGE = SOURCE / "towpath"
MODULES = [path.with_suffix(".py") for path in sorted(SOURCE.rglob("*.pxd")) if path.with_suffix(".py").exists()]
DIRECTIVES = {"language_level": 3, "binding": False, "auto_pickle": False}
CORES = len(os.sched_getaffinity(0))
core_sources = SimpleNamespace(**runpy.run_path(str(PACKAGE.absolute() / "support" / "core_sources.py")))


def extension(module: Path) -> Extension:
    flags = shlex.split(os.environ.get("TOWPATH_CORE_FLAGS", ""))
    return Extension(
        ".".join(module.relative_to(SOURCE).with_suffix("").parts),
        [str(module)],
        include_dirs=[str(PACKAGE), np.get_include()],
        extra_compile_args=["-O2", "-g0", "-fno-strict-aliasing", "-fno-plt", "-Wno-unused-function", *flags],
        extra_link_args=flags,
    )


def with_includes(headers: list[Path]) -> set[Path]:
    """Cython knows the headers that a module names, but not those that they include."""
    found = set(headers)
    for header in headers:
        names = re.findall(r'^#include "(.+)"', header.read_text("utf-8"), re.MULTILINE)
        paths = [folder / name for name in names for folder in (header.parent, PACKAGE)]
        found |= with_includes([path for path in paths if path.exists() and path.is_relative_to(PACKAGE)])
    return found


def check_tools() -> None:
    if not Path(sysconfig.get_paths()["include"], "Python.h").exists():
        raise SystemExit(
            "Towpath's core is compiled, which needs Python's C headers, and Python.h is missing.\n"
            "Install them: python3-dev on Debian and Ubuntu, or python3-devel on Fedora and RHEL."
        )
    compiler = shlex.split(os.environ.get("CC") or sysconfig.get_config_var("CC"))[0]
    if not shutil.which(compiler):
        raise SystemExit(
            f"Towpath's core is compiled, which needs a C compiler, and {compiler} is missing.\n"
            "Install it, or set CC to another."
        )


class BuildCore(build_ext):
    """Runs Cython only when building, so that making a source archive or listing requirements does not."""

    def run(self) -> None:
        check_tools()
        sums = core_sources.checksums()  # from before the build, as a file may be edited during it
        if self.inplace and "setup.py" in core_sources.changed_files():
            self.force = True
        self.parallel = self.parallel or CORES
        self.translate()
        super().run()
        if self.inplace:
            self.remove_former_modules()
            core_sources.write_record(sums)

    def translate(self) -> None:
        Errors.LEVEL = 2  # Annotations that are only for mypy would each give a warning.
        options = {"build_dir": "build/c", "include_path": [str(SOURCE)], "compiler_directives": DIRECTIVES}
        in_c = cythonize(list(map(extension, MODULES)), nthreads=CORES, quiet=True, force=self.force, **options)
        for module, translated in zip(self.extensions, in_c, strict=True):
            module.sources = translated.sources
            module.depends = list(map(str, with_includes(list(map(Path, translated.depends)))))

    def remove_former_modules(self) -> None:
        """Python would import one of these in place of a source that has left the core."""
        current = {module.with_suffix(EXTENSION_SUFFIXES[0]) for module in MODULES}
        for path in set(SOURCE.rglob(f"*{EXTENSION_SUFFIXES[0]}")) - current:
            path.unlink()


if __name__ == "__main__":
    setup(ext_modules=list(map(extension, MODULES)), cmdclass={"build_ext": BuildCore})
