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


def test_it_shows_a_models_versions_and_state(daemon, td, browser):
    linear = pytest.importorskip("linear_onnx")
    model = td.load("<i>linear", linear.model().SerializeToString())
    td.put(model.weights[0], 2 * linear.W)
    model.publish()
    browser.open(daemon.url)
    browser.wait_for("<i>linear\t1, 2\tready")
    model.unload()
    assert '<i>linear\t1, 2\tmodel "<i>linear" is unloaded' in browser.wait_for("is unloaded")
    model.delete()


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


def test_it_shows_who_holds_what_and_clears_it(daemon, td, browser):
    def click(table, text, agrees=True):
        rows = f"[...document.querySelectorAll('#{table} tr')]"
        found = f"{rows}.find(row => row.cells[0].textContent === {json.dumps(text)})"
        browser.evaluate(f"confirm = () => {json.dumps(agrees)}")
        assert browser.evaluate(f"{found}.querySelector('button').click(), true")

    odd, label = "a/b?c#<i>", f"{TAG} owner"
    td.put_all({"a": [1.0], "b": [2.0]}, "old&/")
    td.sgd("holder", td.full(odd, 1))
    with tensord.connect(daemon.url, session_label=label) as other:
        other.adam([other.full(256)])
        browser.open(daemon.url)
        assert f"{label}\tconnected\t1 tensor, 1 optimizer\t3 KiB" in browser.wait_for(label)
        assert browser.evaluate("document.querySelectorAll('img, td i').length") == 0
        browser.evaluate("alert = (text) => { window.told = text }")
        click("holders", label, agrees=False)
        click("tensors", odd)
        wait_until(lambda: "is held" in (browser.evaluate("window.told") or ""), 10)
        assert len(td.usage()["sessions"]) == 1
        click("holders", label)
        wait_until(lambda: not td.usage()["sessions"], 10)
    click("optimizers", "holder")
    wait_until(lambda: "holder" not in str(td.optimizers()), 10)
    click("tensors", odd)
    wait_until(lambda: not td.tensors(odd), 10)
    td.full("older", 1)
    browser.evaluate("prefix.value = 'old&'; prefix.oninput(); prefix.nextElementSibling.click()")
    wait_until(lambda: [each.name for each in td.tensors("old")] == ["older"], 10)
