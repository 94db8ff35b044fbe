import json
from contextlib import closing

import pytest
from browser import CHROMIUM, Browser
from harness import BUILD, Daemon, wait_until, write_tenants

import tensord

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")

TAG = "<img src=x onerror=alert(1)>"


@pytest.fixture
def browser(tmp_path):
    with closing(Browser(tmp_path / "profile")) as opened:
        yield opened


def test_it_shows_names_as_text_and_loads_nothing_from_outside(daemon, td, browser):
    w = td.full(TAG, 3, 1)
    p = td.program()
    p.minimize(p.mse_loss(w, [0.0, 0.0, 0.0]), td.adam("<b>fit</b>", [w], lr=0.02))
    browser.open(daemon.url)
    browser.wait_for(TAG)

    def is_plotted():
        p.run()
        return browser.evaluate("document.querySelector('#rate-plot *')?.getTotalLength() > 2")

    wait_until(is_plotted, 30)
    assert "<b>fit</b>" in browser.wait_for("trpo_loss")
    assert browser.evaluate("document.querySelectorAll('img, td b').length") == 0
    fetched = browser.evaluate("performance.getEntriesByType('resource').map(each => each.name)")
    assert all(url.startswith(daemon.url) for url in fetched)
    browser.screenshot(BUILD / "status-page.png")


def test_every_curl_line_works(daemon, browser):
    browser.open(daemon.url)
    browser.wait_for("trpo_loss")
    lines = browser.evaluate("[...document.querySelectorAll('#ops code')].map(c => c.textContent)")
    lines = [line for line in lines if line.startswith("curl ")]
    assert len(lines) == len(daemon.call("GET", "/v2/ops")["ops"])
    for line in lines:
        assert "outputs" in json.loads(daemon.run("sh", "-c", f"{line} --silent")), line


def test_it_asks_for_a_token_and_shows_that_tenant_alone(browser, tmp_path):
    with Daemon("--tenants", write_tenants(tmp_path / "tenants.json", "a", "b")) as daemon:
        for tenant in "ab":
            tensord.connect(daemon.url, tenant).full(f"owned-by-{tenant}", 1)
        browser.open(daemon.url)
        assert "owned" not in browser.wait_for("needs a token")
        for token, shown in ("wrong", "not known"), ("a", "owned-by-a"):
            browser.evaluate(f"token.value = '{token}'; token.form.requestSubmit()")
            assert "owned-by-b" not in browser.wait_for(shown)
