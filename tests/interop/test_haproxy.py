import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest
from client_process import HOLDER, PAST_TTL, client_process, held, next_line
from harness import (
    ROOT,
    Daemon,
    RefusedError,
    Server,
    find_program,
    free_port,
    wait_until,
    write_tenants,
)

import tensord

pytestmark = pytest.mark.skipif(not find_program("haproxy"), reason="there is no HAProxy")


@pytest.fixture
def cluster(tmp_path):
    """The proxy's port and its two daemons. The tenants a and b are pinned, and c is not."""
    options = "--tenants", write_tenants(tmp_path / "tenants.json", *"abc")
    pins = tmp_path / "pins.map"
    pins.write_text(f"{sha256(b'a').hexdigest()} daemon_0\n{sha256(b'b').hexdigest()} daemon_1\n")
    proxy = Server(free_port())
    with Daemon(*options) as first, Daemon(*options) as second:
        settings = {"DAEMON_0": first.address, "DAEMON_1": second.address, "PINS": str(pins)}
        with subprocess.Popen(
            [find_program("haproxy"), "-f", ROOT / "deploy/haproxy/haproxy.cfg"],
            env={**os.environ, **settings, "LISTEN": proxy.address},
        ) as haproxy:
            try:
                wait_until(proxy.is_ready, 10)
                yield proxy.port, first, second
            finally:
                haproxy.kill()


def relu(server):
    return server.call("POST", "/v2/models/relu/infer", {"inputs": {"x": [-1, 2]}})["outputs"][0][
        "data"
    ]


def calls_seen_by(daemon):
    statistics = Server(daemon.port, "c").call("GET", "/v2/models/relu/stats")
    return statistics["model_stats"][0]["inference_count"]


def test_stateless_calls_are_spread_and_outlive_a_daemon(cluster):
    port, first, second = cluster
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(relu, [Server(port, "c")] * 1500)
        wait_until(lambda: min(calls_seen_by(first), calls_seen_by(second)) > 20)
        first.kill()
        assert list(results) == [[0, 2]] * 1500
    with pytest.raises(RefusedError, match=r"403.*pinned"):
        Server(port, "c").call("PUT", "/v2/tensors/w", [1])


def test_only_a_pinned_tenants_call_may_store(cluster):
    port, *daemons = cluster
    request = {"inputs": {"x": [1] * 100_000}, "parameters": {"store.y": "kept"}}
    Server(port, "a").call("POST", "/v2/models/relu/infer", request)
    for daemon in daemons:
        Server(daemon.port, "c").call("PUT", "/v2/tensors/w", [0])
        Server(daemon.port, "c").call("PUT", "/v2/optimizers/o", {"params": ["w"]})
    step = {"inputs": {"w": [1]}, "parameters": {"optimizer": "o"}}
    for model, body in ("relu", request), ("optimizer_step", step):
        with pytest.raises(RefusedError, match=r"403.*pinned"):
            Server(port, "c").call("POST", f"/v2/models/{model}/infer", body)
    for daemon in daemons:
        direct = Server(daemon.port, "c")
        assert [each["name"] for each in direct.call("GET", "/v2/tensors")["tensors"]] == ["w"]
        assert direct.call("GET", "/v2/tensors/w")["data"] == [0]


def test_a_pinned_tenant_never_fails_over(cluster):
    port, first, second = cluster
    a, b = Server(port, "a"), Server(port, "b")
    for tenant in a, b:
        tenant.call("PUT", "/v2/tensors/w", [1])
        assert all(tenant.call("GET", "/v2/tensors/w")["data"] == [1] for _ in range(4))
    first.kill()
    for _ in range(2):
        with pytest.raises(RefusedError, match=r"503.*down"):
            a.call("PUT", "/v2/tensors/w", [2])
    assert b.call("GET", "/v2/tensors/w")["data"] == [1]
    assert Server(second.port, "a").call("GET", "/v2/tensors")["tensors"] == []


def test_a_session_lasts_as_long_as_its_client_and_no_longer(cluster):
    port, first, second = cluster
    with (
        tensord.connect(Server(port).url, "b") as neighbour,
        client_process(Server(port), HOLDER, TENSORD_TOKEN="b") as process,
    ):
        assert process.stdout.readline() == "0.0\n"
        assert [held(Server(each.port, "b")) for each in (first, second)] == [(0, 0, 0), (1, 1, 1)]
        process.send_signal(signal.SIGSTOP)
        time.sleep(PAST_TTL)
        process.send_signal(signal.SIGCONT)
        assert next_line(process) == "-1.0\n"
        process.kill()
        waiting = "/v2/optimizers/idle?wait_step=1&timeout=0.05"

        def is_freed():
            # Requests side by side would keep every connection of a shared pool in use.
            list(pool.map(neighbour.request, ["GET"] * 8, [waiting] * 8))
            return all("session" not in each for each in neighbour.usage()["tensors"])

        neighbour.sgd("idle", neighbour.full("idle", 1))
        with ThreadPoolExecutor(8) as pool:
            wait_until(is_freed, 10)
        neighbour.put_all({"a": [1], "b": [2]}, "set/")
        assert neighbour.delete_all("set/") == 2
    with pytest.raises(tensord.TensordError, match="pinned"):
        tensord.connect(Server(port).url, "c").put([1.0])
