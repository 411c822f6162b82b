"""Hangs, crashes and a full disk, with real processes."""

import errno
import json
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import smoothrl
from fakes import Counter
from helpers import fake_settings, start, wait_until
from live import HARDWARE, Live, calls
from smoothrl.monitoring import client
from smoothrl.storage.run_folder import RunFolder


@pytest.fixture
def webhook():
    """Its address, and the bodies that it got. It fails the first request."""
    bodies, attempts = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            attempts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            bodies[:] = attempts[1:]
            self.send_response(200 if bodies else 503)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/secret-path", bodies
        server.shutdown()


def latest(live):
    return live.run.registry().latest


@pytest.mark.parametrize("deaf", [False, True])
def test_a_hung_driver_is_stopped_and_named(deaf):
    robot = {"name": "fakes:Hanging", "kwargs": {"deaf": deaf}}
    with Live({"environment": robot, "safety": {"watchdog_sec": 1}}) as live:
        status, err = live.end()
    assert (status, calls()[-2:]) == (3, ["hang", "safe_stop"])
    assert "step() hung for 1 s (safety.watchdog_sec)" in err


def test_a_monitor_brings_the_robot_to_rest_and_alerts_until_it_is_resumed(webhook):
    url, bodies = webhook
    with Live({"monitors": {"floor": 11, "floor_episodes": 3, "webhook": url}}) as live:
        assert "3 episodes in a row returned under 11" in live.wait_for("halted")["reason"]
        live.wait_at_rest()
        wait_until(lambda: bodies)
        assert "monitors.floor_episodes" in bodies[0]["text"]
        assert len(live.run.training) == 3
        live.post("/resume")
        wait_until(lambda: len(bodies) == 2)
        assert len(live.run.training) == 6
        live.post("/stop")
        assert live.end()[0] == 3
    assert "alert: 3 episodes in a row" in Path("run/logs/run.log").read_text()
    assert "secret-path" not in live.run.report_file.read_text()


def test_a_lost_learner_only_alerts_and_its_successor_takes_in_every_episode():
    with Live() as live:
        wait_until(lambda: latest(live))
        os.kill(live.roles["learner"], signal.SIGKILL)
        wait_until(lambda: live.status()["alerts"])
        before = latest(live)
        wait_until(lambda: latest(live) > before)
        assert "learner process died" in live.status()["alerts"][0]["text"]
        assert "safe_stop" not in calls()
        live.post("/pause")
        live.wait_for("paused")
        live.post("/resume")
        live.wait_for_steps(15)
        live.post("/pause")
        live.wait_for("paused")
        recorded = len(live.run.training)
        wait_until(lambda: live.run.registry().record(latest(live))["episodes"] == recorded)


def test_a_learner_that_is_given_up_lets_the_robot_finish_and_then_fails_the_run():
    with Live({"async": {"max_restarts": 0}, "train": {"episodes": 12}}) as live:
        live.wait_for_steps()
        os.kill(live.roles["learner"], signal.SIGKILL)
        status, err = live.end()
    assert (status, len(live.run.training)) == (1, 14)
    assert "error: the learner process died (killed by signal 9)" in err


@pytest.mark.parametrize("is_hardware", [False, True])
def test_lost_inference_is_restarted_and_only_a_simulation_goes_on_by_itself(is_hardware):
    layers = [HARDWARE, {"control": {"operator": False}}] * is_hardware
    with Live(*layers, {"environment": {"kwargs": {"frames": 10**4}}}) as live:
        live.wait_for_steps()
        os.kill(first := live.roles["inference"], signal.SIGKILL)
        wait_until(lambda: len(live.run.training) == 1)
        wait_until(lambda: live.roles.get("inference", first) != first)
        if is_hardware:
            assert "does not restart by itself" in live.wait_for("halted")["reason"]
            assert calls()[-1] == "safe_stop"
            live.post("/resume")
        live.wait_for_steps()
        assert live.run.training.summaries()[0].ending == "cut_short"


def test_a_killed_robot_is_not_restarted_and_its_open_episode_is_recovered():
    with Live({"environment": {"kwargs": {"frames": 10**4}}}) as live:
        live.wait_for_steps(30)
        os.kill(live.roles["robot"], signal.SIGKILL)
        status, err = live.end()
    assert (status, "check the robot" in err) == (1, True)
    steps = calls().count("step")
    short = {"environment": {"kwargs": {"frames": 10}}, "train": {"episodes": 1}}
    status, err = Live(short, command="train --resume run").end()
    assert (status, "recovered run/recordings/train/000000.mcap" in err) == (0, True), err
    first, *rest = live.run.training.summaries()
    assert (first.ending, len(rest)) == ("cut_short", 3)
    assert 0 < first.ticks <= steps


