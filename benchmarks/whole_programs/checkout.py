"""The programs in a checkout of NPBench (github.com/spcl/npbench)."""

import json
import re
import types
from pathlib import Path

# These loop over elements or rows in Python, so "mixed" runs them at size S, and the others at L.
_LOOPING = """
    adi channel_flow cholesky conv2d_bias crc16 durbin gramschmidt jacobi_1d lenet lu ludcmp nussinov resnet
    scattering_self_energies seidel_2d spmv symm syr2k syrk trisolv trmm
""".split()
# Beyond size S, last bits decide whether some of the first one's points escape. In NumPy, one last bit of an input
# changes the second one's result by 7% at size L.
_CHAOTIC = ["mandelbrot1", "nbody"]


def program_names(checkout):
    return sorted(path.stem for path in Path(checkout, "bench_info").glob("*.json"))


class Program:
    """One program at one size."""

    def __init__(self, checkout, name, preset):
        self.checkout, self.name = Path(checkout), name
        self.preset = preset if preset != "mixed" else "S" if name in _LOOPING else "L"
        self._info = json.loads(Path(checkout, "bench_info", f"{name}.json").read_text())["benchmark"]
        self.array_names = self._info["array_args"]
        self.is_comparable = name not in _CHAOTIC or self.preset == "S"

    def _module(self, suffix, numpy_as="numpy"):
        folder = self.checkout / "npbench" / "benchmarks" / self._info["relative_path"]
        path = folder / f"{self._info['module_name']}{suffix}.py"
        text = re.sub(r"^import numpy as np\b", f"import {numpy_as} as np", path.read_text(), flags=re.MULTILINE)
        module = types.ModuleType(path.stem)
        exec(compile(text, str(path), "exec"), vars(module))
        return module

    def with_import_changed(self, library):
        """Returns the NumPy program's function, with `library` as its `np`."""
        return getattr(self._module("_numpy", library), self._info["func_name"])

    def port(self, library):
        """Returns the function of NPBench's own port to that library."""
        return getattr(self._module(f"_{library}"), self._info["func_name"])

    def make_arguments(self):
        """Returns the function's arguments by name, in their order, as NumPy's arrays and numbers."""
        values = dict(self._info["parameters"][self.preset])
        if init := self._info.get("init"):
            made = getattr(self._module(""), init["func_name"])(*(values[name] for name in init["input_args"]))
            names = init["output_args"]
            values.update(zip(names, made if len(names) > 1 else [made], strict=False))
        return {name: values[name] for name in self._info["input_args"]}


def as_list(returned):
    """What a program returned, as a list of values."""
    return [] if returned is None else list(returned) if isinstance(returned, tuple | list) else [returned]
