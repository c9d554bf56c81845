"""Gets PoCL, an OpenCL implementation for CPUs, for the tests. Run it with the Python of a virtual environment.

It needs only the standard library, so it can run while the packages are being installed.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

OLDEST = 5  # Earlier ones miscompile barriers.
CONDA_PACKAGE, DEBIAN_PACKAGE = "pocl-cpu=7.1", "pocl-opencl-icd"
SYSTEM_VENDORS = Path("/etc/OpenCL/vendors")
PREFIX = Path(sys.prefix, "pocl")
OUR_VENDORS = PREFIX / "etc" / "OpenCL" / "vendors"
STARTUP_FILE = Path(sysconfig.get_path("purelib"), "towpath_pocl.pth")
MISSING = f"""The tests need PoCL {OLDEST} or later, and it could not be installed. Do one of these, and run make again:
  - Put micromamba, mamba or conda on PATH, to get conda-forge's {CONDA_PACKAGE}.
  - Install the system's package, if it is new enough: {DEBIAN_PACKAGE} on Debian and Ubuntu, pocl on Fedora."""
# Each library gets a process of its own, as two copies of PoCL in one can abort it.
PRINT_VERSION = """
import sys
from ctypes import *

find = CDLL(sys.argv[1]).clGetExtensionFunctionAddress
find.restype = c_void_p
platform, text, VERSION = c_void_p(), create_string_buffer(1024), 0x0901
CFUNCTYPE(c_int, c_uint, c_void_p, c_void_p)(find(b"clIcdGetPlatformIDsKHR"))(1, byref(platform), None)
ask = CFUNCTYPE(c_int, c_void_p, c_uint, c_size_t, c_void_p, c_void_p)(find(b"clGetPlatformInfo"))
ask(platform, VERSION, len(text), text, None)
print(text.value)
"""


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"}).stdout


def is_new_enough(pattern, text):
    return bool(found := re.search(pattern, text)) and int(found[1]) >= OLDEST


def entries(vendors, of_pocl):
    """The folder's .icd files that name a PoCL library, or the others."""
    return [entry for entry in vendors.glob("*.icd") if ("pocl" in Path(entry.read_text()).name) == of_pocl]


def has_pocl(vendors):
    libraries = (entry.read_text().strip() for entry in entries(vendors, of_pocl=True))
    versions = (output_of(sys.executable, "-c", PRINT_VERSION, library) for library in libraries)
    return any(is_new_enough(r"(?i)PoCL (\d+)", version) for version in versions)


def install_from_conda():
    if conda := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
        print(f"Installing {CONDA_PACKAGE} for the tests.", flush=True)
        shutil.rmtree(PREFIX, ignore_errors=True)  # what an interrupted attempt left
        channel = "--override-channels", "--channel", "conda-forge"
        subprocess.run([conda, "create", "--quiet", "--yes", "--prefix", PREFIX, *channel, CONDA_PACKAGE])
    return has_pocl(OUR_VENDORS)


def install_from_apt():
    if os.geteuid() == 0 and shutil.which("apt-get"):
        subprocess.run(["apt-get", "-qq", "update"])
        if is_new_enough(r"Candidate: (\d+)", output_of("apt-cache", "policy", DEBIAN_PACKAGE)):
            print(f"Installing {DEBIAN_PACKAGE} for the tests.", flush=True)
            subprocess.run(["apt-get", "-qq", "install", "--yes", "--no-install-recommends", DEBIAN_PACKAGE])
    return has_pocl(SYSTEM_VENDORS)


def register_ours():
    """Has this environment's Python find our PoCL, and the system's other drivers, but not an old PoCL there."""
    vendors = PREFIX / "vendors"
    shutil.rmtree(vendors, ignore_errors=True)
    vendors.mkdir()
    for entry in (*entries(SYSTEM_VENDORS, of_pocl=False), *entries(OUR_VENDORS, of_pocl=True)):
        shutil.copy(entry, vendors)
    STARTUP_FILE.write_text(f"import os; os.environ.setdefault('OCL_ICD_VENDORS', {str(vendors)!a})\n")


def main():
    STARTUP_FILE.unlink(missing_ok=True)
    if has_pocl(SYSTEM_VENDORS):
        return
    if has_pocl(OUR_VENDORS) or install_from_conda():
        register_ours()
    elif not install_from_apt():
        sys.exit(MISSING)


if __name__ == "__main__":
    main()
