"""Who waits for whom, who gets how much, and how soon work stops."""

import json
import socket
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from hashlib import sha256
from itertools import pairwise
from pathlib import Path

import numpy as np
import probes
from harness import Daemon, Server, wait_until
from small_loss import HINGE, RESIDENT, prepare_hinge
from table import Line, microseconds, milliseconds

Lines = Iterator[Line]

WEIGHTS = {"a1": 1, "a3": 3, "b1": 1, "b3": 3}
PRODUCTS = "/v2/models/products/infer"
LONG_PROGRAM_PRODUCTS = 2000


@contextmanager
def tenants(options: Namespace) -> Iterator[dict[str, Server]]:
    """A daemon of its own, and a way to it for each of WEIGHTS."""
    entries = [
        {"name": name, "token_sha256": sha256(name.encode()).hexdigest(), "weight": weight}
        for name, weight in WEIGHTS.items()
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tenants")
        path.write_text(json.dumps({"tenants": entries}))
        with Daemon("--device", options.device, "--tenants", path) as daemon:
            yield {name: Server(daemon.port, name) for name in WEIGHTS}


@cache
def matrix(size: int) -> bytes:
    """Its powers stay finite."""
    return (np.random.default_rng(0).random((size, size), np.float32) * (2 / size)).tobytes()


def store_products(server: Server, size: int, count: int = 1) -> None:
    """The model `products`: the mean of a chain of `count` products."""
    server.send(
        "PUT", f"/v2/tensors/m{size}?format=raw&datatype=FP32&shape={size},{size}", matrix(size)
    )
    factors = [f"m{size}", *(f"p{i}" for i in range(count))]
    steps = [
        {"op": "matmul", "inputs": {"a": a, "b": factors[0]}, "outputs": {"y": y}}
        for a, y in pairwise(factors)
    ]
    steps.append({"op": "mean", "inputs": {"x": factors[-1]}, "outputs": {"y": "mean"}})
    server.call("PUT", "/v2/models/products", {"steps": steps, "outputs": ["mean"]})
    if count == 1:
        server.call("POST", PRODUCTS, {})


def products_done(server: Server) -> int:
    return server.call("GET", "/v2/models/products/stats")["model_stats"][0]["inference_count"]


def requests_of(server: Server) -> list[dict]:
    return server.call("GET", "/v2/requests")["requests"]


@contextmanager
def multiplying(server: Server, clients: int) -> Iterator[None]:
    with probes.calling(server, clients, PRODUCTS, {}):
        time.sleep(0.2)
        yield
    wait_until(lambda: not requests_of(server))


def beside(_: Daemon, options: Namespace) -> Lines:
    size = 8192 // options.shrink
    on_cpu = options.device == "cpu"
    with tenants(options) as servers:
        heavy = servers["a1"]
        store_products(heavy, size)
        for name in "a1", "b1":
            prepare_hinge(servers[name])

        def rate_since(start: float, done: int) -> float:
            return (products_done(heavy) - done) / (time.monotonic() - start)

        for count in 1, 4, 40:
            with multiplying(heavy, count):
                start, done = time.monotonic(), products_done(heavy)
                time.sleep(options.seconds)
                alone = rate_since(start, done)
                for name, whose in ("a1", "its own"), ("b1", "another"):
                    start, done = time.monotonic(), products_done(heavy)
                    small = probes.calls(servers[name], 1, options.seconds, HINGE, RESIDENT)
                    rate = rate_since(start, done)
                    yield Line(
                        f"the small loss's p99 beside {count} that multiply {size}², "
                        f"of {whose} tenant",
                        microseconds(small["p99"]),
                        f"median {microseconds(small['median'])}",
                    ).at_most(small["p99"], 50e-3 if on_cpu else 3e-3, microseconds)
                    yield Line(
                        "their products meanwhile", f"{rate:.1f} a second", f"alone {alone:.1f}"
                    ).times(rate / alone, None if on_cpu else 0.85)


def weights(_: Daemon, options: Namespace) -> Lines:
    """Both tenants do the same work, so their counts tell their device time, whatever it says."""
    with tenants(options) as servers:
        for size in (512, 1024) if options.device == "cpu" else (2048, 4096):
            for server in servers.values():
                store_products(server, size)
            for few, many in ("a1", "b1"), ("a1", "b3"), ("a3", "b1"):
                pair = servers[few], servers[many]
                with multiplying(pair[0], 2), multiplying(pair[1], 64):
                    time.sleep(0.2)
                    before = [products_done(server) for server in pair]
                    time.sleep(options.seconds)
                    done = [products_done(s) - b for s, b in zip(pair, before, strict=True)]
                error = abs(done[0] / done[1] * WEIGHTS[many] / WEIGHTS[few] - 1)
                yield Line(
                    f"2 and 64 connections that multiply {size}², at weights "
                    f"{WEIGHTS[few]}:{WEIGHTS[many]}, off by",
                    f"{error:.1%}",
                    f"{done[0]:,} and {done[1]:,} products",
                ).at_most(error, 0.1, "{:.0%}".format)


def connections(daemon: Daemon, options: Namespace) -> Lines:
    prepare_hinge(daemon)
    loads = {
        count: probes.calls(daemon, count, options.seconds, HINGE, RESIDENT)
        for count in (4, 8, 16, 64, 256, 1000)
    }
    rates = {count: load["rate"] for count, load in loads.items()}
    yield Line(
        "the small loss from 1,000 connections",
        f"{rates[1000]:,.0f} a second",
        "; ".join(f"{count}: {rate:,.0f}" for count, rate in rates.items() if count < 1000),
        cost=1 / rates[1000],
    ).times(rates[1000] / max(rates.values()), 0.8)
    crowd = loads[1000]
    yield Line("their p99", milliseconds(crowd["p99"]), f"longest {milliseconds(crowd['longest'])}")
    shared = probes.calls(daemon, 1000, options.seconds, HINGE, RESIDENT, threads=16)["rate"]
    yield Line(
        "the same, if the clients share 16 threads", f"{shared:,.0f} a second", cost=1 / shared
    ).times(shared / max(shared, *rates.values()), 0.8)
    plain = {
        count: probes.calls(probes.PLAIN_SOCKET, count, options.seconds, HINGE, RESIDENT)["rate"]
        for count in (16, 64, 1000)
    }
    yield Line(
        "the same clients, and a plain socket that does nothing",
        f"{plain[1000]:,.0f} a second",
        f"16: {plain[16]:,.0f}; 64: {plain[64]:,.0f}",
    ).times(plain[1000] / max(plain.values()), None)


def begin_products(server: Server) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", server.port))
    connection.sendall(f"POST {PRODUCTS} HTTP/1.1\r\nHost: {server.address}\r\n\r\n".encode())
    return connection


def long_programs(daemon: Daemon, options: Namespace) -> Lines:
    prepare_hinge(daemon)
    store_products(daemon, 1024 if options.device == "cpu" else 4096, LONG_PROGRAM_PRODUCTS)
    with ExitStack() as stack:
        for _ in range(16):
            stack.enter_context(begin_products(daemon))
        wait_until(lambda: len(requests_of(daemon)) == 16)
        p99 = probes.calls(daemon, 1, options.seconds, HINGE, RESIDENT)["p99"]
    yield Line("the small loss's p99 beside 16 long programs", microseconds(p99)).at_most(
        p99, 50e-3 if options.device == "cpu" else 3e-3, microseconds
    )


def stopping(daemon: Daemon, options: Namespace) -> Lines:
    # On the CPU, the first product alone takes seconds.
    store_products(daemon, 4096, LONG_PROGRAM_PRODUCTS)

    def await_running() -> None:
        wait_until(lambda: any(each["device_seconds"] > 0.2 for each in requests_of(daemon)))

    with begin_products(daemon):
        await_running()
    start = time.monotonic()
    while requests_of(daemon):
        time.sleep(0.001)
    times = {"its client has left": time.monotonic() - start}
    with begin_products(daemon) as connection:
        await_running()
        start = time.monotonic()
        daemon.process.terminate()
        reply = connection.recv(4096)
        times["SIGTERM"] = time.monotonic() - start
    if not reply.startswith(b"HTTP/1.1 503"):
        raise RuntimeError(f"the reply is {reply!r}")
    for cause, seconds in times.items():
        yield Line(f"a long program stops after {cause}", milliseconds(seconds)).at_most(
            seconds, 0.1, milliseconds
        )


ROWS = {row.__name__: row for row in (beside, weights, connections, long_programs, stopping)}
