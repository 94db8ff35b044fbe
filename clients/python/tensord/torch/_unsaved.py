"""A note in the daemon that a named optimizer has steps which a crash would lose.

It is on disk before the first such step, and its deletion only after the last. So if it is
found under a later epoch than the one that it names, steps may be missing.
"""

from .._transport import path_of, with_query
from ._remote import Remote, unless_absent


class UnsavedNote:
    def __init__(self, remote: Remote) -> None:
        self._client = remote.client
        self._name = f"{remote.name}:unsaved"
        self._epoch = ""  # what the note says; empty if there is none

    def tells_of_loss(self) -> bool:
        with unless_absent():
            self._epoch = self._client.get(self._name).tobytes().decode(errors="replace")
        return self._epoch not in ("", self._client.epoch)

    def doubt(self) -> None:
        """Whoever took or deleted the lease may have deleted the note too."""
        if self._epoch:
            self._epoch = "unknown"

    def _put(self, epoch: str, durability: str) -> None:
        path = with_query(path_of("tensors", self._name), format="raw", datatype="UINT8")
        self._client.request("PUT", path, epoch.encode(), {"Tensord-Durability": durability})

    def write(self) -> None:
        epoch = self._client.epoch
        if self._epoch != epoch:
            self._put(epoch, "sync")
            self._epoch = epoch

    def delete(self) -> None:
        if self._epoch:
            # The daemon may sync a deletion after all. After a deferred write, which frees nothing
            # and so stays deferred, it must first save that, and with it the steps.
            self._put(self._epoch, "deferred")
            with unless_absent():
                self._client.tensor(self._name).delete()
            self._epoch = ""