@pytest.mark.parametrize("frozen", ["robot", "launcher"])
def test_silence_on_either_side_halts_the_robot(frozen):
    with Live({"monitors": {"heartbeat_sec": 2}, "safety": {"watchdog_sec": 60}}) as live:
        live.wait_for_steps(30)
        pid = live.roles.get(frozen, live.process.pid)
        os.kill(pid, signal.SIGSTOP)
        try:
            live.wait_for("halted") if frozen == "robot" else live.wait_at_rest()
        finally:
            os.kill(pid, signal.SIGCONT)
        assert "heartbeat_sec" in live.wait_for("halted")["reason"]
        live.wait_at_rest()


def test_a_full_disk_pauses_the_robot_and_costs_no_frame(monkeypatch):
    write, is_full, seen = os.write, threading.Event(), []

    def limited(descriptor, data):
        if is_full.is_set() and os.readlink(f"/proc/self/fd/{descriptor}").endswith(".open"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, data)

    def operator():
        is_full.wait(60)
        wait_until(lambda: client.call("run", "/status")["state"] == "halted")
        wait_until(lambda: env.calls[-1] == "safe_stop")
        seen.append(client.call("run", "/status")["reason"])
        is_full.clear()
        while len(RunFolder(Path("run")).training) < 2:
            client.call("run", "/resume", {})

    monkeypatch.setattr(os, "write", limited)
    env = Counter(
        50, info=lambda frame, _: ((env.episode, frame) == (2, 5) and is_full.set()) or {}
    )
    threading.Thread(target=operator, daemon=True).start()
    config = fake_settings(timing={"clock": "wall", "control_hz": 50}, eval={"episodes": 0})
    assert smoothrl.improve(env, None, config, out="run", progress=False)["episodes"] == 4
    assert seen[0].startswith("the disk is full")
    training = RunFolder(Path("run")).training
    episodes = [training.read(index) for index in range(5)]
    assert (episodes[1].ending, episodes[1].damage) == ("cut_short", None)
    assert sum(len(episode.frames) for episode in episodes) == len(env.sent)


def test_a_disk_that_is_nearly_full_stops_the_robot_before_it_moves():
    env = Counter()
    with pytest.raises(smoothrl.SafetyStop, match="the disk is full"):
        smoothrl.improve(env, None, fake_settings(monitors={"min_free_mb": 1e12}), out="run")
    assert env.calls == ["safe_stop"]


def test_a_driver_that_swallows_the_interruption_is_stopped_all_the_same():
    with Live({"environment": {"name": "fakes:Stubborn"}}) as live:
        wait_until(lambda: "hang" in calls())
        live.post("/estop")
        live.wait_at_rest()
        live.post("/stop")
        status, err = live.end()
    assert (status, calls()[-3:]) == (3, ["hang", "step", "safe_stop"])
    assert "error: emergency stop" in err


def test_the_command_estop_reaches_every_worker_past_a_frozen_launcher():
    def last_calls():
        lines = Path("journal").read_text().splitlines()
        return list({pid: call for call, pid in map(str.split, lines)}.values())

    workers = {"async": {"rollout_workers": 2}, "environment": {"kwargs": {"frames": 10**4}}}
    with Live(workers) as live:
        live.wait_for_steps()
        wait_until(lambda: last_calls() == ["step", "step"])
        live.process.send_signal(signal.SIGSTOP)
        command = start("estop", "run", "--reason", "sparks")
        wait_until(lambda: last_calls() == ["safe_stop", "safe_stop"], 10)
        live.process.send_signal(signal.SIGCONT)
        assert live.wait_for("estopped")["reason"] == "emergency stop: sparks"
        command.communicate(timeout=30)
        live.post("/estop/reset")
        live.post("/resume")
        wait_until(lambda: last_calls() == ["step", "step"])


def test_the_command_estop_reaches_the_robot_past_a_frozen_launcher():
    with Live({"environment": {"kwargs": {"frames": 10**4}}}) as live:
        live.wait_for_steps()
        live.process.send_signal(signal.SIGSTOP)
        command = start("estop", "run", "--reason", "sparks")
        live.wait_at_rest()
        live.process.send_signal(signal.SIGCONT)
        assert live.wait_for("estopped")["reason"] == "emergency stop: sparks"
        command.communicate(timeout=30)
