"""What pip calls to build tensord-server from a checkout or a git URL, for this machine's GPU."""

import subprocess
from pathlib import Path


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    return Path("deploy/requirements/wheel.txt").read_text().split()


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    for command in (
        ["deploy/install-dependencies", "--check", "build"],
        ["make", "server-wheel", f"DIST={wheel_directory}"],
    ):
        if status := subprocess.call(command):
            raise SystemExit(status)  # it has said why, and a traceback would bury that
    wheels = Path(wheel_directory).glob("tensord_server-*.whl")
    return max(wheels, key=lambda path: path.stat().st_mtime).name
