"""One region of system shared memory, which a process's large transfers take turns to use."""

import mmap
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ._transport import Transport, path_of
from .errors import NoReplyError, TensordError

Result = TypeVar("Result")

SMALLEST = 4 << 20
LARGEST = 1 << 30
# The daemon drops a region that is left unused, so one that outlives its process does no harm.
IDLE_SECONDS = 60


class SharedMemory:
    def __init__(self, transport: Transport, is_wanted: bool) -> None:
        self._transport = transport
        self._is_possible = is_wanted
        self._begin_process()

    def _begin_process(self) -> None:
        self._lock = threading.Lock()
        self._name = ""
        self._memory = memoryview(b"")
        self._process = os.getpid()

    def use(self, size: int, action: Callable[[str, memoryview], Result]) -> Result | None:
        """Calls `action` with the region's name and memory. None: use the socket instead."""
        if self._process != os.getpid():
            self._begin_process()
        if not (
            self._is_possible and SMALLEST <= size <= LARGEST and self._lock.acquire(blocking=False)
        ):
            return None
        try:
            if len(self._memory) < size and not self._register(size):
                return None
            return action(self._name, self._memory)
        except TensordError as error:
            if isinstance(error, NoReplyError):
                self._name, self._memory = "", memoryview(b"")  # the daemon may still use it
            if self._name and self._name in error.message:
                self._name, self._memory = "", memoryview(b"")
                return None
            raise
        finally:
            self._lock.release()

    def _register(self, size: int) -> bool:
        server = self._transport.json("GET", "/v2")
        self._is_possible = "system_shared_memory" in server["extensions"]
        if not self._is_possible:
            return False
        self.close()
        name = f"tensord-{self._transport.unique_id()}"
        path = Path("/dev/shm", server["shm_prefix"] + name)
        try:
            memory = _create(path, size)
            region = {"key": f"/{path.name}", "byte_size": size, "ttl": IDLE_SECONDS}
            self._transport.json(
                "POST", path_of("systemsharedmemory/region", name, "/register"), region
            )
        except OSError:
            return False
        except TensordError as error:
            if error.status not in (400, 403, 507):
                raise
            self._is_possible = False  # it is another user's, or in another container
            return False
        finally:
            path.unlink(missing_ok=True)
        self._name, self._memory = name, memoryview(memory)
        return True

    def close(self) -> None:
        name, self._name, self._memory = self._name, "", memoryview(b"")
        if name and self._process == os.getpid():
            self._transport.json("POST", path_of("systemsharedmemory/region", name, "/unregister"))


def _create(path: Path, size: int) -> mmap.mmap:
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        os.posix_fallocate(file, 0, size)  # a full /dev/shm is an error here, not a SIGBUS later
        return mmap.mmap(file, size)
    finally:
        os.close(file)
