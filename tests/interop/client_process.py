"""A Python client in a process of its own, to stop or kill."""

import contextlib
import os
import signal
import subprocess
import sys

TTL = 0.5
# Long enough for a session that nothing keeps to have gone: the daemon looks every 0.25 s.
PAST_TTL = TTL + 0.75

START = f"""
import os, sys, time, numpy as np, tensord
td = tensord.connect(session_ttl={TTL})
"""
HOLDER = """
w = td.put(np.ones(2, "f4"))
optimizer = td.sgd([w], lr=1)
while True:
    optimizer.step({w: [1, 1]})
    print(w.numpy()[0], flush=True)
    sys.stdin.readline()
"""


@contextlib.contextmanager
def client_process(server, code, **variables):
    """`code` has a client, `td`. The process and its children are killed at the end."""
    with subprocess.Popen(
        [sys.executable, "-c", START + code],
        env={**server.environment(), **variables},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def next_line(process):
    print(file=process.stdin, flush=True)
    return process.stdout.readline()


def held(server):
    """The numbers of its tensors, optimizers and sessions."""
    usage = server.call("GET", "/v2/usage")
    return tuple(len(usage[kind]) for kind in ("tensors", "optimizers", "sessions"))
