"""Programs whose steps compute next to nothing, so that the engine's own cost shows."""

import itertools
import json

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


def annealed_steps(daemon, options):
    """A parameter that changes with each call leaves no plan to reuse."""
    td = tensord.connect(daemon.url)
    td.adam("annealed", [td.full("square", (8, 8), 0.1)])
    layer = {"op": "linear", "inputs": {"x": "square", "weight": "square"}}
    scale = {"op": "scale", "inputs": {"x": "y"}, "parameters": {"factor": "FACTOR"}}
    steps = [
        layer,
        *({"op": op, "inputs": {"x": "y"}} for op in ("tanh", "mean")),
        scale,
        {"op": "minimize", "inputs": {"loss": "y"}, "parameters": {"optimizer": "annealed"}},
    ]
    bodies = {
        "a training step": ("/v2/run", {"steps": steps}),
        "one op": (
            "/v2/models/scale/infer",
            {"inputs": {"x": "square"}, "parameters": scale["parameters"]},
        ),
    }

    def caller(path, body, factors):
        text = json.dumps(body).replace('"FACTOR"', "%.9f").encode()
        return lambda: td.request("POST", path, text % next(factors))

    for work, request in bodies.items():
        calls = (caller(*request, itertools.count(1, change)) for change in (1e-7, 0))
        changing, fixed = seconds_each(options.seconds, *calls)
        yield Line(
            f"{work} with a new `scale` factor each time",
            microseconds(changing),
            f"the same factor {microseconds(fixed)}",
            f"{fixed / changing:.2f}×",
            cost=changing,
        )
