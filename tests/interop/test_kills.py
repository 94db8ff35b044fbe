"""kill -9 at random moments, under every kind of change at once.

TENSORD_TEST_ROUNDS sets how many times, and TENSORD_TEST_SEED which requests are sent.
"""

import contextlib
import http.client
import json
import os
import random
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import DEVICE, PROGRAM, Daemon
from workload import Client, Connection, Request, apply_to_judge, shared_setup, survivors

import tensord

ROUNDS = int(os.environ.get("TENSORD_TEST_ROUNDS", "20" if DEVICE == "cpu" else "50"))
SEED = int(os.environ.get("TENSORD_TEST_SEED", "1"))
CLIENTS = 3
# The last is written to the disk while it arrives, and a few of those make a checkpoint due.
SIZES = 8 * (4, 5000) + 3 * (600_000,) + (9_000_000,)


@contextlib.contextmanager
def until_killed(daemon):
    with (
        contextlib.closing(Connection(daemon)) as connection,
        contextlib.suppress(OSError, http.client.HTTPException),
    ):
        yield connection


def work(daemon, client, deferred_share):
    sent = []
    with until_killed(daemon) as connection:
        while True:
            sent.append(client.next_request(deferred_share))
            sent[-1].reply = connection.send(sent[-1])
            assert sent[-1].reply[0] < 500, sent[-1].reply
    return sent


def checkpoint(daemon, pause):
    with until_killed(daemon) as connection:
        while True:
            time.sleep(pause)
            assert connection.call("POST", "/v2/checkpoint")[0] == 200


def progress(connection, client):
    """Two counts that only grow, of which a `repeat` changes one under a lock and one without."""
    runs = json.loads(connection.call("GET", client.tensor("runs"))[1])["data"][0]
    return runs, json.loads(connection.call("GET", client.optimizer("adam"))[1])["step"]


def watch(daemon, client):
    seen = 0, 0
    with until_killed(daemon) as connection:
        while True:
            seen = progress(connection, client)
            time.sleep(0.002)
    return seen


def kill_while_it_starts(state, rng):
    command = [PROGRAM, "--listen", "127.0.0.1:0", "--device", DEVICE, "--state-dir", state]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("listening" in line for line in process.stderr)
        time.sleep(rng.choice([0.002, 0.01, 0.05]) * rng.random())
        process.kill()


def load_and_kill(daemon, clients, rng):
    deferred_share = rng.choice([0, 0, 0.1, 0.6])
    with ThreadPoolExecutor(CLIENTS + 2) as pool:
        working = [pool.submit(work, daemon, client, deferred_share) for client in clients]
        watching = pool.submit(watch, daemon, clients[0])
        saving = pool.submit(checkpoint, daemon, rng.choice([0, 0.02, 0.2, 0.2]))
        time.sleep(0.15 * rng.random())
        daemon.kill()
    saving.result()
    return [each.result() for each in working], watching.result()


def judge_round(restarted, judge, histories, counts):
    """Returns whether anything that was acknowledged is lost."""
    is_any_lost = False
    for history in histories:
        found = survivors(restarted, history)
        apply_to_judge(judge, found)
        acknowledged = sum(request.was_acknowledged for request in history)
        whole = [request for request, (status, _) in found if status == 200]
        lost = acknowledged - sum(request.was_acknowledged for request in whole)
        counts.update(
            acknowledged=acknowledged,
            deferred_and_lost=lost,
            applied_without_a_reply=sum(request.reply is None for request, _ in found),
            partly_applied=len(found) - len(whole),
        )
        is_any_lost |= lost > 0
    assert restarted.state() == judge.state()
    return is_any_lost


def test_nothing_is_lost_and_nothing_is_done_twice(tmp_path):
    rng = random.Random(SEED)
    clients = [Client(f"c{i}", random.Random(rng.random()), SIZES) for i in range(CLIENTS)]
    setup: list[Request] = shared_setup() + [r for client in clients for r in client.setup()]
    counts = Counter()
    histories, seen, epoch = [setup], (0, 0), None
    with Daemon() as steady, contextlib.closing(Connection(steady)) as judge:
        for _ in range(ROUNDS + 1):
            with Daemon("--state-dir", tmp_path) as daemon:
                with contextlib.closing(Connection(daemon)) as restarted:
                    for request in setup if epoch is None else []:
                        request.reply = restarted.send(request)
                        assert request.was_acknowledged, request.reply
                    has_lost = judge_round(restarted, judge, histories, counts)
                    now = progress(restarted, clients[0])
                if any(request.is_deferred for history in histories for request in history):
                    assert restarted.epoch != epoch or not has_lost
                else:
                    assert epoch in (None, restarted.epoch)
                    assert now[0] >= seen[0]
                    assert now[1] >= seen[1]
                epoch = restarted.epoch
                histories, seen = load_and_kill(daemon, clients, rng)
            if rng.random() < 0.2:
                kill_while_it_starts(tmp_path, rng)
                counts.update(kills_in_a_start=1)
    subprocess.run([PROGRAM, "--check-state", tmp_path], check=True)
    print(dict(counts))
    assert counts["acknowledged"] > len(setup) + ROUNDS


def contend(daemon, client, until):
    kinds = [client.load_model, client.store_head, client.write_weight, client.manage_models]
    kinds += [client.step] + 2 * [client.publish] + 4 * [client.call_model]
    counts = Counter()
    with contextlib.closing(Connection(daemon)) as connection:
        while time.monotonic() < until:
            kind = client.rng.choice(kinds)
            request = kind()
            status, body = connection.call(request.method, request.path, request.body)
            assert status < 500, (request, body)
            counts[kind.__name__] += status == 200
            if client.rng.random() < 0.005:
                assert connection.call("POST", "/v2/checkpoint")[0] == 200
            assert connection.call("GET", "/v2/usage")[0] == 200
    return counts


def test_clients_that_change_one_model_at_once_are_replayed_in_their_order(tmp_path):
    clients = [Client("c", random.Random(SEED + i)) for i in range(4)]
    counts, before = Counter(), None
    for _ in range(ROUNDS // 4):
        with (
            Daemon("--state-dir", tmp_path) as daemon,
            contextlib.closing(Connection(daemon)) as connection,
        ):
            for request in [] if before else clients[0].setup():
                assert connection.send(request)[0] == 200
            assert before in (None, connection.state())
            until = time.monotonic() + 0.5
            with ThreadPoolExecutor(len(clients)) as pool:
                for working in [pool.submit(contend, daemon, each, until) for each in clients]:
                    counts.update(working.result())
            before = connection.state()
            daemon.kill()
    print(dict(counts))
    assert min(counts.values()) > 0


def test_products_by_the_library_are_replayed_to_the_same_bits(tmp_path):
    rng = np.random.default_rng(SEED)
    x, start = rng.standard_normal((2, 700, 700), "f4")
    with Daemon("--state-dir", tmp_path) as daemon, tensord.connect(daemon.url) as td:
        p, w = td.program(), td.put("w", start)
        loss = p.mse_loss(p.linear(p.input("x"), w), td.full("y", [700, 700], 1))
        p.minimize(loss, td.adam("adam", [w]))
        for repeat in 1, 5:
            p.run(x=x, repeat=repeat)
        trained, epoch = td.get("w"), td.epoch
        daemon.kill()
    with Daemon("--state-dir", tmp_path) as daemon, tensord.connect(daemon.url) as td:
        assert "replayed" in daemon.log()
        assert td.get("w").tobytes() == trained.tobytes() != start.tobytes()
        assert td.epoch == epoch
