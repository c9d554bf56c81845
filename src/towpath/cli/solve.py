"""`towpath solve`: solves a linear system from files, or the Poisson problem."""

import json
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Annotated

import typer

import towpath as tp
from towpath import sparse
from towpath.cli import INTERRUPTED
from towpath.cli.job import Job
from towpath.cli.outputs import SOLUTION_SUFFIXES, write_solution
from towpath.cli.plot import PLOT_SUFFIXES, require_matplotlib, write_plot
from towpath.cli.progress import solve_progress
from towpath.support.mpi_launcher import launched_ranks
from towpath.support.outputs import check_output

NOT_CONVERGED = 1
BAD_INPUT = 2
_LABEL_WIDTH = 19


class Method(StrEnum):
    AUTO = "auto"
    CG = "cg"
    MINRES = "minres"
    GMRES = "gmres"
    BICGSTAB = "bicgstab"
    DIRECT = "direct"


class Preconditioner(StrEnum):
    AUTO = "auto"
    JACOBI = "jacobi"
    AMG = "amg"
    ILU = "ilu"
    NONE = "none"


@dataclass(frozen=True)
class Report:
    """What a solve prints. The fields are the keys of `--json`."""

    n: int
    nnz: int
    device: str
    iterations: int
    converged: bool
    relative_residual: float
    seconds: float
    method: str
    preconditioner: str
    setup_seconds: float


def solve(
    matrix: Annotated[
        str,
        typer.Argument(
            metavar="FILE|poisson:N",
            help="A matrix file, such as .mtx, .npz, .mat or .rb, or the 7-point Poisson matrix on N^3 points.",
        ),
    ],
    rhs: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="The right-hand side b, with one or more columns.", show_default="A times ones"
        ),
    ] = None,
    x0: Annotated[
        str | None, typer.Option(metavar="FILE", help="A starting guess, shaped like b.", show_default="zeros")
    ] = None,
    rtol: Annotated[float, typer.Option(help="Stop when |b - Ax| <= rtol |b|.")] = 1e-8,
    maxiter: Annotated[int | None, typer.Option(help="The most iterations.", show_default="10 n")] = None,
    method: Annotated[
        Method, typer.Option(case_sensitive=False, help="Auto chooses from the matrix, and moves on if that stalls.")
    ] = Method.AUTO,
    preconditioner: Annotated[
        Preconditioner, typer.Option(case_sensitive=False, help="The diagonal, algebraic multigrid or incomplete LU.")
    ] = Preconditioner.AUTO,
    device: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Such as cpu, cuda, cuda:1 or opencl.", show_default="a GPU if there is one"),
    ] = None,
    output: Annotated[str | None, typer.Option(metavar="FILE", help="Write x, as .mtx or .npy.")] = None,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw the residual history, as .png, .svg or .pdf.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")] = False,
) -> None:
    """Solve Ax = b for a square sparse matrix A.

    The exit status is 0 if it converged, 1 if it did not, and 2 for bad input.
    Under mpiexec, the ranks share the rows.
    """
    with _one_message_on_failure(Job()):
        job = _join_job()
    with _one_message_on_failure(job), solve_progress(shown=job.is_first) as progress:
        job.connect()
        if len(set(job.group.gather((matrix, rhs, x0, output, plot)))) > 1:
            raise ValueError("the ranks name different files, but they solve one system. Give all the same command.")
        with job.group.together():
            if job.is_first:
                _check_options((matrix, rhs, x0), rtol, maxiter, output, plot)
            tp.init(device)

        progress.stage("Loading")
        A = job.load_matrix(matrix)
        n, rows = A.shape[0], A.local_rows
        if rhs is None:
            b = A @ tp.ones(rows.stop - rows.start, dtype=A.dtype)
        else:
            b = tp.asarray(job.load_columns(rhs, A, "right-hand side"))
        guess = None if x0 is None else tp.asarray(job.load_columns(x0, A, "starting guess"))
        tp.wait()

        progress.stage("Solving")
        callback = progress.iteration_callback(rtol, 10 * n if maxiter is None else maxiter)
        start = time.perf_counter()
        x, info = sparse.solve(
            A, b, method.value, preconditioner.value, x0=guess, rtol=rtol, maxiter=maxiter, callback=callback
        )
        seconds = time.perf_counter() - start

        progress.stage("Writing")
        solution = None if output is None else job.collect(tp.to_numpy(x))
        with job.group.together():
            if job.is_first and output is not None and solution is not None:
                write_solution(output, solution)
            if job.is_first and plot is not None:
                name = _printable(os.path.basename(matrix), "utf-8")
                title = f"{name}, {info.method}, preconditioner: {info.preconditioner}"
                write_plot(plot, title, info.history, info.relative_residual, rtol)

    outcome = (info.iterations, info.converged, info.relative_residual)
    report = Report(n, A.nnz, str(A.device), *outcome, seconds, info.method, info.preconditioner, info.setup_seconds)
    with _one_message_on_failure(job), job.group.together():
        if job.is_first:
            files = {"solution": output, "plot": plot}
            _print(_json(report) if as_json else _table(report, matrix, job.group.size, info.tried, files))
            if not report.converged:
                tried = [f"Also tried {choice}" for choice in info.tried] if as_json else []
                print(f"towpath: {info.message}", *tried, sep="\n", file=sys.stderr, flush=True)
    if not report.converged:
        raise typer.Exit(NOT_CONVERGED)


