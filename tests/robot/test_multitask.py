"""Several tasks in one run."""

import json
from collections import Counter as Tally
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smoothrl
from fakes import Counter, Labeller
from helpers import fake_settings
from servers import Server
from smoothrl.cli import output
from smoothrl.config.schema import EnvironmentConfig, ReleaseConfig
from smoothrl.core import seeds
from smoothrl.core.errors import InputError
from smoothrl.launch.resolve import resolve
from smoothrl.monitoring.analysis.history import DAMAGED
from smoothrl.records import events
from smoothrl.records.episode import Episode
from smoothrl.robot.driver.multitask import task_for
from smoothrl.run.head_selector import HeadSelector
from smoothrl.storage.run_folder import RunFolder

TASKS = {"mug": "lift the <b>mug</b>", "cup": "lift the cup"}
RUN = RunFolder(Path("run"))


class Kitchen(Counter):
    """It succeeds with the mug alone. `says` is what it claims to have set up."""

    def __init__(self, says=None, **kwargs):
        super().__init__(6, info=lambda *_: {"is_success": self.task == "mug"}, **kwargs)
        self.says = says or {}

    def reset(self, *, seed=None, options=None):
        self.task = (options or {}).get("task")
        return super().reset()[0], self.says


class Wide(Kitchen):
    def observe(self):
        return np.zeros(3, np.float32)


