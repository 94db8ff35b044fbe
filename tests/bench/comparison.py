"""Times the same rows on this tree and on another commit, each with its own Python client.

The two clients are packages of one name, so each side has a process. They take turns.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from statistics import median

from table import Line, Table

LEAST_RATIO = 0.95

Side = Callable[[str], list[Line]]


def serve_turns(measure: Callable[[str], Iterable[Line]]) -> None:
    """One side's process. It answers the name of a row with its lines, or with an error."""
    for name in sys.stdin:
        try:
            answer = {"lines": [asdict(line) for line in measure(name.strip())]}
        except Exception as error:
            answer = {"error": repr(error)}
        print(json.dumps(answer), flush=True)


@contextmanager
def start_side(label: str, variables: Mapping[str, str]) -> Iterator[Side]:
    command = [sys.executable, *sys.argv, "--take-turns"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, **variables}, **pipes) as process:

        def measure(name: str) -> list[Line]:
            print(name, file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline() or '{"error": "its process ended"}')
            if "error" in answer:
                raise RuntimeError(f"{label}: {answer['error']}")
            return [Line(**line) for line in answer["lines"]]

        yield measure


def middle(rounds: Sequence[Line]) -> Line:
    return sorted(rounds, key=lambda line: line.cost)[len(rounds) // 2]


def beside(ours: Sequence[Line], label: str, theirs: Sequence[Line]) -> Line:
    """One line of the table, from each side's rounds of it."""
    work, figure, baseline = middle(ours).work, middle(ours).figure, middle(theirs).figure
    if not all(line.cost for line in [*ours, *theirs]):
        return Line(work, figure, f"{label}: {baseline}")
    ratios = [their.cost / our.cost for our, their in zip(ours, theirs, strict=True)]
    ratio = f"{median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
    missed = median(ratios) < LEAST_RATIO
    return Line(work, figure, f"{label}: {baseline}", ratio, f"≥ {LEAST_RATIO}×", missed)


def compare_row(name: str, ours: Side, label: str, theirs: Side, rounds: int) -> Iterator[Line]:
    measured: dict[Side, list[list[Line]]] = {ours: [], theirs: []}
    for turn in range(rounds):
        for side in (ours, theirs) if turn % 2 else (theirs, ours):
            measured[side].append(side(name))
    by_line = (zip(*each, strict=True) for each in measured.values())
    for our_rounds, their_rounds in zip(*by_line, strict=True):
        yield beside(our_rounds, label, their_rounds)


def compare(names: Iterable[str], rounds: int, table: Table) -> None:
    label = os.environ["BASELINE_NAME"]
    baseline = {
        "TENSORD_TEST_DAEMON": os.environ["BASELINE_DAEMON"],
        "PYTHONPATH": f"{os.environ['BASELINE_CLIENT']}:{os.environ['PYTHONPATH']}",
    }
    with ExitStack() as stack:
        ours = stack.enter_context(start_side("this tree", {}))
        theirs = stack.enter_context(start_side(label, baseline))
        for name in names:
            table.add_row(name, compare_row(name, ours, label, theirs, rounds))
