"""Replies that are lost, and clients that never clear up."""

import socket
import threading
from multiprocessing.shared_memory import SharedMemory

import pytest
from harness import wait_until

import tensord


def relay_one_request(listener, daemon, loses_reply):
    client, _ = listener.accept()
    with client, socket.create_connection(("127.0.0.1", daemon.port)) as server:
        client.settimeout(30)
        request = b""
        while not request.endswith(b"}"):
            more = client.recv(1 << 16)
            assert more
            request += more
        server.sendall(request.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
        reply = server.makefile("rb").read()
        if not loses_reply:
            client.sendall(reply)


@pytest.mark.parametrize("client", ["python", "tensorctl"])
def test_a_step_whose_reply_is_lost_is_retried_and_applied_once(daemon, td, client):
    td.sgd(client, [td.full(client, 1)], lr=1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        relay = threading.Thread(
            target=lambda: [relay_one_request(listener, daemon, loses) for loses in (True, False)],
            daemon=True,
        )
        relay.start()
        if client == "python":
            assert tensord.connect(url).optimizer(client).step({client: [1.0]}).step == 1
        else:
            daemon.run(
                client, "optimizer", "step", client, f"{client}=[1]", "--url", url, timeout=60
            )
        relay.join(10)
    assert not relay.is_alive()
    assert td.get(client) == -1


def test_a_region_with_a_ttl_ends_by_itself(daemon):
    memory = SharedMemory(create=True, size=64)
    try:
        for name, more in ("kept", {}), ("brief", {"ttl": 1}):
            region = {"key": f"/{memory.name}", "byte_size": 64, **more}
            daemon.call("POST", f"/v2/systemsharedmemory/region/{name}/register", region)
    finally:
        memory.unlink()

    def names():
        return [region["name"] for region in daemon.call("GET", "/v2/systemsharedmemory/status")]

    wait_until(lambda: "brief" not in names(), 20)
    assert names() == ["kept"]
