"""What the first call of a formula waits for."""

import os
import tempfile
import time
from unittest.mock import patch

from harness import Daemon
from table import Line, milliseconds

import tensord


def first_call_seconds(td, length):
    a, b = td.full(length, 0.5), td.full(length, 0.25)
    p = td.program()
    x, y = p.value(a), p.value(b)
    loss = ((x * y).sigmoid() ** 2 * (x + y).softplus() / 4).mean()
    p.minimize(loss, td.adam([a, b]))
    start = time.perf_counter()
    p.run()
    return time.perf_counter() - start


def first_calls(_, options):
    """Each daemon is new, so its first call also loads the compiler."""
    # NVRTC has a cache of its own.
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, CUDA_CACHE_DISABLE="1"):
        command = "--device", options.device, "--kernel-cache", folder
        with Daemon(*command) as daemon, tensord.connect(daemon.url) as td:
            new_formula, new_length = (first_call_seconds(td, n) for n in (1 << 20, 1_000_003))
        with Daemon(*command) as daemon, tensord.connect(daemon.url) as td:
            restarted = first_call_seconds(td, 1 << 20)
    work = "the first training step of a new formula, on a new daemon"
    yield Line(work, milliseconds(new_formula)).at_most(new_formula, 0.5, milliseconds)
    yield Line("the first at a new length", milliseconds(new_length), cost=new_length)
    yield Line("the first after a restart", milliseconds(restarted), cost=restarted)
