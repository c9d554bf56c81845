"""`--plot`: the residual history as a picture."""

import importlib
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from towpath.support.outputs import atomic_file, suffix_of

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def require_matplotlib() -> None:
    try:
        importlib.import_module("matplotlib.figure")
    except ModuleNotFoundError:
        raise ValueError(
            "--plot needs Matplotlib, which is not installed. Install it with: pip install matplotlib"
        ) from None


def write_plot(name: str, title: str, history: NDArray[Any], true_residual: float, rtol: float) -> None:
    # A bare Figure needs no display, whichever backend the user has configured.
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(_for_log_scale(history), marker="." if len(history) < 50 else "", label="recurrence")
    axes.plot(len(history) - 1, _for_log_scale(true_residual), "x", label=f"true: {true_residual:.2e}")
    if rtol > 0:
        axes.axhline(rtol, color="grey", linestyle="--", linewidth=1, label=f"rtol: {rtol:g}")
    axes.set(xlabel="iteration", ylabel="relative residual ‖b − Ax‖ / ‖b‖")
    axes.set_title(title, parse_math=False, usetex=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    axes.legend(loc="upper right")
    with warnings.catch_warnings(), atomic_file(name) as file:
        # A title in a script that the font lacks, or a residual of zero throughout, still gives a picture.
        warnings.simplefilter("ignore", UserWarning)
        axes.set_yscale("log")
        figure.savefig(file, format=suffix_of(name)[1:], dpi=150)


def _for_log_scale(values: NDArray[Any] | float) -> NDArray[Any]:
    return np.where(np.greater(values, 0), values, np.nan)
