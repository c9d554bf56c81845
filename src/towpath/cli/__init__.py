"""The `towpath` command."""

import signal
import sys

INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    """Run the command line, and exit with its status."""
    try:
        # Imported here so that Ctrl-C during start-up is caught too.
        from towpath.cli.app import app, only_prints_usage
        from towpath.support.mpi_launcher import launched_rank, launched_ranks

        if launched_ranks() > 1 and launched_rank() > 0 and only_prints_usage(sys.argv[1:]):
            return  # Rank 0 prints it, and gives the job its exit status.
        app(prog_name="towpath")
    except (KeyboardInterrupt, ImportError) as error:
        # An extension module that is interrupted while it loads raises ImportError.
        if isinstance(error, ImportError) and not isinstance(error.__cause__, KeyboardInterrupt):
            raise
        sys.exit(INTERRUPTED)
    finally:
        # Shutting down waits for the device. Another Ctrl-C then ends the process without a traceback.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
