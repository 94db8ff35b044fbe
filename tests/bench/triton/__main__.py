"""Times tensord beside the Triton Inference Server, both on the CPU and under perf_analyzer."""

import argparse
import math
import os
import re
import subprocess
import sys
from pathlib import Path

from harness import Daemon, Server, find_program
from table import Line, Table
from triton_server import MODEL, running_triton

# A request's size, the elements of each of its two inputs, and the target.
SIZES = [("4 KB", 1 << 9, 5), ("16 MB", 1 << 21, 2)]
CONCURRENCIES = [1, 4]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run triton", description=__doc__)
    add = parser.add_argument
    package = Path(os.environ["BUILD"]) / "triton"
    add("--package", type=Path, default=package, help="where nvidia-pytriton is installed")
    add("--milliseconds", type=int, default=1000, help="of each of a figure's three windows")
    add("--output", type=Path, metavar="FILE", help="also write the table there")
    return parser.parse_args()


def check_loss(server: Server) -> None:
    data = {"y_pred": [0.5, -1, 2], "y_true": [1, 1, 1]}
    inputs = [{"name": x, "datatype": "FP32", "shape": [3], "data": data[x]} for x in data]
    reply = server.call("POST", f"/v2/models/{MODEL}/infer", {"inputs": inputs})
    if not math.isclose(reply["outputs"][0]["data"][0], 4.25 / 3, rel_tol=1e-6):
        sys.exit(f"the loss is wrong: {reply}")


def throughput(server: Server, elements: int, concurrency: int, milliseconds: int) -> float:
    options = (
        f"-m {MODEL} -u {server.address} --shape y_pred:{elements} --shape y_true:{elements} "
        f"--concurrency-range {concurrency} --measurement-interval {milliseconds} "
        "--stability-percentage 999"
    )
    command = [find_program("perf_analyzer"), *options.split()]
    return float(re.search(r"throughput: (\S+)", subprocess.check_output(command, text=True))[1])


def main() -> None:
    options = parse_options()
    if not options.package.is_dir() or not find_program("perf_analyzer"):
        sys.exit("Triton or perf_analyzer is missing; `make bench-triton` installs them")
    cores = len(os.sched_getaffinity(0))
    with Daemon("--device", "cpu") as ours, running_triton(options.package, cores) as triton:
        check_loss(ours)
        check_loss(triton)
        version = triton.call("GET", "/v2")["version"]
        setting = f"{cores} cores; Triton {version} with as many instances of a NumPy model"
        table = Table(options.output, setting)
        for size, elements, target in SIZES:
            for concurrency in CONCURRENCIES:
                rate, baseline = (
                    throughput(server, elements, concurrency, options.milliseconds)
                    for server in (ours, triton)
                )
                work = f"squared hinge on {size} sent as binary data, {concurrency} at a time"
                line = Line(work, f"{rate:,.0f} a second", f"Triton {baseline:,.0f}")
                table.add(line.times(rate / baseline, target))
        table.end()


if __name__ == "__main__":
    main()
