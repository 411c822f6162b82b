"""The operator's screen and the dashboard's buttons, by touch, in headless Chromium."""

import contextlib
import re
import time
from pathlib import Path

import pytest
from fleets.obedient import Fleet
from selenium.webdriver import Keys

from browser import FLAWS, Page, chromium, has_chromium
from helpers import wait_until
from live import HARDWARE, Live, calls
from smoothrl.records.signals import PairAhead
from smoothrl.storage.files import write_record
from smoothrl.storage.schemas import DETECTOR

TABLETS = ((820, 1180), (1180, 820))
SECOND_PRESS_SEC = 0.7
ARM = {
    "environment": {"name": "fakes:Filmed", "kwargs": {"frames": 10**4}},
    "model": {"encoder": "none"},
    "train": {"warmup_episodes": 50},
    "logging": {"backends": []},
}


@pytest.fixture(scope="module")
def page():
    if not has_chromium():
        pytest.skip("chromium and chromedriver are not installed")
    with chromium() as driver:
        yield Page(driver)


class Layout:
    """It holds the buttons to where they first were, upright and on the tablet's side."""

    def __init__(self, page, buttons):
        self.page = page
        self.buttons = buttons
        self.first = {}

    def check(self):
        for size in TABLETS:
            self.page.as_tablet(*size)
            boxes = self.page.boxes(self.buttons)
            assert boxes == self.first.setdefault(size, boxes)

    def shows(self, selector, text):
        self.page.shows(selector, text)
        self.check()


def pass_the_start_up(live):
    """It takes the first word that the scene is reset, and on a busy machine asks for another."""
    live.wait_for("waiting")
    live.post("/ready")
    wait_until(lambda: "reset" in calls())
    live.post("/pause")
    live.wait_for("paused")
    live.post("/resume")


def given():
    return re.findall(
        r"(\w+)(?: for episode .*)?, by the control API", Path("run/logs/run.log").read_text()
    )


def test_an_operator_works_by_touch_and_by_pedal_and_no_button_ever_moves(page):
    with Live(HARDWARE, ARM) as live:

        def verdicts():
            return [(row.ending, row.success) for row in live.run.training.summaries()]

        pass_the_start_up(live)
        before = len(given())
        page.open(f"{live.url}/operator")
        layout = Layout(page, "#main button, #side button:not([hidden])")
        layout.shows("#headline", "Reset the scene")
        assert not page.run(FLAWS)
        for size in TABLETS:
            for left, top, width, height in layout.first[size].values():
                assert min(width, height) >= 80
                assert left + width <= size[0] and top + height <= size[1]

        page.tap("#ready", times=2)
        layout.shows("#headline", "Watch the robot")
        page.shows("#live", "image: live")
        page.tap("#success", times=2)
        layout.shows("#subject", "Episode 0 was a success")
        page.shows("#headline", "Reset the scene")
        page.tap("#failure")
        layout.shows("#subject", "Episode 0 was a failure, and at first a success")
        assert verdicts() == [("terminated", False)]
        assert not page.run(FLAWS)

        page.press("b")
        page.shows("#subject", "Episode 1 has run for")
        live.wait_for_steps()
        time.sleep(SECOND_PRESS_SEC)  # since the last success
        page.press(Keys.PAGE_DOWN)
        page.shows("#subject", "Episode 1 was a success")
        assert page.texts("#recent li") == ["✗0", "✓1"]

        page.shows("#headline", "Reset the scene")
        time.sleep(SECOND_PRESS_SEC)
        page.press(Keys.ENTER)  # which is not for the button that was tapped last
        page.shows("#subject", "Episode 2 has run for")
        live.wait_for_steps()
        page.tap("#halt")
        layout.shows("#headline", "Paused")
        page.tap("#estop")
        layout.shows("#headline", "Emergency stop")
        assert not page.run(FLAWS)
        page.tap("#reset", times=2)
        layout.shows("#headline", "Paused")
        page.tap("#resume")
        page.shows("#headline", "Reset the scene")
        at_rest = len(calls())

        # The same on the dashboard, where Enter may be for a button that has the focus.
        page.open(live.url)
        buttons = Layout(page, "#commands button, #estop")
        buttons.shows("#state", "waiting")
        page.press(Keys.PAGE_DOWN)  # which only scrolls here
        wait_until(lambda: page.run("return scrollY"))
        page.run("pause.focus()")
        page.press(Keys.ENTER)
        page.shows("#state", "paused")
        page.run("scrollTo(0, 0)")
        buttons.check()
        page.tap("#estop")
        buttons.shows("#state", "estopped")
        page.run("ready.disabled = false; ready.click()")  # as if it had not heard of the stop
        buttons.shows("#refusal", "reset that first")
        live.post("/estop/reset")
        wait_until(lambda: not page.is_shown("refusal"), 5)
        assert "step" not in calls()[at_rest:]

        write_record(live.run.detector_file, DETECTOR, {"is_trusted": False, "doubts": {0: 0.9}})
        page.tap("#detector a")
        page.shows("#opened", "Episode 0 of train")
        page.draws("#episodes td")
        page.enter("#number", 1, "input")
        page.tap("#jump button")
        page.shows("#opened", "Episode 1 of train")
        page.tap("#opened .marks [value=discard]")
        page.shows("#opened", "The first verdict was success")
        assert verdicts() == [("terminated", False), ("discarded", False), ("cut_short", False)]

        page.open(f"{live.url}/operator")
        page.shows("#headline", "Paused")
        page.tap("#stop", times=2)
        layout.shows("#ending", "End the run now?")
        assert live.status()["state"] == "paused"
        page.tap("#end")
        layout.shows("#headline", "Stopped")
        assert "smoothrl train --resume run" in page.text("#detail")
        assert live.end()[0] == 0
    by_touch = [
        "ready",
        "success",
        "failure",
        "ready",
        "success",
        "ready",
        "pause",
        "estop",
        "reset",
    ]
    assert given()[before:] == [
        *by_touch,
        "resume",
        "pause",
        "estop",
        "ready",
        "reset",
        "discard",
        "stop",
    ]


def test_one_robot_of_a_fleet_is_chosen_at_once_and_paused_while_it_is_cut_off(page):
    with contextlib.ExitStack() as stack:
        fleet = Fleet(stack)
        page.open(fleet.url)
        layout = Layout(page, "#commands button, #estop")
        layout.shows("#whom", "all robots")
        page.tap("#robots [value=a]", 2, until=lambda: page.draws("#robots [aria-pressed=true]"))
        page.run("scrollTo(0, 0)")
        layout.shows("#whom", "go to a.")

        fleet.a.link.cut()
        page.shows("#robots", "cut off")
        page.tap("#pause")
        layout.shows("#refusal", "it will pause when it is back")
        page.shows("#robots", "will pause when it is back")
        fleet.a.link.is_cut = False
        fleet.wait_for(a="paused", b="idle")
        wait_until(lambda: not page.is_shown("refusal"), 5)

        page.open(f"{fleet.url}/operator")
        page.shows("#headline", "Choose a robot")
        page.tap("#robots [value=b]")
        page.shows("#headline", "Nothing to do")
        fleet.b.emit(PairAhead(None, is_second=True))
        fleet.b.commands.enter("waiting")
        page.shows("#headline", "Same scene again")
        page.tap("#halt")
        page.shows("#headline", "Paused")
        page.open(fleet.url)
        page.shows("#state", "paused")
        page.open("about:blank")
