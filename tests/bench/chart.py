"""Draws docs/performance.svg from the tables of models in docs/performance.md."""

import re
from dataclasses import dataclass
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/performance.md"
CHART = PAGE.with_suffix(".svg")

WIDTH, LINE = 720, 24
LEFT = 170  # where the bars begin
LONGEST = 290

# It has a background of its own, since a page's theme need not be the system's.
STYLE = """
svg { --paper: #fff; --ink: #1f2328; --faint: #59636e; --ahead: #1a66d6; --behind: #bc4c00 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #f0f6fc; --faint: #9198a1; --ahead: #4493f8; --behind: #f0883e }
}
text { font: 13px sans-serif; fill: var(--ink) }
line { stroke: var(--ink); stroke-dasharray: 3 }
.paper { fill: var(--paper) } .faint { fill: var(--faint) } .title { font-weight: bold }
.ahead { fill: var(--ahead) } .behind { fill: var(--behind) }
"""


@dataclass(frozen=True)
class Bar:
    work: str
    ours: str
    theirs: str
    ratio: float


def bars_under(heading: str, page: str) -> list[Bar]:
    """The rows of that section which time one batch."""
    section = page.split(f"# {heading}\n")[1].split("\n#")[0].replace("**", "")
    row = r"^\| (.*, batch \d+) \| ([\d,]+) µs \| .*: ([\d,]+ µs) \| ([\d.]+)×"
    found = re.findall(row, section, re.MULTILINE)
    if not found:
        raise ValueError(f'"{heading}" has no row to draw')
    return [Bar(work, ours, theirs, float(ratio)) for work, ours, theirs, ratio in found]


def draw_panel(title: str, bars: list[Bar], top: int, scale: float) -> list[str]:
    shapes = [f'<text class="title" x="16" y="{top}">{title}</text>']
    for index, bar in enumerate(bars, 1):
        y, length = top + index * LINE, round(bar.ratio * scale)
        shapes += [
            f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{bar.work}</text>',
            f'<rect class="{"ahead" if bar.ratio >= 1 else "behind"}" x="{LEFT}" y="{y - 13}" '
            f'width="{length}" height="17"/>',
            f'<text x="{LEFT + max(length, round(scale)) + 8}" y="{y}">{bar.ratio:.2f}× '
            f'<tspan class="faint">{bar.ours} against {bar.theirs}</tspan></text>',
        ]
    x, bottom = LEFT + round(scale), top + len(bars) * LINE + 8
    return [
        *shapes,
        f'<line x1="{x}" y1="{top + 7}" x2="{x}" y2="{bottom}"/>',
        f'<text class="faint" x="{x}" y="{bottom + 14}" text-anchor="middle">1×</text>',
    ]


def draw(page: str) -> str:
    panels = {
        "On a GPU, in FP16: times the speed of the fastest PyTorch": bars_under("On a GPU", page),
        "On the CPU, in FP32: times the speed of ONNX Runtime": bars_under("On the CPU", page),
    }
    scale = LONGEST / max(bar.ratio for bars in panels.values() for bar in bars)
    shapes, top = [], LINE
    for title, bars in panels.items():
        shapes += draw_panel(title, bars, top, scale)
        top += (len(bars) + 2) * LINE
    size = f'width="{WIDTH}" height="{top - LINE // 2}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {top - LINE // 2}">',
        f"<style>{STYLE}</style>",
        f'<rect class="paper" {size}/>',
        *shapes,
        "</svg>\n",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    CHART.write_text(draw(PAGE.read_text()))
