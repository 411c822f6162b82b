"""What the operator is told, and what their keys and pedals mean, without a browser."""

import fcntl
import io
import os
import pty
import select
import struct
import termios
import time
from dataclasses import asdict
from http.client import HTTPConnection
from pathlib import Path

import pytest
from rich.console import Console

from helpers import fake_settings, wait_until
from live import HARDWARE, Live, calls, in_terminal
from smoothrl.config.schema import InterventionConfig
from smoothrl.config.settings import validate
from smoothrl.monitoring import control_api
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.dashboard.routes import Dashboard
from smoothrl.monitoring.detecting import proposal_of
from smoothrl.monitoring.keys import Presses
from smoothrl.monitoring.operator import screen as screens
from smoothrl.monitoring.operator.actions import actions_of
from smoothrl.monitoring.operator.attendance import Attendance
from smoothrl.monitoring.operator.large_type import large
from smoothrl.monitoring.operator.panel import panel
from smoothrl.monitoring.operator.screen import screen_of
from smoothrl.records.detection import Detection
from smoothrl.records.signals import EpisodeStarted, PairAhead, TakeoverChanged, TaskAhead
from smoothrl.run.commands import CommandState
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.endpoint import Endpoint

ACTIONS = actions_of(True, InterventionConfig())
LAST = {"episode": 4, "verdict": "success", "by": "operator", "first": None, "can_change": True}


def screen(state, *heard, reason=None, **last):
    attendance = Attendance()
    for event in heard:
        attendance.log(event)
    status = {"state": state, "reason": reason, "last_verdict": LAST | last if last else None}
    return screen_of(status, attendance)


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("ready", ["\n", "\r", "\r\n", "\x1bOM", "\r\r", "b", "B"]),
        ("success", ["s", "S", "sss", "c", "\x1b[C", "\x1bOC", "\x1b[6~", "\x1b[6~\x1b[6~"]),
        ("failure", ["f", "F", "a", "\x1b[D", "\x1bOD", "\x1b[5~"]),
        ("halt", ["P", "\x1b"]),
        ("pause", ["p"]),
        ("estop", [" ", "a paste\n"]),
        (None, ["x", "\x1bOP", "\x1b[A", "\x1b[B", "sf", "ls\n", "s\r"]),
    ],
)
def test_a_key_is_understood_however_a_terminal_or_a_pedal_sends_it(name, spellings):
    for typed in spellings:
        action = Presses(ACTIONS).meaning(typed)
        assert (action and action.name) == name, typed


@pytest.mark.parametrize(
    ("has_operator", "intervention"),
    [
        (False, {}),
        (True, {"source": "keyboard"}),
        (True, {"source": "lerobot", "kwargs": {"teleop": {"type": "keyboard_ee"}}}),
    ],
)
def test_there_are_no_pedals_without_an_operator_or_where_their_keys_steer(
    has_operator, intervention
):
    presses = Presses(actions_of(has_operator, InterventionConfig(**intervention)))
    assert [presses.meaning(typed) for typed in ("b", "c", "\x1b[C")] == [None] * 3


def test_a_pedal_that_bounces_or_is_stood_on_counts_once_and_a_stop_always():
    presses = Presses(ACTIONS)

    def taken(typed, times):
        return [at for at in times if presses.is_new(presses.meaning(typed), at)]

    assert taken("\r", [10, 10.5, *(10.5 + i / 30 for i in range(300)), 22]) == [10, 22]
    assert taken("s", [22.1, 22.3]) == [22.1]
    assert taken("f", [22.4]) == [22.4]
    assert taken(" ", [23, 23.1]) == [23, 23.1]


def test_the_scene_is_named_for_a_task_and_for_each_trial_of_a_pair():
    assert "the task stack" in screen("waiting", TaskAhead("stack")).instruction.detail
    assert screen("waiting", PairAhead(3, False)).instruction.headline == "Set a new scene"
    assert screen("waiting", PairAhead(3, True)).instruction.headline == "Same scene again"


@pytest.mark.parametrize("state", ["running", "judging", "homing", "waiting"])
def test_the_screen_is_the_same_whichever_side_of_a_pair_runs(state):
    name = "final-pairs-v7"
    sides = [
        screen(state, PairAhead(2, False), EpisodeStarted(name, 2, v), set=name) for v in (0, 7)
    ]
    assert asdict(sides[0]) == asdict(sides[1])


def test_the_detectors_proposal_its_own_verdict_and_its_doubt_are_shown():
    proposal = proposal_of(Detection(0.2, "unsure"))
    asked = screen_of({"state": "judging", "reason": None, "proposal": proposal}, Attendance())
    assert asked.instruction.detail == "The detector proposes failure; it is unsure."
    assert asked.instruction.due == ("failure",)
    assert "success" in asked.offered

    alone = screen("waiting", set="train", by="detector")
    assert alone.subject == "Episode 4 was a success, says the detector."
    assert "failure" in alone.offered

    status = {"state": "homing", "reason": None, "last_verdict": LAST | {"set": "train"}}
    for doubted in (3, 4):
        note = screen_of(status | {"detector": {"disagreements": [doubted]}}, Attendance()).note
        assert note.startswith("The detector disagrees.") == (doubted == 4)


