"""PPO and DQN, from the episode record to the weights."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import smoothrl
from fakes import Counter, Signs
from helpers import SUPPORT, cli
from servers import Server
from smoothrl.algorithms.direct.transitions import steps
from smoothrl.algorithms.dqn.head import DQNHead
from smoothrl.algorithms.dqn.learner import DQN
from smoothrl.algorithms.learner import Counters
from smoothrl.algorithms.ppo.head import PPOHead
from smoothrl.algorithms.ppo.learner import MAX_WEIGHT, PPO
from smoothrl.config.settings import merge
from smoothrl.config.tasks import TASKS
from smoothrl.control.head import Exploration
from smoothrl.core.errors import InputError
from smoothrl.launch.resolve import resolve, without_effect
from smoothrl.monitoring.analysis.comparison import compare, table
from smoothrl.records.spec import HeadVersion
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows import trials
from smoothrl.workflows.options import RunOptions


def settings(algorithm, **sections):
    base = {
        "environment": {"name": "fakes:Signs", "sim": True},
        "train": {"algorithm": algorithm, "episodes": 3, "rollout_steps": 30, "actor_hidden": [16]},
        "eval": {"episodes": 0},
        "python_path": [str(SUPPORT)],
    }
    return merge(base, sections)


def improve(algorithm, env=None, out="run", **sections):
    return smoothrl.improve(env, config=settings(algorithm, **sections), out=out, progress=False)


def recorded(algorithm, env=None, **sections):
    """An episode of the base alone, and an algorithm that could learn from it."""
    improve(algorithm, env, **sections)
    run = RunFolder(Path("run"))
    config, spec, episode = resolve([run.read_settings()]).train, run.spec(), run.training.read(0)
    learner = (PPO if algorithm == "ppo" else DQN)(spec, config)
    return learner, steps(episode, learner.spec, 0.5, "env", {}), episode, spec


QUICK = {"episodes": 120, "lr": 5e-3, "gamma": 0.5, "noise": {"timesteps": 500}}


@pytest.mark.parametrize(
    ("algorithm", "sections", "least"),
    [
        ("ppo", {}, 9.5),
        ("ppo", {"environment": {"kwargs": {"is_continuous": True}}}, 8),
        ("ppo", {"environment": {"num_envs": 8}, "train": {"episodes": 200}}, 9.5),
        ("dqn", {"timing": {"budget": 2}, "environment": {"kwargs": {"hold": 10}}}, 9.5),
    ],
)
def test_a_head_learns_from_scratch(algorithm, sections, least):
    summary = improve(algorithm, **merge({"train": QUICK, "eval": {"episodes": 20}}, sections))
    assert summary["base"]["return"] < 6 < least <= summary["final"]["return"]
    assert summary["stale_episodes"] == 0
    assert "the mean of 20 trials" in Path("run/report.html").read_text()


@pytest.mark.parametrize(("truncate", "last"), [(False, 0), (True, 0.5)])
def test_only_a_time_limit_is_bootstrapped_and_from_the_true_last_observation(truncate, last):
    ppo, columns, *_ = recorded("ppo", Counter(4, truncate, limit=1), train={"trace": 1})
    assert columns["discount"].tolist() == [0.5, 0.5, 0.5, last]
    assert columns["next_inputs"][-1, 1] == 3 + truncate
    columns["logprob"] = ppo.prepare(columns)["proximal"].numpy()  # as if it had run them
    ppo.critic.forward = lambda x: torch.full((len(x), 1), 8.0)
    returns = np.array([1.875, 1.75, 1.5, 1]) + 8 * last * np.array([1 / 8, 1 / 4, 1 / 2, 1])
    np.testing.assert_allclose(ppo.prepare(columns)["target"], returns, 1e-5)


def test_an_action_is_held_for_a_stride_and_the_next_decision_sees_it():
    _, columns, episode, _ = recorded("ppo", Counter(9, limit=1), timing={"budget": 3})
    first, second = (decision.reference[0] for decision in episode.decisions)
    np.testing.assert_allclose([f.executed for f in episode.frames], [first] * 6 + [second] * 3)
    np.testing.assert_allclose(columns["inputs"][:, 2:], [0 * first, first], atol=1e-6)


@pytest.mark.parametrize("is_continuous", [False, True])
def test_the_robots_log_probabilities_are_the_learners(is_continuous):
    ppo, columns, _, spec = recorded("ppo", Signs(is_continuous))
    for weight in ppo.policy.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    head = PPOHead(
        spec,
        HeadVersion(1, 0, spec, ppo.head_weights()),
        Exploration(9 * is_continuous, 0, np.random.default_rng(0)),
    )
    decisions = RunFolder(Path("run")).training.read(0).decisions
    for decision in decisions:
        head.choose(decision, None)
    columns["drawn"] = np.array([decision.drawn for decision in decisions])
    np.testing.assert_allclose(
        ppo.prepare(columns)["proximal"], [d.logprob for d in decisions], atol=1e-4
    )


@pytest.mark.parametrize("is_continuous", [False, True])
def test_early_episodes_hold_their_course_with_the_same_odds_and_later_ones_do_not(is_continuous):
    spec = recorded("ppo", Signs(is_continuous))[3]
    train, rng = resolve([settings("ppo")]).train, np.random.default_rng(0)
    legal = np.ones(spec.choices, bool)

    def draws(frames):
        noises = (PPOHead.explore(spec, train.noise, (1, frames), rng) for _ in range(3000))
        heads = (PPOHead(spec, None, noise) for noise in noises)
        return np.array([[h.draw(h.exploration, None, legal)[0][0] for _ in "ab"] for h in heads]).T

    early, late = draws(0), draws(train.noise.timesteps)
    assert [np.corrcoef(pair)[0, 1] for pair in (early, late)] == pytest.approx([0.45, 0], abs=0.06)
    for measure in (np.mean, np.std):
        assert measure(early[1]) == pytest.approx(measure(late[1]), abs=0.06)


def test_a_reward_that_never_differs_leaves_ppo_undecided():
    stated = {"episodes": 15, "noise": {"correlation": 0}}
    improve("ppo", environment={"name": "MountainCar-v0"}, train=stated)
    run = RunFolder(Path("run"))
    odds = np.exp([decision.logprob for decision in run.training.read(14).decisions])
    assert odds.mean() < 0.4  # of three actions


def test_steps_weigh_by_how_much_likelier_they_have_become_and_a_persons_not_at_all():
    ppo, columns, episode, _ = recorded("ppo")
    episode.frames[3].controller = "human"
    columns = steps(episode, ppo.spec, 0.5, "env", {})
    columns["logprob"][:3] += np.log([4, 1 / 1.5, 1e-3], dtype=np.float32)
    np.testing.assert_allclose(
        ppo.prepare(columns)["weight"][:5], [0.25, 1.5, MAX_WEIGHT, 0, 1], atol=0.03
    )


def test_episodes_past_the_threshold_are_dropped_and_counted():
    ppo, _, episode, _ = recorded("ppo")
    counters = Counters(version=10)
    used = []
    ppo.prepare = lambda steps: used.append(len(steps["reward"])) or PPO.prepare(ppo, steps)
    for version in (6, 2, 7, 9, 10):
        ppo.add_episode(replace(episode, version=version))
        ppo.update(counters, np.random.default_rng(0))
    assert (counters.stale_episodes, used) == (2, [30])


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_masked_action_is_never_chosen(algorithm):
    env = Signs(masked=True)
    improve(algorithm, env, train={"episodes": 12}, eval={"episodes": 3})
    assert env.chosen == {5, 7}


def test_double_dqn_picks_with_one_network_and_values_with_the_other():
    dqn, columns, *_ = recorded("dqn", train={"trace": 0})
    dqn.online.forward = lambda x: torch.tensor([0.0, 9, 5]).expand(len(x), 3)
    dqn.target.forward = lambda x: torch.tensor([100.0, 2, 4]).expand(len(x), 3)
    columns["next_legal"][0, 1] = 0
    ahead = dqn.prepare(columns)["target"].numpy() - columns["reward"]
    assert ahead[[0, 1, -1]].tolist() == [2, 1, 0]


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_a_resumed_run_arrives_at_the_same_weights(algorithm):
    train = {"episodes": 14, "anneal": False, "stages": [{"after_timesteps": 70, "lr": 0.01}]}
    improve(algorithm, out="whole", train=train)
    improve(algorithm, train={**train, "episodes": 8})
    smoothrl.improve(config={"train": train}, resume="run", progress=False)
    whole, resumed = (
        r.load(r.current) for r in (RunFolder(Path(p)).registry() for p in ("whole", "run"))
    )
    assert whole.episodes == resumed.episodes > 8
    np.testing.assert_equal(whole.tensors, resumed.tensors)


def test_stages_begin_in_turn_and_keep_what_earlier_ones_set():
    stages = [
        {"after_episodes": 2, "lr": 0.1, "noise": 0},
        {"after_timesteps": 99, "batch_size": 7},
    ]
    train = resolve([settings("dqn", train={"stages": stages})]).train
    assert train.at(1, 98) is train
    late = train.at(2, 99)
    assert (late.lr, late.batch_size, late.noise.level(0, 0)) == (
        0.1,
        7,
        0,
    )


def test_a_stage_reaches_the_robots_noise_and_the_warm_up_is_random():
    train = {"warmup_episodes": 2, "episodes": 4, "stages": [{"after_episodes": 5, "noise": 0.01}]}
    improve("ppo", Signs(True), train={**train, "rollout_steps": 10})
    episodes = [RunFolder(Path("run")).training.read(i) for i in range(6)]
    assert [episode.version for episode in episodes] == [0, 0, 1, 2, 3, 4]
    logprobs = [max(d.logprob for d in episode.decisions) for episode in episodes]
    assert logprobs[1] == pytest.approx(-np.log(2))
    assert logprobs[4] < 0 < 3 < logprobs[5]


def test_a_policy_moves_to_a_device_whose_sensor_is_off_and_can_be_served():
    improve("dqn", out="sim", train=QUICK)
    device = {"environment": {"kwargs": {"gain": 0.01, "bias": 3}}}
    assert smoothrl.evaluate("sim", config=device, episodes=20)["return"] < 6
    moved = {"init_from": "sim", "renormalise": True, "warmup_episodes": 20, "episodes": 0}
    assert improve("dqn", train=moved, eval={"episodes": 20}, **device)["final"]["return"] > 9.5
    with Server(Path("sim").resolve()) as server:
        answers = [
            server.http("/infer", {"obs": state})[1]["action"] for state in np.eye(3).tolist()
        ]
        assert server.http("/infer", {"obs": {"state": [1, 0, 0], "legal_actions": [2]}})[0] == 422
        client = merge(settings("dqn"), {"model": {"path": server.url}, "control": {"port": 0}})
        client["timing"] = {"control_hz": 200}
        trials.deploy(RunOptions(None, [client], env := Signs(masked=True)), None, None, 3, None)
    assert env.chosen == {5, 7}
    assert answers == [[5], [6], [7]]


def test_where_nothing_reports_success_versions_and_sweeps_show_the_return():
    stated = {"environment": {"name": "Pendulum-v1", "max_frames": 30}, "eval": {"episodes": 2}}
    final = improve("ppo", **stated)["final"]
    assert f"{final['return']:.4g} of 2" in (listing := cli("versions", "run").stdout)
    assert "%" not in listing + table({"rows": compare([("ppo", 0, Path("run"), None)])})


def test_episodes_replace_a_length_in_frames_from_a_layer_below():
    below = {"environment": {"name": "cartpole"}, "train": {"total_timesteps": 600}}
    train = resolve([below, {"train": {"episodes": 3, "noise": {"episodes": 2}}}]).train
    assert (train.total_timesteps, train.noise.timesteps) == (None, None)
    assert resolve([{"train": {"episodes": 3}}, below]).train.total_timesteps == 600


def test_a_setting_that_goes_unread_is_warned_of(capsys):
    improve("ppo", train={"replay_size": 500, "epochs": 2}, realtime={"priority": 50})
    assert capsys.readouterr().err.splitlines() == [
        "warning: train.replay_size has no effect with train.algorithm ppo",
        "warning: realtime.priority has no effect on the virtual clock",
    ]
    for task in TASKS:
        assert not without_effect(resolve([{"environment": {"name": task}}]), False, False)


def test_numbered_states_are_one_hot():
    improve("dqn", "FrozenLake-v1")
    assert RunFolder(Path("run")).spec().state_size == 16


@pytest.mark.parametrize(
    ("algorithm", "sections", "text"),
    [
        ("dqn", {"environment": {"kwargs": {"is_continuous": True}}}, "use ppo, or residual"),
        ("smoothrl", {"model": {"path": "fakes:Labeller"}}, "use ppo or dqn"),
        ("smoothrl", {}, "model.path is missing.*ppo.*dqn"),
        (
            "ppo",
            {"environment": {"name": "fakes:Counter", "kwargs": {"limit": 3e38}}},
            "safety.low",
        ),
        ("ppo", {"train": {"start_from": "a"}}, "init_from"),
        ("ppo", {"train": {"init_from": "a"}}, "train.init_from: a does not exist"),
        ("ppo", {"train": {"renormalise": True}}, "init_from"),
        ("ppo", {"train": {"stages": [{"lr": 0.1}]}}, "after_episodes or after_timesteps"),
        ("ppo", {"train": {"stages": [{"after_episodes": 1, "rl": 0.1}]}}, "unknown key"),
    ],
)
def test_what_does_not_suit_is_refused_with_what_does(algorithm, sections, text):
    with pytest.raises(InputError, match=text):
        improve(algorithm, **sections)
    assert not Path("run").exists()


def test_dqns_return_runs_on_through_any_versions_own_choice_and_stops_at_a_random_one():
    dqn, columns, *_ = recorded("dqn", train={"trace": 1})
    dqn.online.forward = dqn.target.forward = lambda x: torch.tensor([0.0, -1, -1]).expand(
        len(x), 3
    )
    for name, value in {"ran": 1, "next_legal": 1, "reward": 1, "logprob": -0.1}.items():
        columns[name][:] = value
    columns["logprob"][3] = 0
    assert dqn.prepare(columns)["target"][:3].tolist() == [1.75, 1.5, 1]


def test_dqns_head_gives_what_its_learners_average_does():
    dqn, columns, episode, spec = recorded("dqn")
    for parameter in dqn.average.parameters():
        torch.nn.init.normal_(parameter)
    head = DQNHead(spec, HeadVersion(1, 1, spec, dqn.head_weights()))
    expected = dqn.average(dqn.normaliser(torch.from_numpy(columns["inputs"][:1])))[0]
    np.testing.assert_allclose(head.output(episode.decisions[0]), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("is_behind", [False, True])
def test_dqn_searches_at_random_until_three_whole_episodes_have_paid_differently(is_behind):
    dqn, _, episode, _ = recorded("dqn", train={"updates_per_step": 2})
    is_searching, counters = [], Counters()
    for index, extra in enumerate((0, 0, 1, 5, 0, 2, 3)):
        frames = [replace(frame, reward=extra) for frame in episode.frames]
        ending = "cut_short" if extra == 5 else episode.ending
        for _ in range(2):  # as after a resume
            dqn.add_episode(replace(episode, index=index, frames=frames, ending=ending))
        dqn.skip_update(counters) if is_behind else dqn.update(counters, np.random.default_rng(0))
        is_searching.append(dqn.head_weights()["is_searching"][0])
    assert is_searching == [1, 1, 1, 1, 1, 1, 0]


def test_a_round_of_dqns_updates_draws_on_many_parts_of_long_episodes():
    dqn, columns, episode, _ = recorded("dqn")
    long = {name: np.concatenate([column[:1]] * 1000) for name, column in columns.items()}
    for _ in range(5):
        dqn._keep(episode, long)
    sample = dqn.replay.sample(1024, np.random.default_rng(0))
    assert (sample["goes_on"] == 0).sum() >= 32


def test_ppos_horizon_and_rollouts_grow_with_its_data_unless_they_are_stated():
    train, stated = (resolve([settings("ppo", train=t)]).train for t in ({}, {"gamma": 0.9}))
    frames = (0, 15_000, 60_000, 10**7)
    assert [train.at(0, n).gamma for n in frames] == pytest.approx([0.98, 0.98, 0.995, 0.999])
    assert {stated.at(0, n).gamma for n in frames} == {0.9}
    assert {stated.rollout_at(n) for n in frames} == {30}
    default = resolve([{"environment": {"name": "CartPole-v1"}, "train": {"algorithm": "ppo"}}])
    assert [default.train.rollout_at(n) for n in frames] == [128, 234, 937, 16_384]


def test_ppos_rollouts_grow_with_its_steps_and_not_its_frames():
    train = {"rollout_steps": "auto", "epochs": 1}
    ppo, columns, episode, _ = recorded("ppo", train=train, timing={"stride": 5})
    for _ in range(-(-128 // len(columns["reward"]))):
        ppo.add_episode(episode)
    assert not ppo.update(Counters(frames=5 * 64 * 200), np.random.default_rng(0))
    assert ppo.update(Counters(frames=5 * 64 * 128), np.random.default_rng(0))


def test_rereading_the_recordings_discounts_each_as_it_was_at_first(monkeypatch):
    monkeypatch.setattr("smoothrl.config.schema.learning._FRAMES_PER_HORIZON_STEP", 0.1)
    improve("dqn", out="saved", train={"episodes": 8, "gamma": "auto"})
    shutil.copytree("saved", "reread")
    (replay,) = Path("reread").rglob("replay.safetensors")
    replay.unlink()
    heads = []
    for folder in ("saved", "reread"):
        smoothrl.improve(config={"train": {"episodes": 14}}, resume=folder, progress=False)
        heads.append((registry := RunFolder(Path(folder)).registry()).load(registry.latest))
    assert heads[0].episodes > 8
    np.testing.assert_equal(*(dict(head.tensors) for head in heads))


def test_a_pretrained_policy_keeps_the_sizes_and_the_horizon_that_it_ended_with(monkeypatch):
    monkeypatch.setattr("smoothrl.config.schema.learning._FRAMES_PER_HORIZON_STEP", 0.1)
    improve("ppo", out="sim", train={"episodes": 6, "actor_hidden": [5]})
    registry = RunFolder(Path("sim")).registry()
    frames, stated = registry.record(registry.latest)["frames"], settings("ppo")
    stated["train"] = {"algorithm": "ppo", "init_from": "sim", "episodes": 1}
    smoothrl.improve(config=stated, out="device", progress=False)
    train = resolve([RunFolder(Path("device")).read_settings()]).train
    assert (train.actor_hidden, train.rollout_steps) == ([5], 30)
    assert train.gamma == pytest.approx(1 - 0.1 / frames)


def test_a_rare_and_random_reward_raises_dqns_value_far_above_the_median():
    dqn, columns, _, _ = recorded("dqn")
    inputs = torch.from_numpy(columns["inputs"][:1]).expand(50, -1)
    batch = {"inputs": inputs, "ran": torch.zeros(50, 1).long()}
    for _ in range(300):
        dqn.descend(batch | {"target": (torch.arange(50) < 10).float()}, 5e-3)
    assert 0.08 < dqn.online(inputs)[0, 0] < 0.2
