"""A power cut before each sync and after each reply, with unsynced writes dropped, torn or mixed.

TENSORD_TEST_SEED chooses the requests, and what each cut keeps.
"""

import contextlib
import dataclasses
import os
import random
import shutil
from pathlib import Path

import pytest
from harness import PROGRAM, ROOT, Daemon
from power_cut import Disk, events
from workload import Client, Connection, Request, apply_to_judge, shared_setup, survivors

TRACED = Path(f"{PROGRAM}-faulty")
SEED = int(os.environ.get("TENSORD_TEST_SEED", "1"))
FIRST_FORMAT = ROOT / "tests/fixtures/state-v1"

pytestmark = pytest.mark.skipif(not TRACED.exists(), reason="tensord-faulty is not built")


@contextlib.contextmanager
def connected(state, *variables):
    """Always the same build, since only that replays its log."""
    program = "env", *variables, TRACED
    with (
        Daemon("--device", "cpu", "--state-dir", state, program=program) as daemon,
        contextlib.closing(Connection(daemon)) as connection,
    ):
        yield daemon, connection


def run_traced(state, requests, trace):
    """Starts, sends them and stops. Returns the trace's length before and after each."""
    spans = []
    with connected(state, f"TENSORD_TEST_TRACE={trace}") as (_, connection):
        for request in requests:
            before = trace.stat().st_size
            request.reply = connection.send(request)
            spans.append((before, trace.stat().st_size))
    return spans, connection.epoch


class Judge:
    """The state that any set of surviving requests should leave."""

    def __init__(self, folder, origin):
        self.folder, self.origin, self.states = folder, origin, {}

    def state_after(self, found):
        outcome = tuple((request.key, reply) for request, reply in found)
        if outcome not in self.states:
            shutil.copytree(self.origin, self.folder)
            with connected(self.folder) as (daemon, connection):
                apply_to_judge(connection, found)
                self.states[outcome] = connection.state()
                daemon.kill()
            shutil.rmtree(self.folder)
        return self.states[outcome]


def history_at(moment, requests, spans):
    """What the client had sent by then, with the replies that had come."""
    return [
        request if end <= moment else dataclasses.replace(request, reply=None)
        for request, (start, end) in zip(requests, spans, strict=True)
        if start <= moment and "checkpoint" not in request.path
    ]


def cut_everywhere(tmp_path, origin, earlier, requests):
    """`earlier` are the requests that the directory "state" has beyond `origin`."""
    state, image, trace = tmp_path / "state", tmp_path / "image", tmp_path / "trace"
    rng, disk, judge = random.Random(SEED), Disk(state), Judge(tmp_path / "judge", origin)
    spans, epoch = run_traced(state, requests, trace)
    replies = {end for _, end in spans}
    moment = cuts = 0
    for words, data, end in events(trace.read_bytes()):
        # Right after a reply, the worst is that nothing unsynced was kept.
        shares = {0} if moment in replies else set()
        for share in sorted(shares | ({0, 0.5, 1} if words[0] == "sync" else set())):
            history = earlier + history_at(moment, requests, spans)
            disk.cut_power(image, rng, share)
            with connected(image) as (daemon, restarted):
                found = survivors(restarted, history)
                assert restarted.state() == judge.state_after(found), (moment, share)
                daemon.kill()
            lost = sum(r.was_acknowledged for r in history) > sum(
                r.was_acknowledged for r, _ in found
            )
            if any(request.reply for request in history[len(earlier) :]):
                assert restarted.epoch != epoch or not lost
                assert restarted.epoch == epoch or any(r.is_deferred for r in history)
            shutil.rmtree(image)
            cuts += 1
        disk.apply(words, data)
        moment = end
    print(f"{cuts} power cuts")
    return cuts


def small_client():
    return Client("c", random.Random(SEED), sizes=(4, 3000, 600_000), repeats=(1, 3))


def test_from_a_new_directory_through_every_kind_of_change(tmp_path):
    for name in "state", "empty":
        (tmp_path / name).mkdir()
    client = small_client()
    requests = shared_setup() + client.setup()
    for deferred_share in 0, 0.4:
        requests += [client.next_request(deferred_share) for _ in range(18)]
        requests += [Request("POST", "/v2/checkpoint"), client.upload_file(), client.train()]
    assert cut_everywhere(tmp_path, tmp_path / "empty", [], requests) > 3 * len(requests) // 2


def test_while_the_first_format_is_upgraded(tmp_path):
    shutil.copytree(FIRST_FORMAT, tmp_path / "state")
    assert cut_everywhere(tmp_path, FIRST_FORMAT, [], shared_setup()) > 20


def test_while_a_log_is_replayed_and_checkpointed(tmp_path):
    (tmp_path / "empty").mkdir()
    client = small_client()
    earlier = client.setup() + [client.next_request(0) for _ in range(20)]
    with connected(tmp_path / "state") as (daemon, connection):
        for request in earlier:
            request.reply = connection.send(request)
        daemon.kill()
    assert cut_everywhere(tmp_path, tmp_path / "empty", earlier, [client.train()]) > 20
