"""Times a daemon over loopback TCP, beside baselines. The targets are for an H100 and 16 cores."""

import sys

from daemon_rows import run_rows
from rows import ROWS

sys.exit(run_rows(__doc__, ROWS))
