import time
from dataclasses import replace

import numpy as np

from helpers import Bench, space_of
from smoothrl.core.config import TimingConfig
from smoothrl.core.episode_summary import summarise_episode
from smoothrl.core.events import EpisodeEnded
from smoothrl.monitoring.progress import Plan, Progress
from smoothrl.monitoring.terminal import Terminal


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
