from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np
from harness import Daemon
from model_rows import Case, median_call, random_file
from table import Line, mebibytes, microseconds

import tensord

ADAPTERS = 50


def many_adapters(daemon: Daemon, options: Namespace) -> Iterator[Line]:
    """The base's memory is what it takes once it has been called, so with its prepared weights."""
    td = tensord.connect(daemon.url)
    precision = "fp32" if options.device == "cpu" else "fp16"
    feeds = Case("bert", 1).feeds()
    base = td.load("bert", random_file("bert"), precision=precision)
    loaded = td.usage()["used"]
    expected = base(**feeds)
    alone = td.usage()["used"]
    adapters = [base.adapter(f"a{i}", rank=8, seed=i) for i in range(ADAPTERS)]
    for adapter in adapters:
        np.testing.assert_allclose(adapter(**feeds), expected, atol=0.05)
    together = td.usage()["used"]
    yield Line(
        f"BERT-base in {precision} with {ADAPTERS} adapters of rank 8, each called",
        mebibytes(together),
        f"the base alone: {mebibytes(alone)}, of which {mebibytes(loaded)} are its weights",
    ).at_most(together, 2 * alone, mebibytes)

    turns = cycle(adapters)
    plain = median_call(partial(base, **feeds), options.seconds)
    line = Line("", "", f"of the base: {microseconds(plain)}")
    for work, call in (
        ("a whole call of one adapter, at batch 1", partial(adapters[0], **feeds)),
        ("the same, of each adapter in turn", lambda: next(turns)(**feeds)),
    ):
        for _ in range(4 * ADAPTERS):  # until each has a recording
            call()
        seconds = median_call(call, options.seconds)
        timed = replace(line, work=work, figure=microseconds(seconds), cost=seconds)
        yield timed.times(plain / seconds, None)
