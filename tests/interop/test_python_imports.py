import ast
from graphlib import CycleError, TopologicalSorter

import pytest
from harness import PYTHON_CLIENT


def imported_names(source, package):
    """Wherever they stand: also in a function, and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) + 1 - node.level] if node.level else []
            module = ".".join(filter(None, [*parents, node.module]))
            yield from (f"{module}.{alias.name}" for alias in node.names)


def import_order(sources):
    """The package's modules, each after those that it imports."""

    def module_of(name):
        inner = name.split(".")[1:]
        paths = ["/".join(inner[:length]) for length in range(len(inner), 0, -1)]
        candidates = [each for path in paths for each in (path, f"{path}/__init__")]
        return next((each for each in candidates if each in sources), "__init__")

    graph = {}
    for module, source in sources.items():
        names = imported_names(source, ["tensord", *module.split("/")[:-1]])
        graph[module] = {module_of(name) for name in names if name.split(".")[0] == "tensord"}
    return list(TopologicalSorter(graph).static_order())


def test_the_clients_modules_have_no_cycle():
    root = PYTHON_CLIENT / "tensord"
    files = {str(file.relative_to(root).with_suffix("")): file for file in root.rglob("*.py")}
    order = import_order({module: file.read_text() for module, file in files.items()})
    assert order.index("client") < order.index("torch/_remote") < order.index("torch/optimizers")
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
