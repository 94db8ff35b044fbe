"""A long program whose steps compute next to nothing, so that the engine's own cost shows."""

from clock import seconds_each
from table import Line, microseconds

import tensord

STEPS = 4000


def long_chain(daemon, options):
    td = tensord.connect(daemon.url)
    total = one = td.full("one", 1, 1)
    p = td.program()
    for _ in range(STEPS):
        total = p.add(total, one)
    calls = {"stored": p.save("chain"), "through `/v2/run` each time": p.run}
    for call in calls.values():
        if (result := call()) != STEPS + 1:
            raise RuntimeError(f"the sum is {result}, not {STEPS + 1}")
    for way, seconds in zip(calls, seconds_each(options.seconds, *calls.values()), strict=True):
        yield Line(f"{STEPS:,} one-element steps, {way}", microseconds(seconds), cost=seconds)
