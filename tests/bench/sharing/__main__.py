"""Times clients that share a daemon. The targets are for an H100 and 16 cores."""

import sys

import batching_rows
import scheduling_rows
import sentence_rows
from daemon_rows import run_rows

sys.exit(run_rows(__doc__, scheduling_rows.ROWS | batching_rows.ROWS | sentence_rows.ROWS))
