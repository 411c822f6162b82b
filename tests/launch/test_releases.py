"""From the learner's actor to the robot's slots."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import smoothrl
from fakes import Counter, Lottery
from helpers import cli, fake_settings, files_in, wait_until
from live import HARDWARE, Live, calls
from smoothrl.config.settings import merge
from smoothrl.storage.run_folder import RunFolder

RUN = RunFolder(Path("run"))


def improve(env=None, out="run", episodes=6, **sections):
    sections = {"eval": {"episodes": 0}, **sections}
    sections["train"] = {"episodes": episodes, **sections.get("train", {})}
    return smoothrl.improve(env, None, fake_settings(**sections), out=out, progress=False)


def publish_a_bad_version(to="current"):
    """Its correction is at the bound, on which the Lottery succeeds only half the time."""
    registry = RUN.registry()
    head = registry.load(registry.latest)
    tensors = {**head.tensors, "layers.2.bias": np.full(3, 9, np.float32)}
    registry.publish(
        replace(head, version=head.version + 1, tensors=tensors), to, {"updates": 0, "gate": None}
    )
    return head.version + 1


def lottery_with_a_bad_version(episode, to="current"):
    def meddle(frame, _):
        if (env.episode, frame) == (episode, 0):
            env.bad = publish_a_bad_version(to)
        return {}

    env = Lottery(6, info=meddle)
    return env


QUIET = {"noise": {"start": 0, "end": 0}, "lr": 1e-9}


def test_versions_are_published_every_so_many_episodes_and_once_more_at_the_end():
    episodes = [6, 10, 12]
    assert improve(episodes=10, release={"every": 4, "note": "trial"})["final"]["version"] == 3
    records = [RUN.registry().record(version + 1) for version in range(len(episodes))]
    assert [record["episodes"] for record in records] == episodes
    assert [record["parent"] for record in records] == list(range(len(episodes)))
    assert records[0].items() >= {"note": "trial", "frames": 20 * episodes[0]}.items()
    assert records[0]["settings"]["train"]["lr"] == 2e-3
    assert records[0]["device"]["learner"] == "cpu"


def test_the_gate_keeps_a_version_that_does_worse_in_simulation_from_the_robot():
    gate = {"episodes": 30, "environment": "fakes:Lottery", "kwargs": {"frames": 6}}
    env = Counter(info=lambda *_: {"is_success": True})
    summary = improve(
        env,
        episodes=12,
        release={"gate": gate, "every": 12},
        train={"lr": 1, "anchor_weight": 0, "updates_per_episode": 20},
    )
    record = RUN.registry().record(1)
    assert (record["to"], record["gate"]["trials"], summary["final"]["version"]) == (None, 30, 0)
    assert len(env.sent) == 14 * 20  # none of the gate's trials was on the robot
    assert (
        improve(out="calm", release={"gate": gate, "every": 6}, train=QUIET)["final"]["version"]
        == 1
    )


def test_the_robot_rolls_back_a_bad_version_by_itself_and_holds_the_good_one(capsys):
    env = lottery_with_a_bad_version(82)  # by when version 1 has had its 20 episodes
    improve(env, episodes=110, release={"every": 50, "hold_episodes": 40}, train=QUIET)
    versions = [summary.version for summary in RUN.training.summaries()]
    assert 4 <= versions.count(env.bad) <= 20
    assert set(versions[82 + versions.count(env.bad) :]) == {1}
    assert RUN.registry().latest > env.bad
    assert "rolled back to version 1" in capsys.readouterr().err
    assert "rolled back" in cli("versions", "run").stdout


def test_a_canary_gets_its_share_and_is_promoted_or_dropped_by_comparison():
    env = lottery_with_a_bad_version(190, "canary")
    improve(env, episodes=300, release={"every": 100, "canary_share": 0.25}, train=QUIET)
    versions = [summary.version for summary in RUN.training.summaries()]
    assert (versions[102:178].count(1), versions[182:190]) == (19, [1] * 8)
    assert 4 <= versions.count(env.bad) <= 20
    history = json.loads(cli("versions", "run", "--json").stdout)["history"]
    assert [(event["version"], event["passed"]) for event in history[:2]] == [(1, True), (2, False)]


def test_commands_change_what_eval_and_a_live_robot_run():
    improve(episodes=3, timing={"control_hz": 50})
    assert cli("promote", "run", "1", "--note", "why not").stdout == "current 1, last good 3\n"
    assert (
        smoothrl.evaluate("run", config={"eval": {"episodes": 1}}, progress=False)["version"] == 1
    )
    with Live(command="run run") as live:
        for command, version in (("rollback run", 3), ("pin run base", 0), ("promote run 2", 2)):
            assert cli(*command.split()).returncode == 0
            wait_until(lambda version=version: live.status()["version"] == version)
    listing = cli("versions", "run").stdout
    assert "promote 1, by command: why not" in listing
    assert cli("pin", "run", "9").returncode == 2


def test_checkpoints_are_pruned_and_a_corrupt_one_is_refused_with_the_one_before_it():
    often = {"save_interval_sec": 1e-6, "checkpoint_dir": "elsewhere"}
    improve(out="whole", logging=often)
    smoothrl.improve(config={"train": {"episodes": 8}}, resume="whole", progress=False)
    improve(logging=often)
    *_, older, newest = saved = sorted(Path("elsewhere").glob("run-*/*.safetensors"))
    assert [path.stem[-1] for path in saved] == ["6", "7", "8"]
    newest.write_bytes(newest.read_bytes()[:-4] + b"torn")
    more = {"train": {"episodes": 8}}
    with pytest.raises(
        smoothrl.InputError, match=f"{newest.name} is not .* --resume .*{older.name}"
    ):
        smoothrl.improve(config=more, resume="run", progress=False)
    shutil.copy(next(Path("elsewhere").glob("whole-*/*.safetensors")), newest)
    with pytest.raises(smoothrl.InputError, match="another run"):
        smoothrl.improve(config=more, resume="run", progress=False)
    assert smoothrl.improve(config=more, resume=older, progress=False)["episodes"] == 10
    assert files_in("run/heads") == files_in("whole/heads")


def test_a_resume_takes_what_is_whole_of_a_torn_recording_and_says_so(capsys):
    improve()
    path = Path("run/recordings/train/000003.mcap")
    path.write_bytes(path.read_bytes()[:6000])
    smoothrl.improve(config={"train": {"episodes": 7}}, resume="run", progress=False)
    assert "000003.mcap is torn; it was read up to its last whole record" in capsys.readouterr().err


def test_logs_rotate():
    improve(episodes=40, logging={"max_log_mb": 0.001, "keep_logs": 2})
    logs = {name: data for name, data in files_in("run/logs").items() if "tfevents" not in name}
    assert set(logs) == {"run.log", "run.log.1", "run.log.2"}
    assert max(map(len, logs.values())) <= 1049


def test_a_deployed_robot_rolls_back_to_the_version_that_training_ended_with():
    improve(Lottery(6), episodes=60, train=QUIET)
    bad = publish_a_bad_version()
    config = {"timing": {"clock": "virtual"}}
    result = smoothrl.deploy("run", Lottery(6), config=config, episodes=30, progress=False)
    assert bad in result["versions"] and result["version"] < bad


def test_a_resume_remembers_how_large_the_last_change_was():
    env = lottery_with_a_bad_version(75)
    improve(env, episodes=75, release={"every": 50}, train=QUIET)
    registry = RUN.registry()
    registry.promote(env.bad, "test")  # the end of training has published past it
    registry.mark_good(1)
    smoothrl.improve(Lottery(6), config={"train": {"episodes": 100}}, resume="run", progress=False)
    assert [summary.version for summary in RUN.training.summaries()].count(env.bad) <= 8


def test_the_gate_never_takes_the_robot_for_its_simulation():
    config = merge(HARDWARE, {"release": {"gate": {"episodes": 2, "environment": "fakes:Counter"}}})
    status, err = Live(config).end()
    assert (status, "is the robot itself" in err, "step" in calls()) == (2, True, False)


def test_a_lost_digest_or_recording_does_not_block_a_resume(capsys):
    improve(eval={"episodes": 2})
    before = RUN.training.summaries()
    Path("run/recordings/train/000003.json").write_bytes(b"")
    Path("run/recordings/train/000004.mcap").unlink()
    for name in ("train/000007", "base/000000"):
        os.truncate(f"run/recordings/{name}.mcap", 800)
    assert RUN.training.summaries() == before
    smoothrl.improve(config={"train": {"episodes": 7}}, resume="run", progress=False)
    assert "000004.mcap is not a readable recording" in capsys.readouterr().err


def test_heads_without_their_registry_are_never_overwritten():
    improve()
    Path("run/registry.jsonl").unlink()
    with pytest.raises(smoothrl.InputError, match=r"registry\.jsonl is missing"):
        smoothrl.improve(resume="run", progress=False)
