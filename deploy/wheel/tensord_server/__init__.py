"""The wheel's commands. Each becomes the program of its name, which lies in bin/ here."""

import importlib.util
import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NoReturn

NVIDIA_LIBRARIES = "libcublasLt", "libcudnn", "libnvrtc"


def program_path(name: str) -> str:
    return str(Path(__file__).parent / "bin" / name)


def _nvidia_folders() -> list[str]:
    """Those of NVIDIA's packages, whether the [cuda] extra or PyTorch installed them."""
    packages = importlib.util.find_spec("nvidia")
    roots = (packages and packages.submodule_search_locations) or []
    folders = (
        str(library.parent)
        for root in roots
        for name in NVIDIA_LIBRARIES
        for library in sorted(Path(root).glob(f"*/lib/{name}.so.*"))
    )
    return list(dict.fromkeys(folders))


def environment() -> dict[str, str]:
    """The daemon's. The packages go first, so that cuDNN's parts are all of one release."""
    folders = [*_nvidia_folders(), os.environ.get("LD_LIBRARY_PATH")]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}


def _become(name: str, variables: Mapping[str, str]) -> NoReturn:
    # Python ignores these two, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execve(program_path(name), [name, *sys.argv[1:]], variables)


def tensord() -> NoReturn:
    _become("tensord", environment())


def tensorctl() -> NoReturn:
    _become("tensorctl", os.environ)
