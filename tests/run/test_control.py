"""Steering a live run: the control API, its commands and the keys."""

import json
import os
import pty
import re
import select
import socket
import termios
from pathlib import Path

import pytest

from helpers import cli, wait_until
from live import HARDWARE, Live, calls, in_terminal

LONG = {"environment": {"kwargs": {"frames": 10**4}}}


def endings(live):
    return [summary.ending for summary in live.run.training.summaries()]


def test_an_emergency_stop_latches_through_everything_but_a_reset_even_a_restart():
    with Live(LONG) as live:
        live.wait_for_steps()
        assert live.http("/estop?reason=smoke", b"{not json")[1]["state"] == "estopped"
        confirmed = calls().count("step")
        at_rest = live.wait_at_rest()
        assert calls().count("step") <= confirmed + 1  # one may have been on its way
        assert live.http("/resume")[0] == 409
        live.post("/pause")
        assert cli("status", "run").stdout.startswith("estopped: emergency stop: smoke")
        assert cli("estop", "--reset", "run").stdout.startswith("paused")
        assert len(calls()) == at_rest

        assert cli("resume", live.url).returncode == 0
        live.wait_for_steps()
        assert calls()[at_rest] == "reset"
        assert cli("estop", "run").returncode == 0
        at_rest = live.wait_at_rest()
    refused = cli("train", "--resume", "run")
    assert (refused.returncode, len(calls())) == (3, at_rest)
    assert "smoothrl estop --reset run" in refused.stderr
    assert cli("estop", "--reset", "run").returncode == 0
    with Live(command="train --resume run") as live:
        live.wait_for_steps()


def test_a_hardware_input_stops_a_reset_and_cannot_be_cleared_while_pressed():
    homing = {"environment": {"name": "fakes:Homing"}, "safety": {"estop_input": "fakes:button"}}
    with Live(homing) as live:
        wait_until(lambda: calls() == ["reset", "reset"])
        Path("pressed").touch()
        assert "estop_input was pressed" in live.wait_for("estopped")["reason"]
        assert live.wait_at_rest() == 3
        assert "still pressed" in live.http("/estop/reset")[1]["error"]
        Path("pressed").unlink()
        assert live.status()["state"] == "estopped"
        live.post("/stop")
        status, err = live.end()
    assert (status, len(calls())) == (3, 3)
    assert "error: emergency stop" in err


def test_a_pause_waits_for_the_episodes_end_unless_it_is_for_now_and_a_stop_ends_the_run():
    with Live({"environment": {"kwargs": {"frames": 100}}}) as live:
        live.wait_for_steps()
        live.post("/pause")
        live.wait_for("paused")
        assert set(endings(live)) == {"terminated"}
        assert calls()[-1] == "safe_stop"
        live.post("/resume")
        live.wait_for_steps()
        live.post("/pause", {"now": True})
        live.wait_for("paused")
        wait_until(lambda: endings(live)[-1] == "cut_short")
        assert cli("stop", "run").returncode == 0
        assert live.end()[0] == 0
    summary = json.loads(live.run.summary_file.read_text())
    assert (summary["status"], summary["episodes"]) == ("stopped", len(endings(live)) - 1)
    assert not live.run.control_file.exists()
    assert "operator stopped it" in cli("status", "run").stdout


def test_on_hardware_nothing_moves_until_the_scene_is_reset_and_the_operator_judges():
    robot = {"environment": {"name": "fakes:Unjudged", "kwargs": {"frames": 75}}}
    with Live(HARDWARE, robot) as live:
        live.wait_for("waiting")
        assert set(calls()) <= {"safe_stop"}
        assert live.http("/mark", {"verdict": "success"})[0] == 409
        for verdict, is_early in (("success", True), ("discard", True), ("failure", False)):
            live.wait_for("waiting")
            assert calls()[-1] == "safe_stop"
            live.start_until(lambda: calls()[-1] == "step")
            live.wait_for_steps(2)
            if is_early:
                live.post("/mark", {"verdict": verdict})
            else:
                live.wait_for("judging")
                assert calls()[-1] == "safe_stop"
                assert cli("mark", verdict, "run").returncode == 0
        live.wait_for("waiting")
        assert live.status()["episodes"] == 2
        summaries = live.run.training.summaries()
    assert [(d.ending, d.success, d.ticks < 75) for d in summaries] == [
        *(("terminated", True, True), ("discarded", False, True), ("terminated", False, False))
    ]


