"""Whole runs on the virtual clock, through the Python interface."""

import json
import re
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import smoothrl
from fakes import Counter, Labeller, Poisoned
from helpers import REACH, fake_settings, files_in
from smoothrl.config.settings import merge, read_file
from smoothrl.storage.run_folder import RunFolder


def improve(env=None, base=None, out="run", **sections):
    return smoothrl.improve(env, base, fake_settings(**sections), out=out, progress=False)


def reach(**sections):
    short = {
        "train": {"warmup_episodes": 4, "episodes": 6, "critic_warmup_updates": 10},
        "timing": {"latency_ms": {"mean": 150, "std": 60}},
        "eval": {"episodes": 5},
        "python_path": [str(REACH.parent)],
    }
    return merge(merge(read_file(REACH), short), sections)


def test_one_seed_gives_one_result_and_another_seed_another():
    def outcome(out, seed):
        summary = smoothrl.improve(config=reach(train={"seed": seed}), out=out, progress=False)
        assert summary["late_chunks"] > 0
        return files_in(f"{out}/heads"), {**summary, "wall_s": 0, "folder": 0}

    first = outcome("a", 1)
    assert outcome("b", 1) == first
    assert outcome("c", 2)[0] != first[0]


@pytest.mark.parametrize("keep_checkpoint", [True, False])
def test_a_resumed_run_arrives_at_the_same_weights(keep_checkpoint):
    smoothrl.improve(config=reach(), out="whole", progress=False)
    smoothrl.improve(config=reach(train={"episodes": 3}), out="halves", progress=False)
    if not keep_checkpoint:
        shutil.rmtree("halves/checkpoints")
    summary = smoothrl.improve(config={"train": {"episodes": 6}}, resume="halves", progress=False)
    assert (summary["episodes"], summary["base"]["trials"]) == (10, 5)
    assert files_in("halves/heads") == files_in("whole/heads")


def test_a_run_that_failed_in_mid_episode_resumes_without_counting_that_one():
    env = Counter(info=lambda frame, _: 1 / 0 if (env.episode, frame) == (6, 9) else {})
    with pytest.raises(smoothrl.SmoothRLError, match="ZeroDivisionError"):
        improve(env)
    assert env.calls[-1] == "safe_stop"
    assert json.loads(Path("run/summary.json").read_text())["episodes"] == 3
    assert smoothrl.improve(Counter(), resume="run", progress=False)["episodes"] == 4
    endings = [summary.ending for summary in RunFolder(Path("run")).training.summaries()]
    assert endings == ["terminated"] * 3 + ["cut_short", "terminated"]


@pytest.mark.parametrize("change", [{"timing": {"budget": 2}}, {"model": {"path": "no:where"}}])
def test_a_resume_with_bad_input_changes_nothing(change):
    improve()
    before = files_in("run")
    with pytest.raises(smoothrl.InputError):
        smoothrl.improve(config=change, resume="run", progress=False)
    assert {**files_in("run"), "logs/run.log": 0} == {**before, "logs/run.log": 0}


def test_two_runs_cannot_train_in_one_folder():
    improve()
    with RunFolder(Path("run")).lock(), pytest.raises(smoothrl.InputError, match="another run"):
        smoothrl.improve(resume="run")


def test_evaluation_repeats_the_runs_own_figures_without_noise():
    summary = smoothrl.improve(config=reach(), out="run", progress=False)
    assert smoothrl.evaluate("run", progress=False) == summary["final"]
    assert smoothrl.evaluate("run", version="base", progress=False) == summary["base"]
    assert smoothrl.evaluate("run", seed=9, progress=False) != summary["final"]
    run = RunFolder(Path("run"))
    assert not any((f.proposed - f.reference).any() for f in run.evaluation(0).read(0).frames)
    assert all((f.proposed - f.reference).any() for f in run.training.read(0).frames)


def test_the_head_changes_between_episodes_and_each_says_which_it_had():
    improve(train={"episodes": 3})
    run = RunFolder(Path("run"))
    assert [summary.version for summary in run.training.summaries()] == [0, 0, 0, 1, 2]
    assert run.evaluation(3).read(0).version == 3


def test_a_head_is_refused_under_timing_that_it_was_not_trained_with():
    improve()
    with pytest.raises(smoothrl.InputError, match="trained with budget 3, but here it is 4"):
        smoothrl.evaluate("run", config={"timing": {"budget": 4}})


def test_a_run_of_objects_says_that_it_needs_them_again():
    improve(Counter(), Labeller())
    with pytest.raises(smoothrl.InputError, match="given a Counter object from Python"):
        smoothrl.evaluate("run")
    assert smoothrl.evaluate("run", Counter(), Labeller(), progress=False)["trials"] == 2


def test_training_can_end_by_frames_and_evaluation_can_be_skipped():
    summary = improve(train={"total_timesteps": 130}, eval={"episodes": 0})
    assert (summary["episodes"], summary["ticks"], summary["final"]["success"]) == (7, 140, None)


def test_logs_and_checkpoints_can_go_elsewhere():
    improve(logging={"log_dir": "logs", "checkpoint_dir": "saved"})
    improve(out="other/run", logging={"checkpoint_dir": "saved"})
    assert "train episode=3" in next(Path("logs").glob("run-*/run.log")).read_text()
    assert len(list(Path("saved").glob("run-*/episode-*.safetensors"))) == 2


def test_another_robot_does_not_inherit_that_the_run_was_a_simulation():
    improve()
    other = {"name": "fakes:Homing"}
    with pytest.raises(smoothrl.InputError, match=r"environment\.sim must be stated"):
        smoothrl.evaluate("run", config={"environment": other})
    with pytest.raises(smoothrl.InputError, match=r"must state .*action_mode.*residual_bound"):
        smoothrl.deploy("run", config={"environment": {**other, "sim": False}})


