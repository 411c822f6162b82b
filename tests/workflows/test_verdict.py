"""A run deploys its head only on evidence."""

import base64
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from verdict_fakes import Touchy, break_the_learner

import smoothrl
from helpers import fake_settings, wait_until
from live import HARDWARE, Live
from smoothrl.algorithms.residual.head import ResidualHead
from smoothrl.cli import output, releases
from smoothrl.config.settings import merge, validate
from smoothrl.monitoring import client
from smoothrl.monitoring.analysis.history import History
from smoothrl.monitoring.analysis.summary import against_base
from smoothrl.monitoring.dashboard.pair_start import PairStart
from smoothrl.monitoring.snapshot import status_on_disk
from smoothrl.perception.images import from_jpeg
from smoothrl.run.pairs import Pair, Pairing
from smoothrl.run.verdict import judge, verdict_of
from smoothrl.serving.corrected import RegistryWatcher
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows import exports

RUN = RunFolder(Path("run"))
IN_SIMULATION = {"environment": {"sim": True}}
ON_HARDWARE = merge(
    HARDWARE,
    {
        "timing": {
            "clock": "wall",
        },
        "control": {"operator": False},
        "monitors": {"idle_share": None},
    },
)


@pytest.fixture(autouse=True)
def broken_learner(monkeypatch):
    break_the_learner(monkeypatch)


def settings(trials, **rates):
    return fake_settings(
        environment={"name": "verdict_fakes:Touchy", "kwargs": rates},
        model={"path": "verdict_fakes:Still", "encoder": "none"},
        train={
            "algorithm": "smoothrl",
            "episodes": 1,
            "residual_bound": 0.05,
            "noise": {"start": 0, "end": 0},
        },
        timing={"control_hz": 100},
        eval={"episodes": trials},
    )


def improve(trials, env=None, **rates):
    return smoothrl.improve(env, config=settings(trials, **rates), out="run", progress=False)


def test_a_head_at_0_percent_leaves_the_base_deployed_and_everything_says_so(capsys):
    summary = improve(20)
    verdict = summary["verdict"]
    assert summary["base"]["success"] >= 0.85
    assert summary["final"]["success"] == 0
    assert (verdict["verdict"], verdict["version"], summary["deployed"]) == ("worse", 1, 0)
    output.print_run(summary, RUN.path, as_json=False)
    printed = capsys.readouterr().out
    assert verdict["text"] in printed
    assert "deploy:" not in printed
    assert status_on_disk(RUN)["against_base"] == verdict
    assert verdict["text"].replace("'", "&#39;") in RUN.report_file.read_text()

    assert smoothrl.deploy("run", episodes=1, progress=False)["version"] == 0
    assert verdict["text"] in capsys.readouterr().err
    assert RegistryWatcher(RUN, ResidualHead, print).version is None
    exported = exports.head(RUN.path, None, Path("base"))
    assert (exported["version"], exported["verdict"]) == (0, verdict)
    assert smoothrl.evaluate("base", progress=False) == summary["base"]

    assert RegistryWatcher(RUN, ResidualHead, print, named=1).version.version == 1
    exports.head(RUN.path, "1", Path("head"))
    assert verdict_of(RunFolder(Path("head"))).deployed == 1
    releases.promote(RUN.path, "1")
    assert (RUN.result()["deployed"], RUN.result()["verdict"]["verdict"]) == (1, "worse")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("task", ["throw", "pen-cap"])
def test_a_broken_learner_leaves_a_tasks_base_deployed(task, seed):
    train = {"algorithm": "smoothrl", "seed": seed, "warmup_episodes": 1, "episodes": 1}
    train |= {"critic_warmup_updates": 1, "updates_per_episode": 1}
    config = {"train": train, "eval": {"episodes": 6}, "logging": {"backends": []}}
    summary = smoothrl.improve(task, config=config, out="run", progress=False)
    assert (summary["final"]["version"], summary["verdict"]["pairs"]) == (1, 6)
    assert summary["deployed"] == 0


def test_compare_settles_an_undecided_run_and_an_export_carries_the_pairs():
    summary = improve(3, alone=0, pushed=1)
    assert (summary["verdict"]["verdict"], summary["deployed"]) == ("undecided", 1)
    assert RUN.registry().last_good == 0
    robot = Touchy(alone=0, pushed=1)
    result = smoothrl.compare("run", robot, config=IN_SIMULATION, pairs=50, progress=False)
    assert (result["verdict"], result["pairs"]) == ("better", 7)
    assert robot.seeds[-8::2] == robot.seeds[-7::2]
    assert (
        len({pair.number for pair in RUN.recordings("final-sim-pairs-v1").summaries()} - {0, 1, 2})
        == 4
    )
    assert RUN.result()["verdict"] == status_on_disk(RUN)["against_base"]
    assert (status_on_disk(RUN)["outcome"], RUN.registry().last_good) == ("done", 1)

    exports.head(RUN.path, None, Path("head"))
    shutil.rmtree("run")
    assert smoothrl.compare("head", pairs=2, progress=False)["pairs"] == 9
    with pytest.raises(smoothrl.InputError, match="pairs must be"):
        smoothrl.compare("head", pairs=0)
    releases.rollback(Path("head"))
    assert verdict_of(RunFolder(Path("head"))).deployed == 0
    with pytest.raises(smoothrl.InputError, match="no head to compare"):
        smoothrl.compare("head")


