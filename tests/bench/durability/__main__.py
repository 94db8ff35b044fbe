"""Times checkpoints beside the disk, and shows how time and memory grow with the work."""

import sys

from daemon_rows import run_rows
from disk_rows import checkpoint_and_restore
from growth_rows import large_graph, many_requests, many_tensors, ten_times_the_size
from pressure_rows import mixed_load

ROWS = {
    "checkpoint": checkpoint_and_restore,
    "requests": many_requests,
    "tensors": many_tensors,
    "pressure": mixed_load,
    "sizes": ten_times_the_size,
    "planning": large_graph,
}

sys.exit(run_rows(__doc__, ROWS))
