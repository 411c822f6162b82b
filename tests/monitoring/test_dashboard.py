"""The dashboard in headless Chromium."""

import re
import signal
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains

import smoothrl
from browser import chromium, has_chromium
from helpers import fake_settings, start, wait_until
from live import Live, calls

HTML = '<img src=x onerror="document.title=1"><b>hi</b>'
SEEING = {"environment": {"name": "fakes:Camera", "prompt": HTML}, "model": {"encoder": "none"}}


class Page:
    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script

    def text(self, selector):
        return self.run("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def shows(self, selector, text):
        wait_until(lambda: text in self.text(selector), 40)

    def draws(self, selector):
        wait_until(lambda: self.run("return !!document.querySelector(arguments[0])", selector), 40)

    def click(self, selector):
        usable = (
            "const b = document.querySelector(arguments[0]); return b?.offsetParent && "
            "!b.disabled && (b.click(), 1)"
        )
        wait_until(lambda: self.run(usable, selector), 40)

    def press(self, key):
        ActionChains(self.driver).send_keys(key).perform()

    def points(self):
        return self.run("return document.querySelector('#curve .curve')?.points.length ?? 0")

    def is_lost(self):
        return self.driver.find_element("id", "lost").is_displayed()


@pytest.fixture(scope="module")
def page():
    if not has_chromium():
        pytest.skip("chromium and chromedriver are not installed")
    with chromium() as driver:
        yield Page(driver)


def test_an_operator_watches_and_steers_a_live_run(page):
    with Live(SEEING) as live:
        page.driver.get(live.url)
        wait_until(page.points)
        before = page.points()
        wait_until(lambda: page.points() > before + 2)
        page.shows("#about", HTML)
        page.shows("#diagnosis", "timing.")
        page.draws("#latency .budget")
        page.draws("#timeline .execution")  # which is empty for a moment as each episode starts
        assert not page.run("return document.querySelector('header img, header b')")

        wait_until(lambda: live.status()["version"])
        page.press("p")
        page.shows("#state", "paused")
        at_rest = live.wait_at_rest()
        page.click("#episodes button")
        page.shows("#viewer-about", "Frame 0")
        page.press("k")
        page.shows("#viewer-about", "Frame 9 · 0.18 s · policy in control · return so far 10")
        wait_until(
            lambda: page.run("return document.querySelector('#cameras img').naturalWidth") == 32
        )
        assert page.text("#actions p").count("→") == 2
        assert len(calls()) == at_rest

        page.click("#rollback")
        page.shows("#cards", "pinned")
        page.driver.find_element("id", "resume").click()  # which then has the focus
        wait_until(lambda: live.status()["version"] == live.status()["versions"]["last_good"])
        page.press(" ")
        page.shows("#state", "estopped")
        at_rest = live.wait_at_rest()
        page.shows("#alerts", "pressed in the dashboard")
        page.press("X")
        page.shows("#state", "paused")
        assert len(calls()) == at_rest
        page.click("#resume")

        def is_marked():
            page.click("#success")
            return any(summary.success for summary in live.run.training.summaries())

        wait_until(is_marked)
        assert not page.is_lost()
        live.process.send_signal(signal.SIGSTOP)
        wait_until(page.is_lost, 20)


def test_a_fleets_robot_is_listed_as_text_behind_a_token(page, monkeypatch):
    monkeypatch.setenv("SMOOTHRL_TOKEN", token := "0123456789abcdef")
    # No other machine reaches this address, though it does not count as a name of loopback.
    fleet = {"async": {"rollout_workers": 0}, "control": {"host": "127.1", "no_tls": True}}
    with Live(fleet) as live:
        url = live.url.replace("127.1", "127.0.0.1")
        agent = start("agent", "--config", "config.yaml", "--learner", url, "--name", HTML)
        try:
            page.driver.get(url)
            page.shows("#lost", "token")
            page.driver.find_element("id", "token").send_keys(token + "\n")
            page.shows("#robots", HTML)
            page.shows("#robots", "just now")
            assert not page.run("return document.querySelector('main img, #robots b')")
        finally:
            agent.kill()


def test_a_finished_run_is_shown_from_its_folder_and_takes_no_orders(page):
    smoothrl.improve(config=fake_settings(), out="run", progress=False)
    ui = start("ui", "run", "--port", 0)
    try:
        page.driver.get(re.search(r"http\S+", ui.stderr.readline())[0])
        page.shows("#cards", "Final, 2 trials")
        assert page.points() == 4
        assert not page.driver.find_element("id", "estop").is_displayed()
        page.click("#versions button[value='1']")
        page.shows("#cards", "v1")
        asked = "fetch(arguments[0], {method: arguments[1]}).then((r) => arguments[2](r.status))"
        paths = {
            "estop": "POST",
            "dashboard/episode?set=../..": "GET",
            "dashboard/picture?set=base&index=-1": "GET",
        }
        assert [page.driver.execute_async_script(asked, *pair) for pair in paths.items()] == [
            409,
            404,
            400,
        ]
    finally:
        ui.terminate()
    assert ui.wait() == 130
    assert '"promote"' in Path("run/registry.jsonl").read_text()
