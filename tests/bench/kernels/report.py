"""The Markdown table, printed a row at a time. A figure that misses its target is bold."""

from pathlib import Path

from measure import Measurement
from rows import Row


class Report:
    def __init__(self, path: Path | None, on_gpu: bool, copy_rate: float) -> None:
        self.path = path
        self.on_gpu = on_gpu
        self.copy_rate = copy_rate
        self.lines: list[str] = []
        self.rows = self.misses = self.failures = 0

    def write(self, line: str) -> None:
        print(line, flush=True)
        self.lines.append(line)
        if self.path:
            self.path.write_text("\n".join(self.lines) + "\n")

    def begin(self, setting: str) -> None:
        self.write(f"{setting}; copy rate {self.copy_rate / 1e9:,.0f} GB/s\n")
        self.write("| row | µs | of floor | target | fastest PyTorch, µs | times its speed |")
        self.write("|---|--:|--:|--:|---|--:|")

    def figures(self, row: Row, result: Measurement) -> list[str]:
        if result.seconds is None:
            return ["failed", "", "", "", ""]
        share = result.bytes_moved / self.copy_rate / result.seconds
        floor_target = row.floor_target if self.on_gpu else None
        cells = [
            f"{result.seconds * 1e6:.0f}",
            marked(f"{share:.0%}", share < (floor_target or 0)),
            f"{floor_target:.0%}" if floor_target else "" if self.on_gpu else f"{row.cpu_target}×",
        ]
        if not result.pytorch:
            return [*cells, "", ""]
        variant, seconds = min(result.pytorch.items(), key=lambda item: item[1])
        ratio = seconds / result.seconds
        missed = ratio < (row.gpu_target if self.on_gpu else row.cpu_target)
        return [*cells, f"{variant} {seconds * 1e6:.0f}", marked(f"{ratio:.2f}", missed)]

    def add(self, row: Row, result: Measurement) -> None:
        cells = self.figures(row, result)
        self.rows += 1
        self.misses += any("**" in cell for cell in cells)
        self.failures += bool(result.errors)
        errors = "".join(f" ({error.replace('|', '/')})" for error in result.errors)
        self.write(f"| {row.name}{errors} | {' | '.join(cells)} |")

    def end(self, seconds: float) -> None:
        self.write(
            f"\n{self.rows} rows in {seconds:.0f} s: "
            f"{self.misses} miss a target (in bold), and {self.failures} had errors."
        )


def marked(text: str, missed: bool) -> str:
    return f"**{text}**" if missed else text