def test_a_promotion_during_the_final_trials_does_not_lose_them():
    def promote(frame, _):
        if frame == 0 and len(RUN.evaluation(1)) == 2:
            RUN.registry().promote(0, "test")
        return {}

    robot = Touchy(alone=0, pushed=1)
    robot.info = promote
    summary = improve(8, robot)
    assert (summary["final"]["version"], summary["final"]["trials"]) == (1, 8)
    assert (summary["verdict"]["verdict"], summary["deployed"]) == ("better", 0)


def test_an_unmeasured_head_is_taken_unless_training_speaks_against_it(capsys):
    assert improve(0)["deployed"] == 1
    assert exports.head(RUN.path, None, Path("head"))["version"] == 1
    assert "version 1 is unmeasured" in capsys.readouterr().err
    longer = {"train": {"warmup_episodes": 12, "episodes": 8}, "release": {"rollback_drop": None}}
    summary = smoothrl.improve(config=merge(settings(0), longer), out="longer", progress=False)
    assert (summary["final"]["version"], summary["deployed"]) == (8, 0)


def test_pairs_on_hardware_replace_the_simulated_ones_and_stop_once_the_answer_is_clear():
    assert improve(8, alone=0, pushed=1)["verdict"]["verdict"] == "better"
    config = merge(ON_HARDWARE, {"environment": {"kwargs": {"alone": 1, "pushed": 0}}})
    result = smoothrl.compare("run", config=config, pairs=20, progress=False)
    assert (result["verdict"], result["pairs"], result["deployed"]) == ("worse", 7, 0)
    assert (RUN.result()["base"]["success"], RUN.result()["final"]["trials"]) == (1, 7)


def test_training_on_hardware_ends_with_a_blind_pair_whose_start_the_dashboard_shows():
    robot = {"environment": {"name": "verdict_fakes:Touchy"}, "model": {"encoder": "none"}}
    short = {"train": {"warmup_episodes": 1, "episodes": 1}, "eval": {"episodes": 1}}
    pairs = RUN.recordings("final-pairs-v1")
    with Live(HARDWARE, robot, short) as live:

        def run_one(recordings, count):
            live.wait_for("waiting")
            live.start_until(lambda: len(recordings) == count)

        def cameras():
            return client.call("run", "/dashboard/cameras")["cameras"]

        run_one(RUN.training, 1)
        run_one(RUN.training, 2)
        run_one(pairs, 1)
        live.wait_for("waiting")
        status = live.status()
        assert (status["version"], status["base"]["trials"], status["final"]["trials"]) == (
            None,
            0,
            0,
        )
        wait_until(lambda: any("start" in camera for camera in cameras()), 20)
        assert client.call("run", "/dashboard/episodes?set=final-pairs-v1")["rows"] == []
        with pytest.raises(smoothrl.SmoothRLError, match="hidden until"):
            client.call("run", "/dashboard/episode?set=final-pairs-v1&index=0")
        assert "final episode=0 ending=" in Path("run/logs/run.log").read_text()
        run_one(pairs, 2)
        exit_status, told = live.end()
    assert exit_status == 0, told
    assert "pair 1, second trial" in told
    assert [each.folder.name for each in RUN.all_recordings()] == ["final-pairs-v1", "train"]
    assert pairs.read(0).seed == pairs.read(1).seed
    assert {trial.version for trial in pairs.summaries()} == {0, 1}
    assert RUN.result()["verdict"]["pairs"] == 1


def test_half_a_pair_shows_its_start_and_not_its_side():
    improve(0)
    smoothrl.compare("run", pairs=1, progress=False)
    recordings = RUN.recordings("final-sim-pairs-v1")
    recordings.file(1).unlink()
    history = History(RUN, validate(RUN.read_settings()))
    history.refresh()
    assert all(version["is_explored"] for version in history.versions())
    start = from_jpeg(base64.b64decode(PairStart(RUN).pictures(history)["image"]), 10**6)
    place = recordings.read(0).seed % 20
    assert start[12, place + 4, 0] > 200
    assert start[12, (place + 20) % 32, 0] < 50
    assert Pairing(RUN, 1, is_sim=True).next_trial().number == 1  # the scene has changed since


def test_identical_pairs_count_once():
    class Unseeded(Touchy):
        def reset(self, **_):
            self.episode = -1
            return super().reset(seed=0)

    verdict = improve(10, Unseeded(alone=0, pushed=1))["verdict"]
    assert (verdict["verdict"], verdict["pairs"]) == ("undecided", 1)


def test_identical_episodes_are_not_called_better_while_training():
    improve(2)
    trial = RUN.evaluation(0).summaries()[0]
    wins = [replace(trial, success=True, course=str(number)) for number in range(20)]
    losses = [replace(win, success=False) for win in wins]
    assert against_base(wins, losses, True, "lately")["verdict"] == "better"
    assert against_base(wins, losses[:1] * 20, True, "lately")["verdict"] == "undecided"


def test_either_side_goes_first_about_as_often():
    improve(0)
    firsts = [Pairing(RUN, 1, True, first).next_trial().version for first in range(200)]
    assert 60 < sum(firsts) < 140


def test_a_gain_in_return_or_in_other_tasks_does_not_hide_a_clear_loss():
    richer = [Pair(n, "", True, False, 1.0, 2.0) for n in range(10)]
    assert judge(1, richer, by_success=False).verdict == "worse"
    cups = [Pair(n, "cup", False, True, 0.0, 0.0) for n in range(100)]
    mugs = [Pair(n, "mug", True, False, 0.0, 0.0) for n in range(10)]
    finding = judge(1, cups + mugs, by_success=True)
    assert (finding.verdict, finding.is_behind) == ("worse", True)
    assert "of the task mug" in finding.text