class Sides(gymnasium.Env):
    """Both tasks look the same, and want opposite corrections."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, goal=0.0):
        self.goal = goal

    def reset(self, *, seed=None, options=None):
        self.frame = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.frame += 1
        info = {"is_success": action[0] * self.goal > 0.02}
        return np.float32([self.frame]), 0.0, self.frame == 4, False, info


class Still:
    def infer(self, obs):
        return {"actions": np.zeros((4, 1))}


def improve(env=None, base=None, tasks=TASKS, out="run", **sections):
    config = fake_settings(**{"train": {"warmup_episodes": 4}, "eval": {"episodes": 6}} | sections)
    config["environment"] = config["environment"] | {"tasks": tasks}
    parts = env or Kitchen(), base or Labeller()
    return smoothrl.improve(*parts, config=config, out=out, progress=False)


@given(st.integers(1, 9), st.integers(0, 2**32 - 1), st.integers(1, 30))
def test_every_task_gets_its_share_of_the_episodes(count, seed, rounds):
    config = EnvironmentConfig(name="any", tasks=[f"task {i}" for i in range(count)])
    starts = [seeds.start_seed(seed, i, training=False) for i in range(count * rounds)]
    dealt = Tally(task_for(start, config) for start in starts)
    assert all(abs(dealt[task] - rounds) <= 1 for task in config.tasks)


def test_every_second_episode_is_not_always_the_same_task():
    config = EnvironmentConfig(name="any", tasks=["a", "b"])
    assert {task_for(4 * i, config) for i in range(12)} == {"a", "b"}


def test_the_robot_the_base_and_the_head_are_told_and_the_results_are_by_task(capsys):
    summary = improve(base=(base := Labeller()))
    assert {(obs["task"], obs["prompt"]) for obs in base.seen} == set(TASKS.items())
    for index in range(6):
        episode = RUN.training.read(index)
        assert (episode.success, episode.prompt) == (episode.task == "mug", TASKS[episode.task])
        flags = [episode.task == "cup", episode.task == "mug"]
        assert all(frame.state[2:].tolist() == flags for frame in episode.frames)
    assert episode.labels["state_names"][2:] == ["task: cup", "task: mug"]
    for phase in ("base", "training", "final"):
        assert {t: r["success"] for t, r in summary[phase]["tasks"].items()} == {"cup": 0, "mug": 1}
    assert json.loads(Path("run/summary.json").read_text())["final"] == summary["final"]
    output.print_run(summary, RUN.path, False)
    assert "mug: 100.0% success" in capsys.readouterr().out
    assert "<h3>mug</h3>" in Path("run/report.html").read_text()

    again = {"env": Kitchen(), "base": base, "episodes": 3, "progress": False}
    only = smoothrl.evaluate("run", config={"environment": {"task": "mug"}}, **again)
    assert (list(only["tasks"]), only["success"]) == (["mug"], 1)
    with pytest.raises(InputError, match=r"environment.tasks \['cup', 'mug'\], but here"):
        smoothrl.evaluate("run", config={"environment": {"tasks": {"can": "lift it"}}}, **again)


def test_one_head_learns_opposite_corrections_and_a_server_applies_them():
    tasks = {"left": {"kwargs": {"goal": -1}}, "right": {"kwargs": {"goal": 1}, "prompt": "go on"}}
    Path("sides.py").write_text(Path(__file__).read_text())
    config = {
        "environment": {"name": "sides:Sides", "sim": True, "tasks": tasks},
        "model": {"path": "sides:Still"},
        "timing": {"budget": 0},
        "train": {"warmup_episodes": 30, "episodes": 14, "residual_bound": 0.2, "batch_size": 64},
        "eval": {"episodes": 8},
        "logging": {"backends": []},
    }
    summary = smoothrl.improve(config=config, out="run", progress=False)
    assert summary["base"]["success"] == 0
    assert [result["success"] for result in summary["final"]["tasks"].values()] == [1, 1]
    with Server("run") as server:
        ask = [server.http("/infer", {"obs": [3], "task": t}) for t in ("left", "go on", "up")]
    assert ask[0][1]["actions"][0][0] < 0 < ask[1][1]["actions"][0][0]
    assert ask[2][0] == 422 and "left, right" in str(ask[2][1])


@pytest.mark.parametrize("says", [{"task": "cup"}, {"prompt": "lift the cup"}])
def test_the_robots_word_decides_the_task(says):
    assert list(improve(Kitchen(says))["training"]["tasks"]) == ["cup"]


def test_the_defaults_give_each_task_the_episodes_of_a_run_of_its_own():
    config = resolve([{"environment": {"name": "push-puck", "tasks": ["a", "b", "c"]}}])
    train = config.train
    assert (train.warmup_episodes, train.episodes, train.noise.episodes) == (30, 270, 750)
    assert (config.eval.episodes, config.environment.prompts["b"]) == (300, "b")
    assert (train.batch_size, train.updates_after(120, 3)) == (3 * 512, 120 / 3)


def test_demonstrations_belong_to_the_task_that_their_folder_is_named_after(monkeypatch):
    from smoothrl.algorithms.residual.learner import Residual

    for folder in ("mug", "cup", "other"):
        Path(folder).mkdir()
        np.savez(f"{folder}/0.npz", observations=np.ones((7, 2)), actions=np.zeros((6, 3)))
    shown = []
    monkeypatch.setattr(Residual, "add_demos", lambda _, episodes: shown.extend(episodes))
    improve(train={"demos": ["mug", "cup"]})
    assert [episode.frames[0].state.tolist() for episode in shown] == [[1, 1, 0, 1], [1, 1, 1, 0]]
    with pytest.raises(InputError, match=r"nothing names its task, .* has cup, mug"):
        improve(train={"demos": ["other"]}, out="other run")


@pytest.mark.parametrize(
    ("robot", "stated", "message"),
    [
        ({"says": {"task": "can"}}, {}, "its task is 'can', and environment.tasks has mug, cup"),
        ({}, {"task": "can"}, "environment.task is 'can', and environment.tasks has mug, cup"),
        ({}, {"tasks": {"mug": {"promt": "x"}}}, "did you mean environment.tasks.mug.prompt"),
        ({}, {"tasks": "mug"}, "must be a list of prompts"),
        ({}, {"tasks": {"mug": {"kwargs": {"limit": 2}}}}, "an environment of its own"),
        ({}, {"tasks": {"a": {"kwargs": {"limit": 2}}}, "sim": False}, "only one robot"),
        ({"names": ["mug", "can"]}, {}, "has 'cup', and the robot's tasks are mug, can"),
    ],
)
def test_a_task_that_does_not_match_is_refused_before_motion(robot, stated, message):
    env = Kitchen(robot.get("says"))
    env.metadata = {"task_names": robot.get("names")}
    config = fake_settings(environment={"tasks": TASKS} | stated)
    with pytest.raises(InputError, match=message):
        smoothrl.improve(env, Labeller(), config=config, progress=False)
    assert not env.sent


@pytest.mark.parametrize(
    ("other", "message"),
    [({"kwargs": {"limit": 2}}, "the action_space is"), ({"name": "own:Wide"}, "'state' was")],
)
def test_simulations_that_differ_are_refused_before_motion(other, message):
    Path("own.py").write_text(Path(__file__).read_text())
    stated = {
        "name": "own:Kitchen",
        "kwargs": {"journal": "calls"},
        "tasks": {"a": None, "b": other},
    }
    Path("calls").touch()
    with pytest.raises(InputError, match=message):
        smoothrl.improve(config=fake_settings(environment=stated), progress=False)
    assert "step" not in Path("calls").read_text()


def test_a_prompt_that_changes_without_tasks_gets_a_warning(capsys):
    class Told(Kitchen):
        def observe(self):
            return {"state": super().observe(), "prompt": f"lift object {self.episode}"}

    smoothrl.improve(Told(), Labeller(), config=fake_settings())
    assert "list the prompts in environment.tasks" in capsys.readouterr().err


@pytest.mark.parametrize(("choices", "is_rolled_back"), [({}, True), ({"exploration": 1.0}, False)])
def test_a_modest_step_is_blamed_sooner_at_work_than_in_training(choices, is_rolled_back):
    improve()
    registry, release = RUN.registry(), ReleaseConfig()
    good = registry.current
    registry.mark_good(good)
    selector = HeadSelector(registry, RUN.spec(), resolve([fake_settings()]).train, print)

    def play(version, success):
        selector.choose(0, release)
        episode = Episode(0, 0, version, 0, choices=choices)
        episode.decisions = RUN.training.read(0).decisions
        summary = replace(DAMAGED, version=version, ending="terminated", success=success)
        selector.report(episode, summary, release, 0)

    for index in range(20):
        play(good, success=index % 5 > 0)
    head = registry.load(good)
    changed = {**head.tensors, "layers.2.bias": head.tensors["layers.2.bias"] + 0.15}
    new = replace(head, version=registry.next_version(), tensors=changed)
    registry.publish(new, "current", {})
    for _ in range(4):
        play(new.version, success=False)
    assert (registry.current == good) == is_rolled_back


@pytest.mark.parametrize("is_experiment", [False, True])
def test_failures_roll_a_version_back_unless_its_head_was_trying_other_choices(is_experiment):
    improve()
    registry, release = RUN.registry(), ReleaseConfig()
    good = registry.current
    registry.mark_good(good)
    selector = HeadSelector(registry, RUN.spec(), resolve([fake_settings()]).train, print)

    def play(version, **about):
        selector.choose(0, release)
        episode = Episode(0, 0, version, 0, decisions=RUN.training.read(0).decisions)
        summary = replace(DAMAGED, version=version, ending="terminated", **about)
        selector.report(episode, summary, release, 0)

    for _ in range(18):
        play(good, success=True)
    head = registry.load(good)
    changed = {name: value + ("bias" in name) for name, value in head.tensors.items()}
    new = replace(head, version=registry.next_version(), tensors=changed)
    registry.publish(new, "current", {})
    for _ in range(5):
        play(new.version, success=False, is_experiment=is_experiment)
    assert registry.current == (new.version if is_experiment else good)


@pytest.mark.parametrize("is_canary", [False, True])
def test_a_version_that_ruins_one_task_goes_although_the_mean_holds(is_canary):
    improve()
    registry, alerts, release = RUN.registry(), [], ReleaseConfig(canary_share=0.5)
    good = registry.current
    registry.mark_good(good)
    selector = HeadSelector(registry, RUN.spec(), resolve([fake_settings()]).train, alerts.append)

    def play(version, wins):
        selector.choose(0, release)
        for task in TASKS:
            about = {"version": version, "ending": "terminated", "task": task}
            episode = Episode(0, 0, version, 0)
            episode.decisions = RUN.training.read(0).decisions
            selector.report(episode, replace(DAMAGED, success=task == wins, **about), release, 0)

    for _ in range(18):
        play(good, "mug")
    head = registry.load(good)
    changed = {name: value + ("bias" in name) for name, value in head.tensors.items()}
    new = replace(head, version=registry.next_version(), tensors=changed)
    registry.publish(new, "canary" if is_canary else "current", {})
    for _ in range(10):
        play(good, "mug") if is_canary else None
        play(new.version, "cup") if not alerts else None
    (alert,) = alerts
    assert isinstance(alert, events.Alert) and "of the task mug" in alert.text
    assert (registry.current, registry.canary) == (good, None)


@pytest.mark.parametrize(("base_wins", "is_kept"), [(0, True), (8, False)])
def test_the_robot_does_not_go_back_to_a_base_that_did_worse_still(monkeypatch, base_wins, is_kept):
    improve()
    registry = RUN.registry()
    registry.mark_good(0)
    alerts = []
    selector = HeadSelector(registry, RUN.spec(), resolve([fake_settings()]).train, alerts.append)
    monkeypatch.setattr(selector, "_change", lambda *_: 1.0)
    played = [(0, number < base_wins) for number in range(10)]
    played += [(version, True) for version in range(100, 190)]
    played += [(190, number % 4 == 0) for number in range(12)]
    for version, success in played:
        summary = replace(DAMAGED, version=version, ending="terminated", success=success)
        selector.report(Episode(0, 0, version, 0), summary, ReleaseConfig(), 0)
    assert ("it stays" in alerts[0].text) == is_kept
    assert bool(registry.current) == is_kept


def test_changes_that_have_stood_are_no_longer_suspected_in_any_task_or_in_all(monkeypatch):
    improve()
    selector = HeadSelector(RUN.registry(), RUN.spec(), resolve([fake_settings()]).train, print)
    monkeypatch.setattr(selector, "_change", lambda *_: 1.0)
    for version in range(120):
        about = {"version": version, "ending": "terminated", "task": list(TASKS)[version % 2]}
        summary = replace(DAMAGED, success=True, **about)
        selector.report(Episode(0, 0, version, 0), summary, ReleaseConfig(), 0)
    assert selector._tests.keys() == {"", *TASKS}
    assert all(len(test._suspects(0.2)) < 40 for test in selector._tests.values())


def test_the_gate_rejects_a_version_that_trades_one_task_for_another(monkeypatch):
    from smoothrl.launch.simulated_eval import SimulatedEvaluation

    Path("own.py").write_text(Path(__file__).read_text())
    run = SimulatedEvaluation.run

    def traded(self, spec, version):
        result = run(self, spec, version)
        if version:
            result["tasks"] = dict(
                zip(result["tasks"], [*result["tasks"].values()][::-1], strict=True)
            )
        return result

    monkeypatch.setattr(SimulatedEvaluation, "run", traded)
    stated = {"environment": {"name": "own:Kitchen", "tasks": TASKS}}
    config = fake_settings(**stated, release={"gate": {"episodes": 4}})
    smoothrl.improve(config=config, out="run", progress=False)
    assert RUN.registry().latest and not RUN.registry().current