def _join_job() -> Job:
    if (ranks := launched_ranks()) <= 1:
        return Job()
    from towpath.cli.mpi_job import join

    return join(ranks)


def _check_options(
    names: tuple[str | None, ...], rtol: float, maxiter: int | None, output: str | None, plot: str | None
) -> None:
    """Refuse what can be refused before a large file is read."""
    if not 0 <= rtol < math.inf:
        raise ValueError(f"--rtol is {rtol:g}, but it must be finite and not negative. Try --rtol 1e-8.")
    if maxiter is not None and maxiter < 0:
        raise ValueError(f"--maxiter is {maxiter}, but it cannot be negative. Leave it out for 10 n.")
    inputs = [name for name in names if name is not None]
    if output is not None:
        check_output("--output", output, SOLUTION_SUFFIXES, inputs)
    if plot is not None:
        check_output("--plot", plot, PLOT_SUFFIXES, inputs)
        require_matplotlib()


@contextmanager
def _one_message_on_failure(job: Job) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        message, status = "interrupted.", INTERRUPTED
    except MemoryError as error:
        message, status = f"out of memory. {str(error) or 'Use a smaller matrix.'}", BAD_INPUT
    except (ValueError, OSError, tp.DeviceError, tp.CompileError) as error:
        message, status = str(error), BAD_INPUT
    else:
        return
    raise typer.Exit(job.report_failure(message, status))


def _print(text: str) -> None:
    try:
        print(_printable(text, sys.stdout.encoding), flush=True)
    except OSError as error:
        # Python would try the flush again at exit, and complain again.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        raise OSError(f"the result cannot be printed ({error.strerror}). Send it somewhere else.") from None


def _json(report: Report) -> str:
    fields = asdict(report)
    if not math.isfinite(report.relative_residual):
        fields["relative_residual"] = None  # JSON has no NaN.
    return json.dumps(fields)


def _table(report: Report, matrix: str, ranks: int, tried: tuple[str, ...], files: dict[str, str | None]) -> str:
    outcome = "converged" if report.converged else "did not converge"
    rows = {
        "matrix": f"{matrix} ({report.n:,} rows, {report.nnz:,} entries)",
        "device": report.device,
        "ranks": ranks if ranks > 1 else None,
        "tried": ("\n" + " " * _LABEL_WIDTH).join(tried) or None,
        "method": report.method,
        "preconditioner": report.preconditioner,
        "result": f"{outcome} in {report.iterations:,} iteration{'s' * (report.iterations != 1)}",
        "relative residual": f"{report.relative_residual:.3e}",
        "seconds": f"{report.seconds:.3f}, of which {report.setup_seconds:.3f} for the set-up",
        **files,
    }
    return "\n".join(f"{label:<{_LABEL_WIDTH}}{value}" for label, value in rows.items() if value is not None)


def _printable(text: str, encoding: str) -> str:
    """A file's name may hold bytes that are not text in any encoding."""
    return text.encode(encoding, "backslashreplace").decode(encoding)
