"""Memory that stays flat, and time that is linear."""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

import numpy as np
from disk_rows import timed
from table import Line, compared, mebibytes, milliseconds

import tensord

REQUESTS = 1_000_000
MIXED = [
    (200, "PUT /v2/tensors/x", "[1, 2, 3]"),
    (200, "POST /v2/models/relu/infer", '{"inputs": {"x": "x"}, "parameters": {"store.y": "y"}}'),
    (200, "POST /v2/optimizers/o/step", '{"inputs": {"w": [1, 2, 3]}}'),
    (200, "POST /v2/run", '{"steps": [{"op": "tanh", "inputs": {"x": "y"}}]}'),
    (200, "DELETE /v2/tensors/y", ""),
    (404, "GET /v2/tensors/y", ""),
    (400, "POST /v2/models/relu/infer", '{"inputs": {"x": [1, 2'),
    (400, "POST /v2/models/mse_loss/infer", '{"inputs": {"y_pred": [1], "y_true": "x"}}'),
    (400, "POST /v2/optimizers/o/step", '{"inputs": {"w": [1, NaN, 3, 4]}}'),
    (400, "POST /v2/run", '{"steps": [{"op": "absent"}]}'),
]


def send_all(daemon, requests, rounds=1):
    """Pipelines the requests a few at a time, and checks each status."""
    with socket.create_connection(("127.0.0.1", daemon.port)) as connection:
        replies = connection.makefile("rb")
        for start in list(range(0, len(requests), 10)) * rounds:
            batch = requests[start : start + 10]
            text = "".join(
                f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}"
                for _, line, body in batch
            )
            connection.sendall(text.encode())
            for status, line, _ in batch:
                head = b"".join(iter(lambda: replies.readline().lower() or b"\r\n", b"\r\n"))
                body = replies.read(int(re.search(rb"content-length: (\d+)", head)[1]))
                if int(head.split()[1]) != status:
                    raise RuntimeError(f"{line}: {body}")


def many_requests(daemon, _):
    daemon.call("PUT", "/v2/tensors/w", [0, 0, 0])
    daemon.call("PUT", "/v2/optimizers/o", {"params": ["w"]})
    send_all(daemon, MIXED, 2000)
    before = daemon.memory()
    send_all(daemon, MIXED, REQUESTS // len(MIXED))
    growth = daemon.memory() - before
    line = Line(f"growth of memory over {REQUESTS:,} requests, half of them bad", mebibytes(growth))
    yield line.at_most(growth, 4 << 20, mebibytes)


def linear(work, small, large):
    return compared(work, large, "10 × a tenth", 10 * small, 0.5, milliseconds)


def many_tensors(daemon, _):
    times, before = [], daemon.memory()
    for count in 10_000, 100_000:
        puts = [(200, f"PUT /v2/tensors/t{i}", "[1]") for i in range(count)]
        deletes = [(200, f"DELETE /v2/tensors/t{i}", "") for i in range(count)]
        put, listing = timed(send_all, daemon, puts), timed(daemon.send, "GET", "/v2/tensors")
        growth = daemon.memory() - before
        times.append((put, listing, timed(send_all, daemon, deletes)))
    for verb, small, large in zip(("create", "list", "delete"), *times, strict=True):
        yield linear(f"{verb} 100,000 tensors", small, large)
    yield Line("host memory for them, and the list", mebibytes(growth))


def ten_times_the_size(daemon, _):
    td = tensord.connect(daemon.url, connections=1, shared_memory=False)

    def numbers(tenths, _):
        return "PUT", "/v2/tensors/a", [0.125] * tenths * 1_000_000

    # Each attempt has steps of its own, so none finds a plan.
    def chain(tenths, attempt):
        inputs = [{"x": "y" if i else [attempt]} for i in range(400 * tenths)]
        return "POST", "/v2/run", {"steps": [{"op": "tanh", "inputs": each} for each in inputs]}

    def best_time(make, tenths):
        requests = (make(tenths, attempt) for attempt in range(3))
        return min(timed(daemon.send, *line, json.dumps(body).encode()) for *line, body in requests)

    works = {"10 million numbers as JSON": numbers, "a new program of 4,000 steps": chain}
    for work, make in works.items():
        yield linear(work, best_time(make, 1), best_time(make, 10))
    arrays = np.ones(64 << 20, "u1"), np.ones(640 << 20, "u1")
    yield linear(
        "640 MiB as bytes", *(min(timed(td.put, "a", each) for _ in range(3)) for each in arrays)
    )


def large_graph(*_):
    program = Path(os.environ["BUILD"]) / "tests/bench/planning"
    times = (float(subprocess.check_output([program, str(nodes)])) for nodes in (10_000, 100_000))
    yield linear("planning 100,000 nodes and their gradients", *times)
