import re
import runpy
import sys

import pytest
from harness import ROOT, Daemon

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]

pytestmark = pytest.mark.skipif(not (ROOT / "README.md").exists(), reason="this is not a checkout")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture(scope="module")
def readers_daemon():
    """A reader keeps one daemon from page to page, so their names must not clash."""
    with Daemon() as daemon:
        yield daemon


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "(?:console|python)")],
    ids=lambda page: page.name,
)
def test_the_examples_print_what_the_page_shows(page, readers_daemon, tmp_path):
    for block in blocks(page, "console"):
        for command, shown in re.findall(r"^\$ (.*\n(?: .*\n)*)((?:[^$].*\n)*)", block, re.M):
            line = command.replace("127.0.0.1:8000", readers_daemon.address)
            line = line.replace("-o /dev/null", "--fail -o /dev/null")
            assert readers_daemon.run("bash", "-c", line, cwd=tmp_path).strip() == shown.strip()
    for block in blocks(page, "python"):
        readers_daemon.run(sys.executable, "-c", block)


def test_links_lead_somewhere():
    for page in PAGES:
        for path, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if heading:
                text = target.read_text().lower().replace("`", "").replace(" ", "-")
                assert f"#-{heading}\n" in text, heading


def test_the_chart_shows_the_figures_of_its_page():
    chart = runpy.run_path(ROOT / "tests/bench/chart.py")
    drawn = chart["draw"](chart["PAGE"].read_text())
    assert chart["CHART"].read_text() == drawn, "run python3 tests/bench/chart.py"


def test_the_kernel_benchmark_replaces_only_its_own_sections():
    with_sections = runpy.run_path(ROOT / "tests/bench/kernels/page.py")["with_sections"]
    page = (ROOT / "docs/kernels.md").read_text()
    assert with_sections(page, {}) == page
    longer = with_sections(page, {"One": "a\n\nb", "Two": "c"})
    assert with_sections(longer, {"One": "d"}) == f"{page}\n## One\n\nd\n\n## Two\n\nc\n"


def test_every_op_and_error_code_is_documented(daemon):
    ops = {op["name"] for op in daemon.call("GET", "/v2/ops")["ops"]}
    codes = set(
        re.findall(r'X\(STATUS_\w+, "(\w+)", [45]', (ROOT / "protocol/status.h").read_text())
    )
    for names, page in (ops, "ops.md"), (codes, "api.md"):
        assert names
        assert names <= set(re.findall(r"`(\w+)`", (ROOT / "docs" / page).read_text()))


def test_the_walk_throughs_quote_real_files():
    whole, *parts = blocks(ROOT / "docs/extending.md", "c")
    assert whole == (ROOT / "kernels/ops/activations/softshrink.c").read_text()
    paths = [*ROOT.glob("kernels/ops/*/*.c"), *ROOT.glob("daemon/*/*.c")]
    for part in parts:
        assert any(part in path.read_text() for path in paths), part


def test_the_files_that_the_architecture_names_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    for name in re.findall(r"`([\w.]+/[\w/.-]*)`", page):
        assert (ROOT / name).exists() or (ROOT / "daemon" / name).exists(), name
