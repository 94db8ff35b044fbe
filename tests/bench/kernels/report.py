"""The Markdown tables, printed a row at a time. A figure that misses its target is bold."""

from pathlib import Path

from measure import Measurement
from page import with_sections
from rows import Row

HEADER = """\
| row | µs | of a device copy's rate | target | fastest PyTorch, µs | times its speed |
|---|--:|--:|--:|---|--:|"""


class Report:
    def __init__(self, path: Path | None, card: str | None, setting: str, copy_rate: float) -> None:
        self.path = path
        self.on_gpu = card is not None
        self.device = card or "the CPU"
        self.opening = f"{setting}; copy rate {copy_rate / 1e9:,.0f} GB/s\n\n{HEADER}"
        self.copy_rate = copy_rate
        self.sections: dict[str, str] = {}
        self.rows = self.misses = self.failures = 0

    def write(self, title: str, line: str) -> None:
        if title not in self.sections:
            print(f"\n## {title}\n\n{self.opening}")
        print(line, flush=True)
        self.sections[title] = f"{self.sections.get(title, self.opening)}\n{line}"
        if self.path:
            page = self.path.read_text() if self.path.exists() else ""
            self.path.write_text(with_sections(page, self.sections))

    def figures(self, row: Row, result: Measurement) -> list[str]:
        if result.seconds is None:
            return ["failed", "", "", "", ""]
        share = result.bytes_moved / self.copy_rate / result.seconds
        rate_target = row.rate_target if self.on_gpu else None
        cells = [
            f"{result.seconds * 1e6:.0f}",
            marked(f"{share:.0%}", share < (rate_target or 0)),
            f"{rate_target:.0%}" if rate_target else "" if self.on_gpu else f"{row.cpu_target}×",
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
        kind = "Formulas" if row.name.startswith("program:") else "Ops"
        self.write(f"{kind} on {self.device}", f"| {row.name}{errors} | {' | '.join(cells)} |")

    def end(self, seconds: float) -> None:
        print(
            f"\n{self.rows} rows in {seconds:.0f} s: "
            f"{self.misses} miss a target (in bold), and {self.failures} had errors."
        )


def marked(text: str, missed: bool) -> str:
    return f"**{text}**" if missed else text
