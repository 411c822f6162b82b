"""A base that reads several frames gets the real ones."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smoothrl
from fakes import Counter, Labeller
from helpers import Bench, fake_settings
from servers import Server
from smoothrl.control.history import ObservationHistory
from smoothrl.core.errors import InputError
from smoothrl.storage.run_folder import RunFolder


class LooksBack(Labeller):
    """Its features are the frames that it was shown."""

    def __init__(self, indices=(-5, -1, 0), key="state"):
        super().__init__()
        self.metadata["observation_delta_indices"], self.key = indices, key

    def infer(self, obs):
        self.seen.append(obs)
        frames = [each[self.key][1] for each in (*obs["observation_history"], obs)]
        return {"actions": np.zeros((16, 3)), "features": frames}


class Reuses(Counter):
    """It writes each observation over the last, as a driver's buffer does."""

    buffer = np.zeros(2, np.float32)

    def observe(self):
        self.buffer[:] = super().observe()
        return self.buffer


def expected(frame):
    return [max(0, frame - 5), max(0, frame - 1), frame]


@given(st.sets(st.integers(1, 12), min_size=1), st.integers(1, 40))
def test_each_age_gets_its_frame_and_no_more_is_kept(ages, frames):
    history = ObservationHistory(ages := sorted(ages, reverse=True))
    for frame in range(frames):
        history.keep(frame, lambda frame=frame: frame)
        assert history.before(frame + 1) == [max(0, frame + 1 - age) for age in ages]
        assert history.before(frame) == [max(0, frame - age) for age in ages if frame]
        assert len(history._kept) <= ages[0] + 1


@pytest.mark.parametrize("timing", [{"budget": 0}, {"budget": 3}, {"latency_ms": 150}])
def test_earlier_frames_are_mapped_and_never_come_from_the_last_episode(timing):
    base = LooksBack(key="joints")
    bench = Bench(Reuses(truncate=True), base, timing=timing, model={"inputs": {"joints": "state"}})
    bench.loop.reset(0)
    bench.loop.probing.probe()
    bench.head = type(bench.head)(replace(bench.spec, feature_size=3))
    bench.play()
    base.seen.clear()
    decisions = bench.play().decisions
    assert decisions[-1].frame == 20
    assert [d.features.tolist() for d in decisions] == [expected(d.frame) for d in decisions]
    assert {each["joints"][0] for obs in base.seen for each in obs["observation_history"]} == {2}


def test_a_served_base_and_the_demonstrations_get_their_history_too():
    states = np.stack([np.zeros(13), np.arange(13)], axis=1)
    np.savez("demo.npz", observations=states, actions=np.zeros((12, 3)))
    base = LooksBack()
    smoothrl.improve(Counter(), base, config=fake_settings(train={"demos": "demo.npz"}), out="a")
    shown = [[o["state"][1] for o in (*obs["observation_history"], obs)] for obs in base.seen]
    assert all(frames == expected(frames[-1]) for frames in shown)

    Path("looks.py").write_text(Path(__file__).read_text())
    with Server("looks:LooksBack") as server:
        smoothrl.improve(config=fake_settings(model={"path": server.url}), out="b")
        wrong = {"state": [0, 0], "observation_history": [{"state": [0, 0]}]}
        status, answer = server.http("/infer", {"obs": wrong})
    assert status == 422 and "the base reads 2" in str(answer)
    decisions = RunFolder(Path("b")).training.read(1).decisions
    assert [d.features.tolist() for d in decisions] == [expected(d.frame) for d in decisions]


def test_a_frame_in_the_future_is_refused():
    with pytest.raises(InputError, match="observation_delta_indices"):
        smoothrl.improve(Counter(), LooksBack([0, 1]), config=fake_settings())
