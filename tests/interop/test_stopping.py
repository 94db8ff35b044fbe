"""The clients list, cancel and time out calls."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import wait_until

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
