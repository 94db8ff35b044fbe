"""Times the log and checkpoints beside the disk, and how time and memory grow with the work."""

import sys

from daemon_rows import run_rows
from disk_rows import checkpoint_and_restore
from growth_rows import large_graph, many_requests, many_tensors, ten_times_the_size
from log_rows import large_upload, long_repeat, recovery, small_steps
from pressure_rows import mixed_load

ROWS = {
    "steps": small_steps,
    "repeat": long_repeat,
    "upload": large_upload,
    "recovery": recovery,
    "checkpoint": checkpoint_and_restore,
    "requests": many_requests,
    "tensors": many_tensors,
    "pressure": mixed_load,
    "sizes": ten_times_the_size,
    "planning": large_graph,
}

# The rows that need a disk start daemons of their own.
sys.exit(run_rows(__doc__, ROWS, durability="none"))