def test_a_takeover_is_offered_outside_trials_and_says_who_has_the_robot():
    started = EpisodeStarted("train", 0, 0)
    assert "takeover" in screen("running", started).offered
    assert "takeover" not in screen("running", PairAhead(1, False), started).offered
    lining_up = screen("running", started, TakeoverChanged("lining up"))
    assert (lining_up.instruction.headline, lining_up.is_taken_over) == ("Hold it loosely", True)
    assert screen("waiting", TakeoverChanged("steering")).instruction.headline == "You have control"
    handed_back = screen("running", started, TakeoverChanged("steering"), TakeoverChanged(None))
    assert handed_back == screen("running", started)


@pytest.mark.parametrize(("source", "status", "keys"), [("lerobot", 200, ["i"]), (None, 409, [])])
def test_the_screens_button_toggles_a_leader_if_there_is_one(source, status, keys):
    config = validate(fake_settings(timing={"clock": "wall"}, intervention={"source": source}))
    controller = RunController(config, RunFolder.own(Path("run"), config, None), learns=False)
    robot = CommandState(config, controller.log, can_wait=True)
    controller.connect(lambda command: controller.log(robot.acknowledge(command)))
    endpoint = Endpoint("127.0.0.1", 0, None, None, False)
    app = control_api.make_app(controller, Dashboard(controller, print), endpoint, {})
    with endpoint.listen() as listener, control_api.serving(app, endpoint, listener):
        connection = HTTPConnection(*listener.getsockname())
        connection.request("POST", "/takeover")
        assert connection.getresponse().status == status
        connection.close()
    assert list(robot.keys) == keys


def test_only_what_the_robot_would_take_is_offered():
    always = ("estop", "stop", "pause", "halt")

    def offered(*arguments, **options):
        return set(screen(*arguments, **options).offered) - {*always, "takeover"}

    verdicts = {"success", "failure", "discard"}
    assert offered("waiting") == {"ready"}
    assert offered("waiting", set="train") == {"ready", *verdicts}
    assert offered("homing", set="final-pairs-v7") == {"success", "failure"}
    assert offered("waiting", set="final-pairs-v7", can_change=False) == {"ready"}
    assert offered("judging", reason="the operator paused it") == {"resume", *verdicts}
    assert offered("estopped", reason="emergency stop: why") == {"reset"}
    assert offered("pausing") == {"resume"}  # on its way home
    assert screen("running").instruction.headline == "Please wait"  # as for the learner


def test_every_headline_fits_a_terminal_in_large_type_and_any_text_stays_text():
    headlines = [instruction.headline for instruction in screens._INSTRUCTIONS.values()]
    for headline in (*headlines, "Same scene again", "You have control"):
        assert len(large(headline)[0]) <= 78
    console = Console(file=io.StringIO(), width=40)
    console.print(panel(screen("halted", reason="[red]\x1b[2J"), ACTIONS, console))
    shown = console.file.getvalue()
    assert "[red]" in shown and "\x1b" not in shown


def test_in_a_terminal_an_operator_works_by_pedal_and_enter_may_be_a_carriage_return():
    keyboard, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    mode = termios.tcgetattr(terminal)
    mode[0] &= ~termios.ICRNL  # as the cbreak mode of Python 3.12.1 leaves it
    termios.tcsetattr(terminal, termios.TCSANOW, mode)
    shown = bytearray()

    def shows(text):
        while select.select([keyboard], [], [], 0)[0]:
            shown.extend(os.read(keyboard, 65536))
        return text.encode() in shown

    def has_started():
        """A start-up that was slow asks for the scene again."""
        shows("")
        os.write(keyboard, b"\r")
        time.sleep(0.25)
        return "step" in calls()

    robot = {"environment": {"name": "fakes:Unjudged"}, "logging": {"backends": []}}
    variables = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    with Live(HARDWARE, robot, stderr=terminal, env=variables, **in_terminal(terminal)) as live:
        wait_until(lambda: shows(large("Reset the scene")[1]), 45)
        wait_until(has_started)
        for text, key in (
            (large("Did it succeed?")[1], b"c"),
            ("Episode 0 was a success", b"\x1b[5~"),
            ("Episode 0 was a failure, and at first a success", b"q"),
        ):
            wait_until(lambda: shows(text), 45)  # noqa: B023
            os.write(keyboard, key)
        wait_until(lambda: shows("") and live.process.poll() == 0)
    assert shown.index(b"/operator") < shown.index(large("Did it succeed?")[1].encode())
    assert [row.success for row in live.run.training.summaries()] == [False]
