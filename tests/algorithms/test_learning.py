"""Whole runs of the default algorithm: demonstrations, what is reported, and a served head."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import smoothrl
from fakes import Counter, Labeller
from helpers import REACH, cli, fake_settings
from live import HARDWARE
from servers import Server
from smoothrl.config.settings import merge, read_file
from smoothrl.core.errors import InputError
from smoothrl.launch.resolve import resolve
from smoothrl.monitoring.analysis.diagnosis import _learning
from smoothrl.storage.run_folder import RunFolder


class Featured(Labeller):
    def infer(self, obs):
        return super().infer(obs) | {"features": 2 * obs["state"]}


def write_demos(folder, states=2, actions=3, value=0.0):
    folder.mkdir()
    for i in range(3):
        seen = np.column_stack([np.full(21, 100 + i), *[np.arange(21)] * (states - 1)])
        np.savez(folder / f"{i}.npz", observations=seen, actions=np.full((20, actions), value))
    return str(folder)


def head_of(folder):
    registry = RunFolder(folder).registry()
    return registry.load(registry.current).tensors


def test_demonstrations_are_learned_from_and_never_count_as_episodes(tmp_path):
    shown = write_demos(tmp_path / "demos")
    for name, demos in (("with", [shown]), ("without", [])):
        stated = fake_settings(train={"demos": demos})
        summary = smoothrl.improve(config=stated, out=tmp_path / name, progress=False)
        assert summary["episodes"] == summary["training"]["trials"] == 4
        assert len(RunFolder(tmp_path / name).training) == 4
    # No episode of the robot's has paid, so only the demonstrations can have taught the head.
    assert any(w.any() for name, w in head_of(tmp_path / "with").items() if "clone" in name)
    assert not any("clone" in name for name in head_of(tmp_path / "without"))
    assert not head_of(tmp_path / "without")["layers.2.weight"].any()


def test_a_resumed_run_with_demonstrations_ends_as_an_unbroken_one_does(tmp_path):
    shown = write_demos(tmp_path / "demos")
    for name, episodes in (("whole", 4), ("broken", 2)):
        stated = fake_settings(train={"demos": shown, "episodes": episodes})
        smoothrl.improve(Episodeless, config=stated, out=tmp_path / name, progress=False)
    smoothrl.improve(
        Episodeless, config={"train": {"episodes": 4}}, resume=tmp_path / "broken", progress=False
    )
    np.testing.assert_equal(head_of(tmp_path / "broken"), head_of(tmp_path / "whole"))


class Episodeless(Counter):
    def observe(self):
        return np.array([0, self.frame], np.float32)


def test_a_base_whose_features_the_head_reads_is_shown_the_demonstrations(tmp_path):
    base, stated = Featured(), fake_settings(train={"demos": write_demos(tmp_path / "demos")})
    smoothrl.improve(base=base, config=stated, out=tmp_path / "run", progress=False)
    seen = [obs["state"].tolist() for obs in base.seen if obs["state"][0] >= 100]
    assert seen == [[100 + i, frame] for i in range(3) for frame in range(0, 17, 3)]


@pytest.mark.parametrize(
    ("fault", "clock"),
    [({"states": 5}, "virtual"), ({"actions": 4}, "wall"), ({"value": np.nan}, "virtual")],
)
def test_demonstrations_that_do_not_fit_exit_2_before_any_command(tmp_path, fault, clock):
    journal, config = tmp_path / "journal", tmp_path / "config.yaml"
    journal.touch()
    write_demos(tmp_path / "shown", **fault)
    stated = {"environment": {"kwargs": {"journal": str(journal)}}, "timing": {"clock": clock}}
    config.write_text(json.dumps(fake_settings(train={"demos": "shown"}, **stated)))
    result = cli("train", "--config", config, "--out", tmp_path / "run")
    assert result.returncode == 2
    assert "train.demos: " in result.stderr
    assert "0.npz" in result.stderr
    assert "step" not in journal.read_text()
    assert not (tmp_path / "run").exists()


def test_hardware_is_not_even_reset_for_demonstrations_that_do_not_fit_and_check_says_so(tmp_path):
    env, shown = Counter(), {"train": {"demos": write_demos(tmp_path / "shown", states=5)}}
    stated = merge(fake_settings(**HARDWARE, control={"operator": False}), shown)
    for call in (partial(smoothrl.improve, progress=False), smoothrl.check):
        with pytest.raises(InputError, match=r"train.demos: .*0.npz"):
            call(env, config=stated)
    assert "reset" not in env.calls


def test_demonstrations_are_refused_where_nothing_would_read_them():
    with pytest.raises(InputError, match=r"train.demos needs train.algorithm=residual"):
        resolve([fake_settings(train={"demos": "demos", "algorithm": "smoothrl"})])


def test_the_papers_method_is_chosen_by_name_alone_and_brings_its_defaults():
    assert resolve([fake_settings(train={"residual": "per_frame"})]).train.algorithm == "residual"
    train = resolve([fake_settings(train={"algorithm": "smoothrl"})]).train
    assert (train.algorithm, train.residual_bound) == ("smoothrl", [0.05])
    assert (train.critic_hidden, train.gamma, train.batch_size) == ([32], 0.99, 128)


@pytest.mark.parametrize(
    ("frames", "stated", "updates"),
    [(9, "auto", 40), (50, "auto", 80), (500, "auto", 120), (90, 8, 8)],
)
def test_a_longer_episode_is_followed_by_more_updates(frames, stated, updates):
    train = {"warmup_episodes": 1, "episodes": 1, "updates_per_episode": stated}
    config = fake_settings(train=train, environment={"kwargs": {"frames": frames}})
    smoothrl.improve(config=config, out="run", progress=False)
    assert RunFolder(Path("run")).registry().record(1)["updates"] == updates


def test_a_sampling_learned_base_is_improved_and_the_run_says_how(tmp_path):
    short = {"train": {"warmup_episodes": 20, "episodes": 45}, "eval": {"episodes": 80}}
    summary = smoothrl.improve("push-puck", config=short, out=tmp_path, progress=False)
    assert summary["final"]["success"] > summary["base"]["success"] + 0.2
    outcomes = [ended.success for ended in RunFolder(tmp_path).training.summaries()]
    assert summary["training"]["success"] == pytest.approx(np.mean(outcomes))
    assert summary["warmup"]["success"] == pytest.approx(np.mean(outcomes[:20]))
    events = EventAccumulator(str(tmp_path / "logs")).Reload()
    for name in ("critic_loss", "mean_value", "correction_ratio", "corrections_at_bound_ratio"):
        assert 0 <= events.Scalars(f"smoothrl/{name}")[-1].value <= 1
    assert events.Scalars("smoothrl/actor_loss")


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({"warmup": (5, 50)}, "Exploration is wrecking the warm-up: it succeeds in 10%"),
        ({"at_bound": 0.6}, "Corrections sit at the bound in 60% of frames"),
        ({"warmup": (0, 3)}, ""),  # too few to say
        ({"at_bound": 0.6, "success": 0.95}, ""),
    ],
)
def test_the_diagnosis_says_what_holds_learning_back(figures, expected):
    healthy = {"base": (40, 100), "warmup": (18, 50), "at_bound": 0.05, "success": 0.5}
    said = " ".join(_learning(healthy | figures, resolve([fake_settings()])))
    assert said.startswith(expected)
    assert bool(said) == bool(expected)


def test_a_resumed_run_is_diagnosed_with_its_earlier_warm_up_and_trials(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "smoothrl.workflows.train.diagnose", lambda figures, _: seen.append(figures)
    )
    stated = {"train": fake_settings()["train"], "eval": {"episodes": 3}}
    smoothrl.improve("throw", config=stated, out=tmp_path, progress=False)
    smoothrl.improve(config={"train": {"episodes": 3}}, resume=tmp_path, progress=False)
    first, second = ([figures[name] for name in ("base", "warmup")] for figures in seen)
    assert first == second
    assert all(trials >= 2 for _, trials in second)


def test_a_wrecked_warm_up_without_noise_is_put_down_to_the_choice_of_candidates():
    quiet = resolve([fake_settings(train={"noise": {"start": 0, "end": 0}})])
    (said,) = _learning({"base": (80, 100), "warmup": (15, 50), "success": 0.3}, quiet)
    assert said.endswith("80%; if the head chooses among samples, set model.candidates=1.")


def test_a_served_head_still_corrects_though_it_sees_only_what_the_base_sees(tmp_path):
    short = {"train": {"warmup_episodes": 20, "episodes": 50}, "eval": {"episodes": 30}}
    config = merge(read_file(REACH), {**short, "python_path": [str(REACH.parent)]})
    config["environment"]["max_frames"] = 29  # so it also learns a task judged at its time limit
    summary = smoothrl.improve(config=config, out=tmp_path, progress=False)
    assert summary["base"]["success"] < 0.5 < 0.8 < summary["final"]["success"]
    with Server(tmp_path) as server:
        served = {"model": {"path": server.url}}
        result = smoothrl.evaluate(tmp_path, config=served, version="base", progress=False)
    assert result["success"] > 0.7