def test_settings_change_while_running_only_if_valid_and_are_recorded():
    with Live() as live:
        live.wait_for_steps()
        live.wait_for("running")
        for body, message in [
            ({"train.lr": 5}, "train.lr must be"),
            ({"train.lrr": 1e-4}, "did you mean train.lr"),
            ({"train.lr": 1e-4, "safety": {"max_step": 9}}, "safety.max_step cannot change"),
            ({"train": {"noise": None}}, "train.noise"),
            ({}, "name a setting"),
            (b"[" * 5000, "not JSON"),
            (b" " * 70_000, "larger"),
        ]:
            status, answer = live.http("/settings", body)
            assert status in (400, 413, 422) and message in answer["error"], answer
        result = cli("set", "run", "train.lr=1e-5", "train.noise.start=0", "release.note=slow")
        assert "train.lr from 0.002 to 1e-05" in result.stdout
        registry = live.run.registry()

        def newest():
            registry.refresh()
            return registry.record(registry.latest)

        wait_until(lambda: newest().get("note") == "slow")
        assert newest()["settings"]["train"]["lr"] == 1e-5
    (change,) = map(json.loads, live.run.changes_file.read_text().splitlines())
    assert change["changed"]["train.noise.start"] == {"from": 0.15, "to": 0}
    assert live.run.read_settings()["train"]["lr"] == 1e-5


def test_a_page_from_another_origin_is_refused_and_so_is_a_second_run():
    with Live() as live:
        live.wait_for_steps()
        port = live.url.rpartition(":")[2]
        for headers in (
            {"Origin": "https://example.test"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
            {"Host": f"example.test:{port}", "Origin": f"http://example.test:{port}"},
        ):
            assert live.http("/stop", **headers)[0] == 403
        assert live.http("/stop", method="GET")[0] == 405
        assert live.http("/status", method="GET", Origin=live.url)[1]["state"] == "running"
        for command in ("train --resume run", "run run"):
            assert "another run is using run" in cli(*command.split()).stderr


@pytest.mark.parametrize(
    ("setting", "message"),
    [("control.host=0.0.0.0", "needs a token"), ("control.port={port}", "change control.host or")],
)
def test_a_control_api_that_cannot_be_offered_safely_is_bad_input(setting, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        setting = setting.format(port=taken.getsockname()[1])
        status, err = Live(command=f"train --out run {setting}").end()
    assert (status, calls()) == (2, [])
    assert message in err


def test_keys_stop_reset_resume_and_quit_and_the_terminal_is_left_as_it_was():
    keyboard, terminal = pty.openpty()
    before = termios.tcgetattr(terminal)
    with Live(**in_terminal(terminal)) as live:
        live.wait_for_steps()
        for key, state in ((" ", "estopped"), ("X", "paused"), ("r", "running")):
            os.write(keyboard, key.encode())
            live.wait_for(state)
        os.write(keyboard, b"\x1bOP")  # F1, which ends in a key of ours
        wait_until(lambda: not select.select([terminal], [], [], 0)[0])  # the run has read it
        os.write(keyboard, b"q")
        assert live.end()[0] == 0
    commands = re.findall(r"(\w+), by key", Path("run/logs/run.log").read_text())
    assert commands == ["estop", "reset", "resume", "stop"]
    assert termios.tcgetattr(keyboard) == before


def test_keys_typed_in_the_terminal_steer_the_robot():
    keyboard, terminal = pty.openpty()
    with Live(LONG, {"intervention": {"source": "keyboard"}}, **in_terminal(terminal)) as live:
        live.wait_for_steps()
        for keys in (b"ll", b"i"):
            os.write(keyboard, keys)
            live.wait_for_steps(25)
        os.write(keyboard, b"q")
        assert live.end()[0] == 0
    frames = live.run.training.read(0).frames
    human = [frame for frame in frames if frame.controller == "human"]
    moved = human[-1].executed - frames[human[0].seq - 1].executed
    assert moved == pytest.approx([5 * 0.05 / 3, 0, 0], abs=1e-5)
    assert frames[-1].controller == "policy"
