"""Starts a daemon for the tests. As a program, runs a command with TENSORD_URL set to one."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("TENSORD_TEST_DAEMON", ROOT / "build/bin/tensord")
DEVICE = os.environ.get("TENSORD_TEST_DEVICE", "cpu")
START_SECONDS = 60


class RefusedError(Exception):
    """A reply other than 200."""

    def __init__(self, status, body):
        super().__init__(f"{status}: {body['error']}")
        self.status = status
        self.code = body["code"]


class Daemon:
    """A tensord on a free loopback port. Leaving the `with` block checks that it stops cleanly."""

    def __init__(self, *options):
        self._command = [PROGRAM, "--listen", "127.0.0.1:0", "--device", DEVICE, *options]
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def __enter__(self):
        self._log = tempfile.TemporaryFile()
        start = time.monotonic()
        self.process = subprocess.Popen(self._command, stderr=self._log)
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > start + START_SECONDS:
                self.process.kill()
                raise RuntimeError(f"tensord did not start:\n{self.log()}")
            time.sleep(0.01)
        self.start_seconds = time.monotonic() - start
        return self

    def _is_ready(self):
        listening = re.search(r"listening on http://([\d.]+:(\d+))\D", self.log())
        if not listening:
            return False
        self.address, self.port = listening[1], int(listening[2])
        self.url = f"http://{self.address}"
        with suppress(RefusedError, OSError):
            return self.call("GET", "/v2/health/ready")["ready"]
        return False

    def __exit__(self, *_):
        self.process.terminate()
        with self._log:
            try:
                status = self.process.wait(30)
            finally:
                self.process.kill()
            assert status == 0, f"tensord exited with {status}:\n{self.log()}"

    def log(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode(errors="replace")

    def send(self, method, path, body=None):
        """Sends bytes as they are and all else as JSON. Returns the reply's bytes."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, body, method=method)
        try:
            with self._opener.open(request, timeout=60) as reply:
                return reply.read()
        except urllib.error.HTTPError as error:
            with error:
                raise RefusedError(error.code, json.load(error)) from None

    def call(self, method, path, body=None):
        """As send(), for a reply that is JSON."""
        return json.loads(self.send(method, path, body) or "null")


if __name__ == "__main__":
    with Daemon() as daemon:
        print(daemon.log(), end="", flush=True)
        environment = {**os.environ, "TENSORD_URL": daemon.url}
        sys.exit(subprocess.run(sys.argv[1:], env=environment, check=False).returncode)
