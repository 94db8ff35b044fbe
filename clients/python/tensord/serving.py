"""`serve()`: a private daemon for a script or a notebook."""

import os
import weakref
from collections.abc import Mapping
from pathlib import Path

from ._daemon_process import DaemonProcess
from .client import Client

StrPath = str | os.PathLike[str]


class _Owner(Client):
    """The client with which a daemon ends. A copy of it only uses that daemon."""

    _daemon: DaemonProcess | None = None
    _original: "_Owner | None" = None

    def _own(self, daemon: DaemonProcess) -> None:
        self._daemon = daemon
        weakref.finalize(self, daemon.stop).atexit = False

    def _sibling(self) -> "_Owner":
        sibling = super()._sibling()
        sibling._original = self
        return sibling

    def close(self) -> None:
        """Stops the daemon too."""
        try:
            super().close()
        finally:
            if self._daemon:
                self._daemon.stop()


# A cell that is run again would otherwise find its state directory locked.
_durable: weakref.WeakValueDictionary[tuple[str | None, ...], _Owner] = (
    weakref.WeakValueDictionary()
)


def _as_arguments(options: Mapping[str, object]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}={value}"
        for name, value in sorted(options.items())
        if value is not None
    ]


def serve(
    state_dir: StrPath | None = None, *, program: StrPath | None = None, **options: object
) -> Client:
    """Starts a daemon, and returns its client.

    The daemon ends at the client's `close()`, once nothing refers to the client, or with this
    process. Its state goes with it, unless there is a `state_dir`.

    `options` are those of `tensord --help`, such as `device="cpu"` or `memory_limit="2G"`.
    `program` is by default the tensord-server wheel's daemon, or else the one on the PATH.
    """
    state = {"ephemeral": True} if state_dir is None else {"state_dir": Path(state_dir).resolve()}
    # Any user of the machine can reach a port, and must not get at this one's shared memory.
    defaults = {"allow_shared_memory": options.get("listen") is None}
    arguments = _as_arguments({**defaults, **options, **state})
    program = None if program is None else os.fspath(program)
    key = program, *arguments
    client = _durable.get(key)
    if client and client._daemon and client._daemon.is_running:
        return client
    daemon = DaemonProcess(program, arguments)
    client = _Owner(daemon.url)
    client._own(daemon)
    if state_dir is not None:
        _durable[key] = client
    return client
