import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import Bench, fake_settings, space_of, start, wait_until
from smoothrl.config.schema import TimingConfig
from smoothrl.monitoring.analysis.history import DAMAGED
from smoothrl.monitoring.analysis.summary import against_base
from smoothrl.monitoring.loggers.terminal import Terminal
from smoothrl.monitoring.progress import Plan, Progress
from smoothrl.monitoring.snapshot import status_on_disk
from smoothrl.records.episode_summary import summarise_episode
from smoothrl.records.events import EpisodeEnded, StateChanged
from smoothrl.records.signals import Accepted
from smoothrl.storage.run_folder import RunFolder

A_TRIAL = replace(DAMAGED, ending="terminated", ticks=10)


def test_it_shows_episodes_success_missed_ticks_and_the_time_left(capsys, monkeypatch):
    episode = summarise_episode(
        Bench().play(), TimingConfig(control_hz=30), space_of("position"), np.ones(3, bool)
    )
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    plan = Plan(trials=10, training=30, done={"base": 10}, phases=("base", "train", "final"))
    with Terminal(progress := Progress(plan), shown=True) as terminal:
        for i in range(4):
            now[0] += 3
            noted = replace(episode, success=i == 0, missed_ticks=2)
            progress.log(EpisodeEnded("train", noted))
            terminal.log(EpisodeEnded("train", noted))
    line = " ".join(capsys.readouterr().err.splitlines()[0].split())
    assert line == "Training, 4 of 30, 1:48 left: recent success 25.0%, missed ticks 8"


@given(st.integers(0, 3), st.integers(0, 3), st.integers(1, 3), st.integers(0, 5))
def test_each_phase_counts_up_to_its_own_total(trials, warmup, episodes, inherited):
    plan = Plan(trials, warmup + episodes, warmup, phases=("base", "train", "final"))
    (progress := Progress(plan)).log(Accepted(inherited))
    totals = {"base": trials, "warmup": max(0, warmup - inherited), "train": episodes}
    for phase, total in (totals | {"final": trials}).items():
        for done in range(total):
            assert list(progress.current().values())[:3] == [phase, done, total]
            progress.log(EpisodeEnded(phase.replace("warmup", "train"), A_TRIAL))
    assert progress.current()["seconds_left"] is None


def test_a_pause_does_not_lengthen_the_time_that_is_left(monkeypatch):
    now, progress = [1.0], Progress(Plan(1000))
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    for state, seconds in (("running", 5), ("paused", 900), ("running", 5)):
        progress.log(StateChanged(state))
        now[0] += seconds
        if state == "running":
            progress.log(EpisodeEnded("trials", A_TRIAL))
    assert progress.current()["text"] == "Trials, 2 of 1000, 1:23:10 left"


@pytest.mark.parametrize(
    ("ours", "base", "verdict"),
    # Newcombe (1998) gives 0.05 to 0.33 for the difference of the first pair.
    [((56, 70), (48, 80), "better"), ((48, 80), (56, 70), "worse"), ((6, 8), (3, 8), "undecided")],
)
def test_better_than_the_base_is_said_only_beyond_chance(ours, base, verdict):
    sets = ([replace(A_TRIAL, success=i < k) for i in range(n)] for k, n in (ours, base))
    assert against_base(*sets, True, "")["verdict"] == verdict


def test_a_run_that_is_ending_never_looks_as_if_it_were_starting_or_killed():
    Path("config.yaml").write_text(json.dumps(fake_settings(timing={"clock": "wall"})))
    run, seen = RunFolder(Path("run")), []
    with start("train", "--config", "config.yaml", "--out", "run") as process:
        wait_until(lambda: len(run.training))
        while process.poll() is None:
            seen.append(status_on_disk(run))
            time.sleep(0.01)
    assert {"running", "ended"} <= {status["state"] for status in seen}
    assert "starting" not in {status["state"] for status in seen}
    assert {status.get("outcome") for status in seen} == {None, "done"}
