"""Runs NPBench's NumPy programs on Towpath with only the import changed, beside the peers, and checks the answers."""

import argparse
import contextlib
import importlib.util
import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

from whole_programs import table
from whole_programs.answers import Answer, difference
from whole_programs.checkout import Program, program_names
from whole_programs.libraries import PEERS, NumPy, Towpath
from whole_programs.preparing import Workers
from whole_programs.running import OutOfTime, Runner

import towpath as tp

_SIZES = ["S", "M", "L", "paper"]
_BYTES_FOR_A_WORKER = 10 << 30  # At size L, making one program's inputs can take 16 GiB, but most take little.


def parse_options():
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    workers = max(1, min(len(os.sched_getaffinity(0)) * 3 // 4, memory // _BYTES_FOR_A_WORKER))
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkout", help="a clone of github.com/spcl/npbench")
    add("names", nargs="*", help="only these programs")
    add("--device", help="cpu or cuda; the default device if not given")
    add("--peers", help=f"any of {','.join(PEERS)}; by default numpy on the CPU or cupy on a GPU, and jax if installed")
    add("--preset", choices=["mixed", *_SIZES], default="mixed", help="mixed is S for loops over elements, else L")
    add("--check-at", choices=_SIZES, default="S", help="the size of the check against NumPy, unless that is a peer")
    add("--limit", type=float, default=120, metavar="SECONDS", help="for one run of one program")
    add("--workers", type=int, default=workers, help="how many programs' inputs are made or held at once")
    add("--kernels", type=int, default=0, metavar="COUNT", help="also show each program's slowest kernels")
    add("--json", metavar="FILE", help="also write the results here")
    options = parser.parse_intermixed_args()
    known = program_names(options.checkout)
    if not known:
        parser.error(f"{options.checkout} has no bench_info/*.json. Clone https://github.com/spcl/npbench.")
    if unknown := set(options.names) - set(known):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(known)}.")
    if options.workers < 1 or options.limit <= 0:
        parser.error("--workers and --limit must be positive.")
    options.names = list(dict.fromkeys(options.names)) or known
    if options.peers is not None:
        options.peers = [name for name in options.peers.split(",") if name]
        if missing := [name for name in options.peers if name not in PEERS or not importlib.util.find_spec(name)]:
            parser.error(f"{', '.join(missing)}: a peer is one of {', '.join(PEERS)}, and must be installed.")
    return options


def default_peers():
    """CuPy or NumPy, whichever runs where Towpath does, and JAX."""
    has_cupy = tp.device().kind == "cuda" and importlib.util.find_spec("cupy")
    return ["cupy" if has_cupy else "numpy", *(["jax"] if importlib.util.find_spec("jax") else [])]


def describe(error):
    return "ran out of time" if isinstance(error, OutOfTime) else f"failed with {error!r}"[:200]


class Session:
    def __init__(self, options):
        self.options, self.workers = options, Workers(options.workers)
        self.peers = default_peers() if options.peers is None else options.peers
        self.ours, self.others = Towpath(), [PEERS[name]() for name in self.peers]
        self.programs = [Program(options.checkout, name, options.preset) for name in options.names]
        blank = {"problem": "NOT RUN", "checked_at": None}
        self.rows = {
            it.name: {"name": it.name, "preset": it.preset, "agrees_with": [], **blank} for it in self.programs
        }
        # Beside a GPU, the workers have spare cores, and a first run is mostly one thread in a compiler.
        self._around_first = contextlib.nullcontext if tp.device().kind == "cuda" else self.workers.paused

    def _time(self, library, program, arguments):
        """Returns the library's entry in the row and its answer, which is None if there is none to compare."""
        failure = None
        for note, load in library.versions(program):
            try:
                runner = Runner(library, load(), program, arguments, self.options.limit)
                entry = runner.timings(self._around_first, self.workers.paused)
                if library is self.ours and self.options.kernels:
                    self.rows[program.name]["kernels"] = runner.slowest_kernels(self.options.kernels)
                entry |= {"note": f"{note}, as {failure}"} if note else {}
                return entry, runner.answer() if library.updates_arguments else None
            except (Exception, OutOfTime) as error:
                last = describe(error)
                failure = "it has no port" if isinstance(error, FileNotFoundError) else f"its port {last}"
                with contextlib.suppress(Exception):  # Whatever the failed run left must not count for the next.
                    library.wait(None)
        return {"failure": last}, None

    def _judge(self, program, got, want, arguments):
        row, name = self.rows[program.name], want.library.name
        if found := difference(got, want, arguments):
            row["problem"] = f"WRONG beside {name} at size {program.preset}: {found}"
        else:
            row["agrees_with"].append(name)
        if name == "numpy":
            row["checked_at"] = program.preset

    def _measure(self, program, arguments, numpy_answer):
        row = self.rows[program.name]
        row["towpath"], got = self._time(self.ours, program, arguments)
        wanted = [Answer(NumPy(), *numpy_answer)] if numpy_answer else []
        for library in self.others:
            row[library.name], want = self._time(library, program, arguments)
            wanted += [want] if want else []
        row["problem"] = None if got else f"FAILED: it {row['towpath']['failure']}"
        for want in wanted if got and program.is_comparable else []:
            self._judge(program, got, want, arguments)

    def _check(self, program, arguments, numpy_answer):
        runner = Runner(self.ours, program.with_import_changed("towpath"), program, arguments, self.options.limit)
        runner.run()
        self._judge(program, runner.answer(), Answer(NumPy(), *numpy_answer), arguments)

    def _apply(self, step, programs, wants_answer):
        """Yields each program's row after the step, which is given what the workers have made."""
        with contextlib.closing(self.workers.prepared(programs, wants_answer)) as ready:
            for program, prepared in ready:
                row = self.rows[program.name]
                try:
                    if prepared is None:
                        raise RuntimeError("NumPy could not make its inputs or its answer")
                    step(program, *prepared)
                    for library in (self.ours, *self.others):
                        library.release_memory()
                except (Exception, OutOfTime) as error:
                    row["problem"] = f"FAILED at size {program.preset}: it {describe(error)}"
                del prepared
                yield row

    def run(self):
        def is_checked_as_timed(program):
            return "numpy" not in self.peers and program.preset == self.options.check_at

        table.print_heading(self.peers)
        for row in self._apply(self._measure, self.programs, is_checked_as_timed):
            table.print_row(row, self.peers)
        # These come last, so that their kernels are not in the cache for a first run.
        names = [name for name, row in self.rows.items() if not row["problem"] and not row["checked_at"]]
        unchecked = [Program(self.options.checkout, name, self.options.check_at) for name in names]
        unchecked = [it if it.is_comparable else Program(it.checkout, it.name, "S") for it in unchecked]
        list(self._apply(self._check, unchecked, lambda program: True))

    def report(self):
        """Returns whether every program ran and is right."""
        rows = list(self.rows.values())
        table.print_summary(rows, self.peers)
        if self.options.json:
            about = {"towpath": tp.__version__, "device": str(tp.device()), "preset": self.options.preset}
            results = about | {"peers": {peer: table.summary(rows, peer) for peer in self.peers}, "rows": rows}
            Path(self.options.json).parent.mkdir(parents=True, exist_ok=True)
            Path(self.options.json).write_text(json.dumps(results, indent=1) + "\n")
        return all(row["checked_at"] and not row["problem"] for row in rows)


def main():
    options = parse_options()
    warnings.simplefilter("ignore")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with tempfile.TemporaryDirectory() as caches:
        for variable in ("TOWPATH_CACHE", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"):
            os.environ[variable] = str(Path(caches, variable))
        tp.init(options.device)
        session = Session(options)
        with contextlib.suppress(KeyboardInterrupt):  # The report then names the programs that did not run.
            session.run()
        sys.exit(not session.report())


if __name__ == "__main__":
    main()
