import ast
from graphlib import CycleError, TopologicalSorter

import pytest
from harness import PYTHON_CLIENT


def imported_names(source):
    """Wherever they stand: also in a function, and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = ".".join(filter(None, ["tensord" * node.level, node.module]))
            yield from (f"{module}.{alias.name}" for alias in node.names)


def import_order(sources):
    """The package's modules, each after those that it imports."""

    def module_of(name):
        inner = [*name.split("."), ""][1]
        return inner if inner in sources else "__init__"

    graph = {
        module: {module_of(n) for n in imported_names(source) if n.split(".")[0] == "tensord"}
        for module, source in sources.items()
    }
    return list(TopologicalSorter(graph).static_order())


def test_the_clients_modules_have_no_cycle():
    files = (PYTHON_CLIENT / "tensord").rglob("*.py")
    order = import_order({file.stem: file.read_text() for file in files})
    assert order.index("_http") < order.index("tensor") < order.index("client")


@pytest.mark.parametrize(
    "source",
    [
        "if TYPE_CHECKING:\n    from .a import A",
        "def f():\n    from . import a",
        "import tensord.a",
        "from tensord import A",
    ],
)
def test_a_cycle_is_found_however_it_is_written(source):
    with pytest.raises(CycleError):
        import_order({"__init__": "from .a import A", "a": "from .b import B", "b": source})
