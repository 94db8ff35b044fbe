"""Starts a daemon for the tests. As a program, runs a command with TENSORD_URL set to one."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from hashlib import sha256
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("TENSORD_TEST_DAEMON", ROOT / "build/bin/tensord")
DEVICE = os.environ.get("TENSORD_TEST_DEVICE", "cpu")
START_SECONDS = 60
PYTHON_CLIENT = ROOT / "clients/python"
BUILD = Path(PROGRAM).parents[1]
EXAMPLES = ROOT / "clients/examples"


def find_program(name):
    """Looks beside this interpreter, on the PATH and among the system's programs."""
    folders = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
    return shutil.which(name, path=folders)


def can_unshare():
    """Whether bubblewrap is here, and may make namespaces."""
    command = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    return bool(find_program("bwrap")) and subprocess.run(command, check=False).returncode == 0


def write_tenants(path, *names):
    """Each tenant's token is its name."""
    entries = [{"name": name, "token_sha256": sha256(name.encode()).hexdigest()} for name in names]
    path.write_text(json.dumps({"tenants": entries}))
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=START_SECONDS):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(0.01)


class RefusedError(Exception):
    """A reply other than 200."""

    def __init__(self, status, body):
        super().__init__(f"{status}: {body['error']}")
        self.status = status
        self.code = body.get("code")


class Server:
    """Whatever speaks the protocol on a loopback port."""

    _opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def __init__(self, port, token=None):
        self.port = port
        self.token = token
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"http://{self.address}"

    def send(self, method, path, body=None):
        """Sends bytes as they are and all else as JSON. Returns the reply's bytes."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, body, self._headers, method=method)
        try:
            with self._opener.open(request, timeout=60) as reply:
                return reply.read()
        except urllib.error.HTTPError as error:
            with error:
                body = json.loads(error.read() or '{"error": "no reason given"}')
            raise RefusedError(error.code, body) from None

    def call(self, method, path, body=None):
        """As send(), for a reply that is JSON."""
        return json.loads(self.send(method, path, body) or "null")

    def environment(self):
        """That of a client which is to find this server, and the checkout's Python client."""
        paths = filter(None, [str(PYTHON_CLIENT), os.environ.get("PYTHONPATH")])
        programs = f"{Path(PROGRAM).parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        return {
            **os.environ,
            "TENSORD_URL": self.url,
            "PYTHONPATH": ":".join(paths),
            "PATH": programs,
            "no_proxy": "127.0.0.1,localhost",
        }

    def run(self, *command, status=0, **options):
        """Runs a client, checks its exit status and returns all that it printed."""
        result = subprocess.run(
            command, env=self.environment(), capture_output=True, text=True, check=False, **options
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def is_ready(self):
        try:
            self.send("GET", "/v2/health/ready")
        except (RefusedError, OSError):
            return False
        return True


class Daemon(Server):
    """A tensord on a free loopback port. Leaving the `with` block checks that it stops cleanly."""

    def __init__(self, *options, port=0, program=(PROGRAM,)):
        super().__init__(port)
        self._command = [*program, "--listen", self.address, "--device", DEVICE, *options]
        self._killed = False

    def __enter__(self):
        self._log = tempfile.TemporaryFile()
        start = time.monotonic()
        self.process = subprocess.Popen(self._command, stderr=self._log)
        try:
            wait_until(self._has_started)
        except BaseException as error:
            self.kill()
            raise RuntimeError(f"tensord did not start:\n{self.log()}") from error
        self.start_seconds = time.monotonic() - start
        return self

    def _has_started(self):
        if self.process.poll() is not None:
            raise ChildProcessError(f"it exited with {self.process.returncode}")
        log = self.log()
        if listening := re.search(r"listening on https?://127\.0\.0\.1:(\d+)\D", log):
            self.port = int(listening[1])
        return listening and "ready." in log

    def __exit__(self, *_):
        self.process.terminate()
        with self._log:
            try:
                status = self.process.wait(30)
            finally:
                self.process.kill()
            self.last_log = self.log()
            assert status == 0 or self._killed, f"tensord exited with {status}:\n{self.last_log}"

    def kill(self):
        """Ends it as a crash would."""
        self._killed = True
        self.process.kill()
        self.process.wait()

    def memory(self, field="VmRSS"):
        """A size from its /proc status, in bytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1])

    def log(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode(errors="replace")


if __name__ == "__main__":
    with Daemon() as daemon:
        print(daemon.log(), end="", flush=True)
        sys.exit(subprocess.run(sys.argv[1:], env=daemon.environment(), check=False).returncode)