def test_a_resume_refuses_a_base_of_another_kind_even_before_the_first_head(capsys):
    improve(train={"episodes": 0})
    other = {"model": {"kwargs": {"accepts_committed": True}}}
    with pytest.raises(smoothrl.InputError, match="trained with accepts_committed False"):
        smoothrl.improve(config=other, resume="run", accept_changes=True)
    assert "model.kwargs changed" in capsys.readouterr().err


class Sampling(Labeller):
    def infer(self, obs):
        return {"actions": super().infer(obs)["actions"] + np.random.rand(16, 3)}


def test_a_base_that_samples_repeats_for_a_seed():
    assert improve(base=Sampling())["final"] == improve(base=Sampling(), out="again")["final"]


def test_commands_stay_inside_a_float64_action_space():
    env = Counter()
    env.action_space = gymnasium.spaces.Box(-0.1, 0.1, (3,), np.float64)
    improve(env)
    assert 0.0999 < max(action.max() for *_, action in env.sent) <= 0.1


class Raises:
    def infer(self, obs):
        return obs["observation/state"]


class BareArray(Labeller):
    def infer(self, obs):
        return super().infer(obs)["actions"]


@pytest.mark.parametrize(
    ("base", "sections", "message"),
    [
        (Labeller(horizon=5), {}, "5 rows, but timing.budget + timing.stride is 3 + 3 = 6"),
        (Labeller(width=2), {}, "size 2 (a chunk of shape (16, 2)), but the robot's action space"),
        (Poisoned(start=0), {}, "NaN"),
        (Raises(), {}, "KeyError: 'observation/state'"),
        (BareArray(), {}, "must return a dict"),
        (object(), {}, "no method infer"),
        (None, {"model": {"path": "nowhere:Base"}}, "model.path: there is no module 'nowhere'"),
        (None, {"model": {"path": "fakes:Nothing"}}, "defines no 'Nothing'"),
        (None, {"model": {"path": "fakes.py:Labeller"}}, "not module:callable"),
        (None, {"model": {"kwargs": {"horizn": 3}}}, "'horizn'"),
        (None, {"train": {"residual_bound": [1, 1]}}, "train.residual_bound has 2 values"),
        (None, {"safety": {"low": 1, "high": 0}}, "no allowed value in dimension 0"),
        (None, {"timing": {"latency_ms": 800}}, "24 frames at 30 Hz, so a chunk of 16 rows"),
    ],
)
def test_bad_input_is_refused_before_the_first_action_and_leaves_no_folder(base, sections, message):
    env = Counter()
    with pytest.raises(smoothrl.InputError, match=re.escape(message)):
        improve(env, base, **sections)
    assert not env.sent
    assert not Path("run").exists()


@pytest.mark.parametrize(("latency_ms", "horizon"), [(150, 16), (400, 16)])
def test_the_setting_suggested_for_a_slow_base_works(capsys, latency_ms, horizon):
    timing = {"latency_ms": latency_ms}
    if latency_ms == 150:
        assert improve(base=Labeller(horizon), timing=timing)["late_chunks"] > 0
        advice = capsys.readouterr().err
    else:
        with pytest.raises(smoothrl.InputError, match="runs out") as refusal:
            improve(base=Labeller(horizon), timing=timing)
        advice = str(refusal.value)
    timing |= dict(re.findall(r"timing\.(\w+)=([\d.]+)", advice))
    assert improve(base=Labeller(horizon), timing=timing, out="again")["late_chunks"] == 0


def test_a_discrete_robot_is_refused():
    with pytest.raises(smoothrl.InputError, match=r"are Discrete; use ppo or dqn"):
        improve("CartPole-v1")


def test_a_robot_that_never_reports_success_gets_a_warning(capsys):
    improve(Counter(info=lambda *_: {"is_success": None}))
    assert "train.reward=env" in capsys.readouterr().err


def test_an_existing_folder_is_never_overwritten_but_an_empty_one_is_used():
    Path("run").mkdir()
    improve()
    before = files_in("run")
    with pytest.raises(smoothrl.InputError, match="never overwritten"):
        improve()
    assert files_in("run") == before


def test_a_run_starts_from_earlier_recordings_without_a_warm_up_and_stands_alone():
    smoothrl.improve(config=reach(), out="first", progress=False)
    config = reach(train={"start_from": "first", "episodes": 2})
    assert smoothrl.improve(config=config, out="run", progress=False)["episodes"] == 12
    first, run = RunFolder(Path("first")), RunFolder(Path("run"))
    assert [summary.version for summary in run.training.summaries()[10:]] == [1, 2]
    np.testing.assert_equal(run.registry().load(1).tensors, first.registry().load(6).tensors)
    shutil.rmtree("first")
    more = {"train": {"episodes": 3}}
    assert smoothrl.improve(config=more, resume="run", progress=False)["episodes"] == 13


def test_too_few_earlier_recordings_leave_the_rest_of_the_warm_up():
    improve(out="first", train={"episodes": 0})
    env = Counter()
    improve(env, train={"start_from": ["first"], "warmup_episodes": 3}, eval={"episodes": 0})
    assert len(env.sent) == (1 + 2) * 20


@pytest.mark.parametrize(
    ("source", "message"), [("first", "recorded with budget 2"), ("nowhere", "does not exist")]
)
def test_recordings_that_do_not_fit_are_refused_before_the_first_action(source, message):
    improve(out="first", timing={"budget": 2})
    env = Counter()
    with pytest.raises(smoothrl.InputError, match=f"train.start_from: .*{message}"):
        improve(env, train={"start_from": source})
    assert not (env.sent or Path("run").exists())
