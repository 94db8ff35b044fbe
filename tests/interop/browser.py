"""Headless Chromium, driven over its debugging pipe. It can resolve no name but 127.0.0.1."""

import base64
import json
import os
import signal
import subprocess

from harness import find_program, wait_until

CHROMIUM = find_program("chromium-headless-shell")


class Browser:
    def __init__(self, profile):
        options = [
            "--remote-debugging-pipe",
            "--no-sandbox",
            "--no-proxy-server",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1100,900",
            f"--user-data-dir={profile}",
        ]
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$0" "$@" 3<&0 4>&1 >/dev/null 2>&1', CHROMIUM, *options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._session = {}
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def _call(self, method, **params):
        message = {"id": 1, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while True:
            reply = json.loads(b"".join(iter(lambda: self._process.stdout.read(1) or b"\0", b"\0")))
            if "id" in reply:
                return reply.get("result", {})

    def open(self, url):
        self._call("Page.navigate", url=url)

    def evaluate(self, script):
        reply = self._call("Runtime.evaluate", expression=script, returnByValue=True)
        return reply.get("result", {}).get("value")

    def wait_for(self, text):
        """Returns all the visible text, once it has that."""
        wait_until(lambda: text in (self.evaluate("document.body.innerText") or ""), 30)
        return self.evaluate("document.body.innerText")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self._call("Page.captureScreenshot")["data"]))
