"""What shows queues, batches and device time: tensorctl top, the status page and profiles."""

import json
import threading
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest
from browser import CHROMIUM, Browser
from harness import Daemon, free_port, wait_until, write_tenants

import tensord

ODD = 'a"b\\c} <i>,model="x'
ROWS = np.ones((3, 2), "f4")


def save_model(td):
    p = td.program()
    p.output(y=p.softmax(p.input("x", shape=(-1, 2))))
    return p.save(ODD, dynamic_batching=True)


@contextmanager
def calling(call):
    stop = threading.Event()

    def keep_calling():
        while not stop.wait(0.001):
            call()

    call()
    thread = threading.Thread(target=keep_calling)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_top_shows_a_token_its_tenant_and_the_metrics_address_all(tmp_path):
    tenants = write_tenants(tmp_path / "tenants.json", "a", "b")
    metrics = f"127.0.0.1:{free_port()}"
    with Daemon("--tenants", tenants, "--metrics-listen", metrics) as daemon, ExitStack() as stack:
        a, b = (stack.enter_context(tensord.connect(daemon.url, token)) for token in "ab")
        model = save_model(a)
        stack.enter_context(calling(lambda: model(ROWS)))
        stack.enter_context(calling(lambda: b.relu([1.0])))

        def top(*words):
            return daemon.run("env", "TENSORD_TOKEN=a", "tensorctl", "top", "0.5", *words)

        (tenant,) = json.loads(top("--json"))
        (row,) = tenant["models"]
        assert (row["tenant"], row["model"]) == ("a", ODD)
        assert row["batch_rows"] == pytest.approx(3, rel=0.4)
        assert tenant["calls_per_second"] == row["calls_per_second"] > 0
        assert 0 < row["device_share"] <= 1

        header, *lines = top("--url", f"http://{metrics}").splitlines()
        assert header.split()[:4] == ["TENANT", "MODEL", "QUEUED", "RUNNING"]
        shown = {tuple(line.split()[:2]) for line in lines}
        assert shown == {("a", "(all)"), ("a", ODD.split()[0]), ("b", "(all)"), ("b", "relu")}
        assert "SECONDS" in daemon.run("tensorctl", "top", "0", status=2)


@pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")
def test_the_status_page_has_a_row_for_each_model(daemon, td, tmp_path):
    model = save_model(td)
    rows = (
        "[...document.querySelectorAll('#load tr')].map(r => [...r.cells].map(c => c.textContent))"
    )
    with closing(Browser(tmp_path / "profile")) as browser, calling(lambda: model(ROWS)):
        browser.open(daemon.url)
        browser.wait_for("(all)")
        wait_until(
            lambda: any(row[1] == ODD and row[5] == "3" for row in browser.evaluate(rows)), 30
        )
        assert browser.evaluate("document.querySelectorAll('td i').length") == 0


def test_a_profile_reaches_python_and_the_command_line(daemon, td):
    (kernel,) = save_model(td).profile(ROWS)["kernels"]
    assert kernel["steps"] == ["step 0 (softmax)"]
    printed = daemon.run("tensorctl", "call", ODD, "x=[[0,0]]", "profile=true")
    assert "0.5,0.5" in printed
    assert "in the queue" in printed
    assert printed.endswith("step 0 (softmax)\n")
