"""Gets PoCL, an OpenCL implementation for CPUs, on which the tests run the OpenCL backend.

Run it with the Python of a virtual environment. `fetch` installs PoCL unless the system has it, and needs only the
standard library, so it can run while packages are being installed. `register` then shows it to PyOpenCL.
"""

import ctypes
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

CONDA_PACKAGE, DEBIAN_PACKAGE = "pocl-cpu=7.1", "pocl-opencl-icd"
PREFIX = Path(sys.prefix, "pocl")
VENDORS = Path("etc", "OpenCL", "vendors")
MISSING = f"""The tests need PoCL, and it could not be installed. Do one of these, and run make again:
  - Install the system's package: {DEBIAN_PACKAGE} on Debian and Ubuntu, pocl on Fedora and Arch.
  - Put micromamba, mamba or conda on PATH, to get conda-forge's {CONDA_PACKAGE}."""


def library_in(vendors):
    """The PoCL library that an .icd file in this folder names, if it loads."""
    for entry in sorted(vendors.glob("*.icd")):
        try:
            if "pocl" in Path(name := entry.read_text().strip()).name:
                ctypes.CDLL(name)
                return name
        except OSError:
            continue
    return None


def system_library():
    return library_in(Path(os.environ.get("OCL_ICD_VENDORS") or "/" / VENDORS))


def installations():
    """Each way to install it here, as a list of commands."""
    if conda := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
        channel = "--override-channels", "--channel", "conda-forge"
        yield [[conda, "create", "--quiet", "--yes", "--prefix", PREFIX, *channel, CONDA_PACKAGE]]
    if os.geteuid() == 0 and shutil.which("apt-get"):
        apt = "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"
        yield [[*apt, "update"], [*apt, "install", "--yes", "--no-install-recommends", DEBIAN_PACKAGE]]


def fetch():
    ways = installations()
    while not (system_library() or library_in(PREFIX / VENDORS)):
        shutil.rmtree(PREFIX, ignore_errors=True)  # what an interrupted attempt left
        commands = next(ways, None) or sys.exit(MISSING)
        print("Installing PoCL for the tests.", flush=True)
        for command in commands:
            if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
                break


def register():
    """The loader in PyOpenCL's wheel also reads the .icd files beside it, so no variable has to be set."""
    entry = Path(importlib.util.find_spec("pyopencl").origin).with_name(".libs") / "pocl.icd"
    if system_library():
        entry.unlink(missing_ok=True)  # Two copies of LLVM in one process can clash.
    elif entry.parent.is_dir():
        entry.write_text(library_in(PREFIX / VENDORS) or sys.exit(MISSING))
    else:
        sys.exit(f"This PyOpenCL uses the system's loader. Set OCL_ICD_VENDORS={PREFIX / VENDORS}, and run make again.")


if __name__ == "__main__":
    {"fetch": fetch, "register": register}[sys.argv[1]]()
