"""Resident memory while many clients ask for more than the limit allows."""

import http.client
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from harness import Daemon
from table import Line, mebibytes

MIB = 1 << 20
LIMIT = 256 * MIB
CONNECTIONS = 64
ZEROS = memoryview(bytes(16 * MIB))
NUMBERS = json.dumps([0.125] * 200_000).encode()
OBJECTS = json.dumps({"inputs": [{}] * 200_000}).encode()


def many_names(count):
    entry = {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}
    header = json.dumps({f"{i:0200}": entry for i in range(count)}).encode()
    return len(header).to_bytes(8, "little") + header


NAMES = many_names(2000)


def choose_request(chance, client):
    name = f"{client}-{chance.randrange(4)}"
    tensor = f"/v2/tensors/{name}"
    data = ZEROS[: 4 * int(2 ** chance.uniform(8, 22))]
    tanh = {"inputs": {"x": name}, "parameters": {"store.y": f"{client}-0"}, "outputs": []}
    return chance.choice(
        [
            ("PUT", f"{tensor}?format=raw", data),
            ("PUT", f"{tensor}?format=raw", data),
            ("PUT", f"{tensor}?format=raw", iter([data])),  # chunked
            ("PUT", tensor, NUMBERS),
            ("GET", f"{tensor}?format=raw", None),
            ("DELETE", tensor, None),
            ("POST", "/v2/models/tanh/infer", json.dumps(tanh)),
            ("POST", "/v2/models/relu/infer", OBJECTS),
            ("POST", f"/v2/tensors?prefix={client % 8}/", NAMES),
            ("GET", "/v2/tensors", None),
        ]
    )


def run_client(port, client, deadline):
    chance, statuses = random.Random(client), Counter()
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        while time.monotonic() < deadline:
            try:
                connection.request(*choose_request(chance, client))
                reply = connection.getresponse()
                while reply.read(MIB):
                    pass
                statuses[reply.status] += 1
            except ConnectionError:  # a refusal ends the connection if the rest of the body is slow
                connection.close()
    return statuses


def mixed_load(_, options):
    seconds = 30 * options.seconds
    limits = "--memory-limit", str(LIMIT), "--host-memory-limit", str(LIMIT)
    with Daemon("--device", options.device, *limits) as daemon:
        # The GPU's driver is no part of the load.
        driver = daemon.memory() if options.device != "cpu" else 0
        deadline = time.monotonic() + seconds
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            counts = pool.map(lambda i: run_client(daemon.port, i, deadline), range(CONNECTIONS))
            statuses = sum(counts, Counter())
        peak = daemon.memory("VmHWM") - driver
    if not {200, 507} <= set(statuses) <= {200, 404, 413, 507}:
        raise RuntimeError(f"the replies were {statuses}")
    yield Line(
        f"peak resident memory under a limit of {mebibytes(LIMIT)}: {CONNECTIONS} connections, "
        f"{seconds:.0f} s, {statuses.total():,} mixed requests, {statuses[507]:,} of them 507",
        mebibytes(peak),
    ).at_most(peak, 1.25 * LIMIT + 100 * MIB, mebibytes)
