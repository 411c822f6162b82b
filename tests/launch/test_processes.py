"""Real processes on the wall clock. Nothing here asserts how fast anything is."""

import json
import os
import signal
import socket
from pathlib import Path

import pytest

import smoothrl
from fakes import Counter, Labeller
from helpers import SUPPORT, children_of, cli, fake_settings, is_alive, start, wait_until
from smoothrl.storage.run_folder import RunFolder

WALL = {"clock": "wall", "control_hz": 50}


def write_config(**sections):
    Path("config.yaml").write_text(json.dumps(fake_settings(**{"timing": WALL, **sections})))


def journal():
    path = Path("journal")
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture
def running():
    """A run that is in mid-episode, and its three role processes."""
    write_config(environment={"kwargs": {"journal": "journal", "frames": 10**4}})
    process = start("train", "--config", "config.yaml", "--out", "run")
    try:
        wait_until(lambda: sum(call == "step" for call, _ in journal()) > 5)
        roles = children_of(process.pid)
        assert set(roles) == {"robot", "inference", "learner"}
        yield process, roles
        wait_until(lambda: not any(map(is_alive, roles.values())), 10)
    finally:
        process.kill()


def assert_stopped_safely():
    calls = [call for call, _ in journal()]
    assert (calls[-1], calls.count("safe_stop")) == ("safe_stop", 1)
    episode = RunFolder(Path("run")).evaluation(0).read(0)
    assert (episode.ending, len(episode.frames)) == ("cut_short", calls.count("step"))


def test_a_whole_run_uses_separate_processes_and_leaves_none():
    write_config(
        environment={"kwargs": {"journal": "journal"}},
        model={"kwargs": {"pid_file": "base.pid"}},
        timing={**WALL, "latency_ms": {"low": 20, "high": 30}},
    )
    process = start("train", "--config", "config.yaml", "--out", "run", "--json")
    out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    robot, base = int(journal()[0][1]), int(Path("base.pid").read_text())
    assert len({robot, base, process.pid}) == 3
    assert not is_alive(robot)
    assert not is_alive(base)

    summary, run = json.loads(out), RunFolder(Path("run"))
    assert (summary["episodes"], summary["final"]["version"], summary["ticks"]) == (4, 2, 160)
    episode = run.evaluation(2).read(0)
    assert episode.frames[-1].time_ns >= 19 * 20_000_000
    assert min(decision.latency_ns for decision in episode.decisions) >= 20_000_000


def test_a_robot_that_has_closed_and_is_slow_to_exit_raises_no_alert():
    lingers = "if os.environ.get('SMOOTHRL_ROLE') == 'robot':\n    atexit.register(time.sleep, 60)"
    Path("slow.py").write_text(f"import atexit, os, time\nfrom fakes import Counter\n{lingers}\n")
    write_config(environment={"name": "slow:Counter"})
    process = start("run", "--config", "config.yaml", "--episodes", "1")
    _, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    assert "alert" not in err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_in_a_safe_stop_and_keeps_what_ran(running, number):
    process, _ = running
    process.send_signal(number)
    _, err = process.communicate(timeout=30)
    assert process.returncode == 130
    assert "Traceback" not in err
    assert_stopped_safely()
    assert json.loads(Path("run/summary.json").read_text())["status"] == "interrupted"


def test_an_interrupt_in_a_slow_reset_still_ends_in_a_safe_stop():
    write_config(environment={"name": "fakes:Homing", "kwargs": {"journal": "journal"}})
    process = start("train", "--config", "config.yaml")
    wait_until(lambda: len(journal()) == 2)
    process.terminate()
    assert process.wait(30) == 130
    assert [call for call, _ in journal()] == ["reset", "reset", "safe_stop"]


def test_a_killed_launcher_leaves_a_stopped_robot_and_no_process(running):
    process, roles = running
    process.kill()
    wait_until(lambda: not any(map(is_alive, roles.values())), 10)
    assert_stopped_safely()


def test_a_frozen_base_ends_in_a_hold_and_status_3(running):
    process, roles = running
    os.kill(roles["inference"], signal.SIGSTOP)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 3
    assert "without a chunk" in err
    assert_stopped_safely()
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["starved_ticks"] >= 100
    assert summary["base"]["trials"] == 0


def test_the_robot_goes_on_while_the_learner_is_frozen_and_no_episode_is_lost():
    write_config(eval={"episodes": 0}, train={"episodes": 6})
    process = start("train", "--config", "config.yaml", "--out", "run")
    run = RunFolder(Path("run"))
    wait_until(lambda: len(run.training) > 0)
    learner = children_of(process.pid)["learner"]
    os.kill(learner, signal.SIGSTOP)
    try:
        wait_until(lambda: len(run.training) == 8)
    finally:
        os.kill(learner, signal.SIGCONT)
    assert process.wait(60) == 0
    assert run.registry().load(run.registry().current).episodes == 8


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.path=nowhere:Base", "no module 'nowhere'"),
        ("environment.name=nowhere:Robot", "no module 'nowhere'"),
        ("model.kwargs.width=2", "size 2"),
        ("train.device=cuda:99", "train.device"),
    ],
)
def test_bad_input_in_any_role_exits_2_before_the_first_action(setting, message):
    write_config(environment={"kwargs": {"journal": "journal"}})
    result = cli("train", "--config", "config.yaml", "--out", "run", setting)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
    assert message in result.stderr
    assert "step" not in [call for call, _ in journal()]
    assert not Path("run").exists()


def test_objects_from_python_run_on_the_wall_clock_too(capsys, request):
    request.addfinalizer(lambda: socket.setdefaulttimeout(None))
    socket.setdefaulttimeout(0.5)  # as rospy does, for the whole process
    env, base = Counter(), Labeller()
    summary = smoothrl.improve(env, base, fake_settings(timing=WALL), progress=False)
    assert len(env.sent) == summary["ticks"] == 160
    assert env.calls[-1] == "safe_stop"
    assert "shares this process" in (said := capsys.readouterr().err) and "died" not in said


SCRIPT = """
import fakes, smoothrl
class Robot(fakes.Counter): pass
def make_base(): return fakes.Labeller(pid_file="base.pid")
if {guard}:
    smoothrl.improve(Robot, make_base, "config.yaml", out="run")
"""


@pytest.mark.parametrize("guarded", [True, False])
def test_factories_in_a_script_get_their_own_processes_if_it_has_a_main_guard(guarded):
    write_config(environment={"kwargs": {"journal": "journal"}})
    guard = "__name__ == '__main__'" if guarded else "True"
    Path("script.py").write_text(SCRIPT.format(guard=guard))
    path = str(SUPPORT)
    process = start(module="script", env={**os.environ, "PYTHONPATH": path})
    _, err = process.communicate(timeout=120)
    if guarded:
        assert process.returncode == 0, err
        assert len({process.pid, int(journal()[0][1]), int(Path("base.pid").read_text())}) == 3
    else:
        assert "put that call under 'if __name__" in err
