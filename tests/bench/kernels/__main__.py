"""Times tensord's kernels beside the device's copy rate and PyTorch, on the same tensors."""

import argparse
import os
import sys
import time
from functools import partial
from pathlib import Path

import bridge
import torch
from compilers import Compilers, set_up_process
from measure import copy_rate, measure
from report import Report
from rows import Selection, select_rows
from timing import clock

CPU_SHRINK = 8


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run kernels", description=__doc__)
    add = parser.add_argument
    add("--device", help="cpu, cuda or cuda:N (default: the GPU, if PyTorch sees one)")
    add("--rows", default="", metavar="REGEX", help="only rows whose names match, as 'elu.* FP32'")
    add("--no-torch", action="store_true", help="time only tensord")
    add(
        "--compile",
        action=argparse.BooleanOptionalAction,
        help="time torch.compile too (default: on a GPU)",
    )
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="on each side")
    add("--cpu-time", action="store_true", help="one CPU thread, timed by the processor time used")
    add("--shrink", type=int, help=f"divides every size (default: 1, or {CPU_SHRINK} on the CPU)")
    add("--output", type=Path, metavar="FILE", help="a page in which to replace these tables")
    options = parser.parse_args()
    if options.cpu_time:
        options.device, options.threads, options.compile = "cpu", 1, False
        clock.read = time.thread_time
    options.device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    on_gpu = options.device != "cpu"
    options.shrink = options.shrink or (1 if on_gpu else CPU_SHRINK)
    options.compile = not options.no_torch and (
        on_gpu if options.compile is None else options.compile
    )
    return options


def main() -> int:
    start = time.monotonic()
    options = parse_options()
    on_gpu = options.device != "cpu"
    selection = Selection(options.device, options.shrink, options.rows)
    rows = select_rows(selection)
    if not rows:
        sys.exit(f"no row matches {options.rows}")
    set_up_process(options.threads)
    bridge.open_device(torch.device(options.device).index or 0 if on_gpu else -1, options.threads)
    compilers = Compilers(selection, rows, options.threads) if options.compile else None

    card = torch.cuda.get_device_name(options.device) if on_gpu else None
    setting = f"{bridge.describe_device().decode()}; PyTorch {torch.__version__}"
    report = Report(options.output, card, setting, copy_rate(options.device, options.shrink))
    for index, row in enumerate(rows):
        compiled = partial(compilers.seconds, index) if compilers and row.compiles else None
        report.add(row, measure(row, not options.no_torch, compiled))
    report.end(time.monotonic() - start)
    if compilers:
        compilers.close()
    return report.failures > 0


if __name__ == "__main__":
    sys.exit(main())
