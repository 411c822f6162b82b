"""Learners and agents as users start them."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import smoothrl
from camera_fakes import spotting, write_demos
from helpers import ROOT, children_of, cli, start, wait_until
from live import HARDWARE, Live, calls
from network import Relay
from smoothrl.perception.encoder import cameras_of
from smoothrl.storage import latch
from smoothrl.storage.files import sha256_of
from smoothrl.storage.run_folder import RunFolder

WAITS = {"async": {"rollout_workers": 0}}


AGENTS = []


@pytest.fixture(autouse=True)
def _no_agent_is_left():
    yield
    while AGENTS:
        AGENTS.pop().kill()


def agent(url, name, *more, **options):
    journal = f"environment.kwargs.journal={'journal' if name == 'a' else name}"
    same = ("--config", "config.yaml", "--json", journal)
    learner = url.replace("http", "ws")
    AGENTS.append(start("agent", "--learner", learner, "--name", name, *same, *more, **options))
    return AGENTS[-1]


def robots(live):
    return {robot["name"]: robot for robot in live.status()["robots"]}


def spooled():
    return len(list(Path("runs/agents/a").glob("*/recordings/*/*.mcap")))


def listens(pid):
    """Whether the process has a listening socket."""
    tables = (Path(f"/proc/net/{kind}") for kind in ("tcp", "tcp6"))
    rows = [
        row.split() for table in tables if table.exists() for row in table.read_text().splitlines()
    ]
    own = {os.path.realpath(path).rpartition("/")[2] for path in Path(f"/proc/{pid}/fd").iterdir()}
    return any(row[3] == "0A" and f"socket:[{row[9]}]" in own for row in rows)


def test_robots_come_and_go_and_every_episode_arrives_once():
    with Live(WAITS) as live:
        relay = Relay(int(live.url.rpartition(":")[2]))
        a = agent(relay.url, "a")
        wait_until(lambda: robots(live).get("a", {}).get("version"))
        assert robots(live)["a"]["device"]["cpus"] == os.cpu_count()
        assert listens(live.process.pid)
        assert not any(map(listens, [a.pid, *children_of(a.pid).values()]))

        relay.cut()
        wait_until(lambda: spooled() >= 5)
        assert robots(live)["a"]["state"] == "cut off"
        status, answer = live.http("/pause", {"robot": "a"})
        assert (status, "a is cut off" in answer["error"]) == (409, True)
        live.post("/resume")
        a.kill()
        a.wait()
        before, a = spooled(), agent(relay.url, "a")  # which has to do without its learner
        wait_until(lambda: spooled() >= before + 3)
        waiting = RunFolder(next(Path("runs/agents/a").glob("run-*"))).training
        assert all(waiting.summary(int(p.stem)).version for p in waiting.folder.glob("*.mcap"))

        relay.is_cut, b = False, agent(live.url, "b")
        wait_until(lambda: robots(live)["a"]["state"] == "running" and spooled() <= 1)
        wait_until(lambda: robots(live).get("b", {}).get("episodes"))
        live.post("/pause", {"robot": "b"})
        wait_until(lambda: robots(live)["b"]["state"] == "paused")
        assert "b: paused" in cli("status", "run").stdout
        latch.engage(live.run.path, "the control API is not needed")
        stopped_at = live.wait_at_rest()
        wait_until(lambda: {robot["state"] for robot in robots(live).values()} == {"estopped"})
        newcomer = agent(live.url, "c", "timing.clock=virtual")
        wait_until(lambda: robots(live).get("c", {}).get("state") == "estopped")
        assert "reset" not in (Path("c").read_text() if Path("c").exists() else "")
        live.post("/estop/reset")
        assert len(calls()) == stopped_at
        live.post("/resume")
        live.wait_for_steps(20)
        live.post("/stop")
        assert live.end()[0] == 0
        for process in (a, b, newcomer):
            assert json.loads(process.communicate(timeout=30)[0])["undelivered"] == 0
            assert process.returncode == 0

    episodes = [live.run.training.read(i) for i in range(len(live.run.training))]
    assert len({episode.started_unix_ns for episode in episodes}) == len(episodes)
    finished = re.findall(r"reset( step){10}", " ".join(calls()))
    arrived = [e for e in episodes if e.robot == "a" and e.ending == "terminated"]
    assert len(finished) - 1 <= len(arrived) <= len(finished)  # the kill may beat the last write

    # And the run goes on in one process.
    total = sum(episode.ending == "terminated" for episode in episodes) + 2
    alone = {"async": {"rollout_workers": 1}, "timing": {"clock": "virtual"}}
    summary = smoothrl.improve(config={**alone, "train": {"episodes": total - 2}}, resume="run")
    assert (summary["episodes"], summary["status"]) == (total, "done")


def test_real_robots_end_with_blind_pairs_that_each_stay_on_one_robot():
    alone = {"control": {"operator": False}, "monitors": {"idle_share": None}}
    short = {"train": {"warmup_episodes": 2, "episodes": 2}, "eval": {"episodes": 6}}
    with Live(WAITS, HARDWARE, alone, short) as live:
        agent(live.url, "a")
        agent(live.url, "b")
        assert live.process.wait(180) == 0
    (pairs,) = [each for each in live.run.all_recordings() if "final" in each.folder.name]
    trials = pairs.summaries()
    version = live.run.registry().final
    assert (pairs.folder.name, len(trials)) == (f"final-pairs-v{version}", 12)
    for number in {trial.number for trial in trials}:
        pair = [trial for trial in trials if trial.number == number]
        assert sorted(trial.version for trial in pair) == [0, version]
        assert pair[0].robot == pair[1].robot
    assert not len(live.run.evaluation(0))
    assert live.run.result()["verdict"]["pairs"] == 6


def test_each_real_robot_is_held_to_its_own_cameras_and_zeros():
    alone = {"control": {"operator": False}, "monitors": {"idle_share": None, "stuck_sec": None}}
    robot = {"environment": {"name": "verdict_fakes:Calibrated"}, "model": {"encoder": "none"}}
    with Live(WAITS, HARDWARE, alone, robot) as live:
        a = agent(live.url, "a")
        wait_until(lambda: len(live.run.training) >= 4)
        agent(live.url, "b", "environment.kwargs.zero_deg=17", "environment.kwargs.shift=6")
        wait_until(lambda: robots(live).get("b", {}).get("episodes"))
        for process in (a, AGENTS[-1]):
            process.terminate()
            process.wait(30)
        for change, message in (("zero_deg=17", "17.0 degrees"), ("shift=6", "has moved by 12%")):
            again = agent(live.url, "a", f"environment.kwargs.{change}")
            assert message in again.communicate(timeout=60)[1]
            assert again.returncode == 2


def test_an_operator_runs_a_real_robots_round_from_the_learner():
    silent = {"environment": {"name": "fakes:Unjudged"}}
    with Live(WAITS, HARDWARE, silent) as live:
        a = agent(live.url, "a")
        wait_until(lambda: robots(live).get("a", {}).get("state") == "waiting")
        assert set(calls()) <= {"safe_stop"}
        assert "the robots are a" in cli("ready", "run", "--robot", "c").stderr

        def is_judging():
            if robots(live)["a"]["state"] == "waiting":
                live.http("/ready")
            return robots(live)["a"]["state"] == "judging"

        wait_until(is_judging)
        live.post("/mark", {"verdict": "success", "robot": "a"})
        wait_until(lambda: len(live.run.training))
        assert live.run.training.summaries()[0].success
        live.post("/mark", {"verdict": "failure", "robot": "a"})
        wait_until(lambda: robots(live)["a"]["last_verdict"]["verdict"] == "failure")
        assert robots(live)["a"]["last_verdict"]["first"] == "success"
        assert cli("mark", "discard", "run", "--episode", 0).returncode == 0
        assert live.status()["episodes"] == 0
        a.terminate()
        assert a.wait(30) == 130
        assert robots(live)["a"]["state"] == "left"


def test_the_status_of_an_agents_folder_does_not_count_up_to_a_spooled_episodes_time():
    with Live(WAITS) as live:
        agent(live.url, "a")
        wait_until(lambda: len(live.run.training))
    wait_until(spooled)
    folder = Path("runs/agents/a", live.run.id)
    assert len(RunFolder(folder).training) == 0
    assert cli("status", str(folder)).returncode == 0


def test_an_agent_sends_what_its_head_saw_and_gets_a_head_that_sees():
    train = {"demos": write_demos("demos", count=10), "episodes": 2}
    camera = spotting(train=train, eval={"episodes": 1}, timing={"clock": "wall"}, **WAITS)
    Path("config.yaml").write_text(json.dumps(camera))
    learner = start("train", "--config", "config.yaml", "--out", "run")
    AGENTS.append(learner)
    run = RunFolder(Path("run"))
    wait_until(run.control_file.exists)
    url = json.loads(run.control_file.read_text())["url"].replace("http", "ws")
    AGENTS.append(start("agent", "--learner", url, "--config", "config.yaml", "--json"))
    assert [process.wait(90) for process in AGENTS] == [0, 0], learner.communicate()
    last = run.training.read(len(run.training) - 1)
    assert cameras_of(run.registry().load(last.version).tensors) == ["top"]
    assert all(frame.reduced["top"].any() for frame in last.frames)
    assert all(decision.visual.any() for decision in last.decisions)


def test_a_second_learner_reads_the_fleet_from_redis(redis_url):
    short = {"fleet": {"redis_url": redis_url}, "train": {"episodes": 4}, "eval": {"episodes": 2}}
    with Live(WAITS, short) as live:
        a = agent(live.url, "a")
        assert live.end()[0] == a.wait(30) == 0
    config = json.loads(Path("config.yaml").read_text())
    config["fleet"]["follow"], config["train"]["episodes"] = live.run.id, 100
    summary = smoothrl.improve(config=config, out="second", progress=False)
    assert summary["episodes"] == 6
    assert summary["final"]["version"] > 0
    lead, second = (
        [d.origin for d in RunFolder(Path(p)).training.summaries()] for p in ("run", "second")
    )
    assert lead == second
    assert json.loads(live.run.summary_file.read_text())["final"]["trials"] == 2


def source_of(commit):
    """The environment in which `smoothrl` is that of an earlier release."""
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this copy has no git history to take an earlier release from")
    subprocess.run(["tar", "-x"], input=archive.stdout, check=True)
    return {**os.environ, "PYTHONPATH": str(Path("src").resolve())}


def assert_refused(process, name, advice):
    _, said = process.communicate(timeout=60)
    assert (process.returncode, len(said.splitlines())) == (2, 1), said
    assert advice in said
    assert not Path(name).exists(), "its robot was called"


@pytest.mark.install
@pytest.mark.parametrize("release", ["a05dfcf", "41c12e9"])
def test_an_earlier_releases_agent_is_refused_and_once_upgraded_delivers_its_spool(release):
    earlier = source_of(release)
    with Live(WAITS, env=earlier) as live:
        assert_refused(agent(live.url, "new"), "new", "upgrade the older of the two")
        old = agent(live.url, "a", env=earlier)
        wait_until(lambda: robots(live).get("a", {}).get("version"))
    wait_until(lambda: spooled() >= 3)
    old.terminate()
    old.wait(30)
    Path("journal").unlink()
    (folder,) = Path("runs/agents/a").glob("run-*")
    waiting = {sha256_of(path) for path in folder.glob("recordings/train/*.mcap")}
    assert cli("export", "run", "--out", "head", env=earlier).returncode == 0

    # The same address, so that the agent has its last run to fall back on.
    port = live.url.rpartition(":")[2]
    live.run.control_file.unlink()
    with Live(WAITS, command=f"train --resume run control.port={port}") as live:
        advice = "upgrade this agent"
        assert_refused(agent(live.url, "a", env=earlier), "journal", advice)
        assert_refused(agent(live.url, "first", env=earlier), "first", advice)
        assert_refused(agent(live.url, "headed", "--head", "head", env=earlier), "headed", advice)
        assert robots(live) == {}

        agent(live.url, "a", f"train.algorithm={live.run.spec().algorithm}")
        arrived = live.run.training.folder
        wait_until(lambda: waiting <= {sha256_of(path) for path in arrived.glob("*.mcap")})
