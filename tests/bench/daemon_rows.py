"""Runs a benchmark's rows, each against a daemon of its own."""

import argparse
import os
import re
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import comparison
from harness import Daemon
from table import Line, Table

CPU_SHRINK = 8
ROW_SECONDS = 300


def parse_options(description: str, rows: dict, durability: str) -> argparse.Namespace:
    program = f"tests/bench/run {Path(sys.argv[0]).name}"
    parser = argparse.ArgumentParser(prog=program, description=description)
    add = parser.add_argument
    add("--device", default="auto", help="cpu, cuda or cuda:N (default: the GPU, if there is one)")
    add("--rows", default="", metavar="REGEX", help=f"only those that match, of {', '.join(rows)}")
    add("--clients", type=int, default=8, help="and as many PyTorch processes (default: 8)")
    add("--seconds", type=float, default=2, help="of each run of calls (default: 2)")
    add("--shrink", type=int, help=f"divides large sizes (default: 1, or {CPU_SHRINK} on the CPU)")
    add(
        "--durability",
        choices=["sync", "deferred", "none"],
        # The release syncs nothing.
        default="none" if "BASELINE_DAEMON" in os.environ else durability,
        help="of the daemon, whose state is in $TMPDIR (default: %(default)s)",
    )
    add("--output", type=Path, metavar="FILE", help="also write the table there")
    add("--rounds", type=int, default=3, help="of each row, beside a BASELINE (default: 3)")
    add("--take-turns", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def give_up(*_: object) -> None:
    raise TimeoutError("the row took too long")


def measure(row: Callable, options: argparse.Namespace) -> Iterator[Line]:
    signal.alarm(ROW_SECONDS + round(4 * options.seconds))
    try:
        with tempfile.TemporaryDirectory() as folder:
            state = ["--state-dir", folder, "--durability", options.durability]
            state = [] if options.durability == "none" else state
            with Daemon("--device", options.device, "--allow-shared-memory", *state) as daemon:
                yield from row(daemon, options)
    finally:
        signal.alarm(0)


def run_rows(description: str, rows: dict, durability: str = "sync") -> int:
    options = parse_options(description, rows, durability)
    names = [name for name in rows if re.search(options.rows, name)]
    if not names:
        sys.exit(f"no row matches {options.rows}")
    with Daemon("--device", options.device) as daemon:
        options.device = daemon.call("GET", "/v2")["device"]
        setting = re.search(r"tensord \S+ on .*\)", daemon.log())[0]
    options.shrink = options.shrink or (CPU_SHRINK if options.device == "cpu" else 1)

    signal.signal(signal.SIGALRM, give_up)
    if options.take_turns:
        comparison.serve_turns(lambda name: measure(rows[name], options))
        return 0
    table = Table(
        options.output,
        f"{setting}; {len(os.sched_getaffinity(0))} cores; durability: {options.durability}",
    )
    if "BASELINE_DAEMON" in os.environ:
        comparison.compare(names, options.rounds, table)
    else:
        for name in names:
            table.add_row(name, measure(rows[name], options))
    table.end()
    return table.failures > 0
