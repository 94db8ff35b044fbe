"""A daemon that is this process's child, and ends no later than it."""

import atexit
import importlib
import importlib.util
import json
import logging
import os
import queue
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from typing import IO

from .errors import TensordError

WARNINGS = ("error:", "lost:", "cannot ", "keeping the present")
LAST_WORDS_SECONDS = 1

_logger = logging.getLogger("tensord")
_running: set["DaemonProcess"] = set()
os.register_at_fork(after_in_child=_running.clear)


# The package imports this module first, so its other handlers have run, and found their daemon.
@atexit.register
def _stop_all() -> None:
    for daemon in list(_running):
        daemon.stop()


def _find_program(program: str | None) -> tuple[str, dict[str, str]]:
    """Returns it with its environment."""
    if program is None and importlib.util.find_spec("tensord_server"):
        server = importlib.import_module("tensord_server")
        return server.program_path("tensord"), server.environment()
    if found := shutil.which(program or "tensord"):
        return found, dict(os.environ)
    raise FileNotFoundError(
        f"there is no program {program or 'tensord'!r}: install the tensord-server wheel, or give "
        "the path of a daemon as program="
    )


def _message_of(line: str) -> str:
    """A refused option, or a library's complaint, is not JSON."""
    try:
        return str(json.loads(line)["message"])
    except (ValueError, TypeError, KeyError):
        return "error: " + line.strip().removeprefix("tensord: ")


def _follow_log(log: IO[str], started: queue.SimpleQueue[str | None]) -> None:
    """Puts None once the daemon is ready, and its last error once it has ended."""
    error = ""
    with log:
        for message in map(_message_of, log):
            _logger.log(logging.WARNING if message.startswith(WARNINGS) else logging.INFO, message)
            if message.startswith("ready."):
                started.put(None)
            elif message.startswith("error: "):
                error = message.removeprefix("error: ")
    started.put(error)


class DaemonProcess:
    """It listens on a socket that only this user can reach."""

    def __init__(self, program: str | None, options: Sequence[str]) -> None:
        program, environment = _find_program(program)
        self._folder = tempfile.mkdtemp(prefix="tensord-")
        self.url = f"unix:{self._folder}/socket"
        own = f"--listen={self.url}", f"--parent={os.getpid()}", "--log-format=json"
        try:
            self._process = subprocess.Popen(
                [program, *options, *own],
                # Those variables describe the machine's shared daemon.
                env={
                    key: text for key, text in environment.items() if not key.startswith("TENSORD_")
                },
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                errors="replace",
                start_new_session=True,  # Ctrl-C is for the caller's cell, and not for its state
            )
        except BaseException:
            shutil.rmtree(self._folder)
            raise
        _running.add(self)
        started: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._follower = threading.Thread(
            target=_follow_log,
            args=[self._process.stderr, started],
            name="tensord log",
            daemon=True,
        )
        self._follower.start()
        try:
            if (error := started.get()) is not None:
                reason = error or f"it exited with {self._process.wait()}"
                raise TensordError(f"tensord did not start: {reason}", "unavailable")
        except BaseException:
            self._process.kill()  # it has acknowledged nothing, and may be deep in a replay
            self.stop()
            raise

    @property
    def is_running(self) -> bool:
        return self in _running and self._process.poll() is None

    def stop(self) -> None:
        """Waits for its last checkpoint. In a forked child, this does nothing."""
        if self not in _running:
            return
        _running.discard(self)
        self._process.terminate()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._process.wait()
        # A finalizer may call this on any thread, and with the logger's lock held.
        if threading.current_thread() is not self._follower:
            self._follower.join(LAST_WORDS_SECONDS)
