"""Runs the checks of probes, datatypes, non-blocking collectives and files. Bare mpi4py is the oracle for most."""

import datatypes
import files
import matching
import nonblocking
from support import ranks

from towpath.mpi._messages import staging

staging.CHUNK = 48 << 10  # so that arrays of a few hundred kilobytes take several
ranks.main(*map(vars, (matching, datatypes, nonblocking, files)))
