"""The serving benchmarks' Markdown table, printed a line at a time."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Line:
    work: str
    figure: str
    baseline: str = ""
    ratio: str = ""
    target: str = ""
    missed: bool = False
    cost: float = 0  # the figure as a number of which less is better, to compare commits by

    def at_most(self, value: float, limit: float, unit: Callable[[float], str]) -> "Line":
        return replace(self, target=f"≤ {unit(limit)}", missed=value > limit, cost=value)

    def no_less_than(self, noise: float) -> "Line":
        """A ratio of two figures that are both next to nothing would mean nothing."""
        return replace(self, cost=max(self.cost, noise))

    def times(self, ratio: float, least: float | None) -> "Line":
        if least is None:
            return replace(self, ratio=f"{ratio:.2f}×")
        return replace(self, ratio=f"{ratio:.2f}×", target=f"≥ {least}×", missed=ratio < least)


class Table:
    def __init__(self, path: Path | None, setting: str) -> None:
        self.path = path
        self.text = ""
        self.misses = self.failures = 0
        self.start = time.monotonic()
        self.write(f"{setting}\n")
        self.write("| work | tensord | baseline | times its speed | target |")
        self.write("|---|--:|---|--:|---|")

    def write(self, text: str) -> None:
        print(text, flush=True)
        self.text += f"{text}\n"
        if self.path:
            self.path.write_text(self.text)

    def add(self, line: Line) -> None:
        self.misses += line.missed
        figure = f"**{line.figure}**" if line.missed else line.figure
        self.write(f"| {line.work} | {figure} | {line.baseline} | {line.ratio} | {line.target} |")

    def add_row(self, name: str, lines: Iterable[Line]) -> None:
        try:
            for line in lines:
                self.add(line)
        except Exception as error:
            self.add_failure(name, error)

    def add_failure(self, work: str, error: Exception) -> None:
        self.failures += 1
        self.add(Line(work, "failed", " ".join(repr(error).replace("|", "/").split())))

    def end(self) -> None:
        self.write(
            f"\nIn {time.monotonic() - self.start:.0f} s: "
            f"{self.misses} miss a target (in bold), and {self.failures} had errors."
        )


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.0f} µs"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f} ms"


def gigabytes(rate: float) -> str:
    return f"{rate / 1e9:.2f} GB/s"


def mebibytes(size: float) -> str:
    return f"{size / (1 << 20):,.0f} MiB"


def compared(
    work: str,
    ours: float,
    baseline: str,
    theirs: float,
    least: float,
    unit: Callable[[float], str] = microseconds,
) -> Line:
    """Two times in seconds, of which ours should be `least` times as fast."""
    line = Line(work, unit(ours), f"{baseline}: {unit(theirs)}", cost=ours)
    return line.times(theirs / ours, least)
