"""The clients list, cancel and time out calls."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Daemon, wait_until

import tensord


def test_the_clients_stop_a_call(daemon):
    with tensord.connect(daemon.url) as td, ThreadPoolExecutor(1) as pool:
        program = td.program()
        program.store(program.add(td.put("count", [0.0]), 1), "count")

        def code_after(stop):
            call = pool.submit(program.run, repeat=10**12, priority=2)
            wait_until(td.requests)
            [listed] = td.requests()
            assert (listed["model"], listed["priority"]) == ("run", 2)
            stop(listed["id"])
            return call.exception(60).code

        def through_tensorctl(request_id):
            assert daemon.run("tensorctl", "requests").splitlines()[1].split()[:2] == [
                request_id,
                "run",
            ]
            daemon.run("tensorctl", "cancel", request_id)

        assert code_after(td.cancel) == code_after(through_tensorctl) == "cancelled"
        before = td.get("count")[0]
        with pytest.raises(tensord.TensordError, match="timeout") as raised:
            program.run(repeat=10**12, timeout=50_000)
        assert (raised.value.status, td.get("count")[0]) == (408, before + raised.value.completed)
        assert td.relu([-1, 2], timeout=10**8, priority=1).tolist() == [0, 2]


def test_a_unix_socket_tells_a_half_close_from_leaving(tmp_path):
    path = str(tmp_path / "socket")
    body = json.dumps(
        {
            "id": "a\tb\n\x1b[2J\x9b",
            "inputs": {"x": [1]},
            "steps": [{"op": "relu", "inputs": {"x": "x"}}],
            "parameters": {"repeat": 10**12},
        }
    )
    request = f"POST /v2/run HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    with Daemon("--listen", f"unix:{path}") as daemon, tensord.connect(daemon.url) as td:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(path)
            connection.sendall(request)
            wait_until(lambda: any(each["age"] > 0.1 for each in td.requests()))
            connection.shutdown(socket.SHUT_WR)
            wait_until(lambda: any(each["age"] > 0.5 for each in td.requests()))
            _, row = daemon.run("tensorctl", "requests").splitlines()
            assert row.split()[-1] == r'"a\u0009b\u000a\u001b[2J\u009b"'
        wait_until(lambda: not td.requests())
