"""What an episode's corrections add up to, through the real loop."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import smoothrl
from fakes import Counter
from helpers import Bench
from smoothrl.algorithms.residual.head import ResidualHead
from smoothrl.algorithms.smoothrl.head import ChunkHead
from smoothrl.control.head import Exploration
from smoothrl.policies.pipeline import Pipeline
from smoothrl.policies.query import Query
from smoothrl.records.episode import Episode
from smoothrl.serving.corrected import CorrectedPolicy

BOUND = 0.05
STRIDE = 3


class Arm(Counter):
    """It reports where its first two joints are, and goes this share of the way in a frame."""

    def __init__(self, is_delta=False, following=1.0, frames=200):
        super().__init__(frames=frames)
        self.is_delta = is_delta
        self.following = following
        self.path = [np.zeros(3, np.float32)]

    def step(self, action):
        pose = self.path[-1]
        self.path.append(pose + (action if self.is_delta else self.following * (action - pose)))
        return super().step(action)

    def observe(self):
        return self.path[-1][:2]


class Holder:
    """It stays at what it was last told, at what the arm reports, or at zero."""

    def __init__(self, holds, speed=0.0):
        self.holds = holds
        self.speed = speed
        self.metadata = {"accepts_committed": holds == "committed"}

    def infer(self, obs):
        pose = np.zeros(3)
        if self.holds == "state":
            pose[:2] = obs["state"]
        if "committed_actions" in obs:
            pose = obs["committed_actions"][-1] - STRIDE * self.speed
        return {"actions": pose + self.speed * np.arange(1, 13)[:, None]}


class Pushing(smoothrl.Head):
    def correct(self, decision, row, state):
        return np.array([BOUND, -BOUND, BOUND])


class AlwaysPushing(Pushing):
    is_reactive = True


def path_of(arm, base, head, seed=0, latencies=(), **sections):
    mode = "delta" if arm.is_delta else "position"
    bench = Bench(
        arm, base, environment={"action_mode": mode}, train={"residual_bound": BOUND}, **sections
    ).script_latencies(latencies)
    bench.head = head(bench.spec, None, Exploration(1.0, 0.9, np.random.default_rng(seed)))
    bench.head.choices["exploration"] = 1.0
    bench.play()
    return np.array(arm.path)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 999),
    head=st.sampled_from([ResidualHead, ChunkHead, Pushing, AlwaysPushing]),
    holds=st.sampled_from(["committed", "state", "zero"]),
    following=st.sampled_from([1.0, 0.3]),
    seam_frames=st.sampled_from([0, 9]),
    latencies=st.lists(st.integers(0, 16), max_size=8),
)
def test_beside_a_base_that_stands_still_the_arm_stays_within_the_bound(
    seed, head, holds, following, seam_frames, latencies
):
    arm = Arm(following=following, frames=100)
    path = path_of(arm, Holder(holds), head, seed, latencies, model={"seam_frames": seam_frames})
    assert 0 < np.abs(path).max() <= BOUND * 1.001


@pytest.mark.parametrize("head", [ResidualHead, ChunkHead, Pushing, AlwaysPushing])
def test_a_deltas_corrections_add_up_to_a_stride_of_the_bound(head):
    path = path_of(Arm(is_delta=True), Holder("zero"), head)
    assert np.abs(path).max() == pytest.approx(STRIDE * BOUND, rel=1e-3)


def test_a_steady_correction_lasts_where_the_base_does_not_carry_it_on():
    path = path_of(Arm(), Holder("zero"), AlwaysPushing)
    np.testing.assert_allclose(path[STRIDE + 1 :] / [BOUND, -BOUND, BOUND], 1, rtol=1e-5)


def test_the_room_grows_with_the_bases_own_motion():
    speed = 0.002
    path = path_of(Arm(), Holder("committed", speed), Pushing)
    own = speed * (len(path) - 1)
    assert 1.9 * own < path[-1, 0] <= (2 * own + BOUND) * 1.001
    assert path[:, 1].min() >= -BOUND - (STRIDE - 1) * speed  # a chunk's stride counts at once


def test_a_head_that_imitates_may_go_as_far_as_a_demonstration_did_but_only_by_deltas():
    class Imitating(AlwaysPushing):
        reach = 1.0

    by_deltas = path_of(Arm(is_delta=True), Holder("zero"), Imitating)
    assert np.abs(by_deltas).max() == pytest.approx(1 + STRIDE * BOUND, rel=1e-3)
    assert np.abs(path_of(Arm(), Holder("committed"), Imitating)).max() == pytest.approx(BOUND)


def test_max_drift_is_in_bounds():
    path = path_of(Arm(), Holder("committed"), Pushing, safety={"max_drift": 4})
    assert np.abs(path).max() == pytest.approx(4 * BOUND)


class Person:
    """From frame 30 to 44, they take the arm to 0.5, or add that much."""

    def __init__(self, arm):
        self.arm = arm

    def reset(self):
        pass

    def read(self, proposed, held):
        frames = len(self.arm.path) - 30
        return np.full(3, min(0.5, 0.05 * frames), np.float32) if 0 < frames <= 15 else None


def steered_path(holds, mode, seam_frames=0):
    arm = Arm(frames=120)
    bench = Bench(
        arm,
        Holder(holds),
        environment={"action_mode": "position"},
        train={"residual_bound": BOUND},
        model={"seam_frames": seam_frames},
        intervention={"mode": mode},
    )
    head = AlwaysPushing(bench.spec)
    bench.loop.run(Episode(0, 0, 0, 0), head, teleoperator=Person(arm), for_learning=True)
    return np.array(arm.path)[45:, :2]


@pytest.mark.parametrize("seam_frames", [0, 9])
@pytest.mark.parametrize(
    ("holds", "mode"), [("committed", "absolute"), ("state", "absolute"), ("committed", "residual")]
)
def test_a_persons_motion_makes_no_room(holds, mode, seam_frames):
    path = steered_path(holds, mode, seam_frames)
    assert np.abs(path - 0.5).max() == pytest.approx(BOUND, rel=1e-3)


def test_a_base_that_goes_back_after_a_takeover_does_so_smoothly():
    path = steered_path("zero", "absolute")
    assert np.abs(np.diff(path, axis=0)).max() < 2 * BOUND
    np.testing.assert_allclose(path[-1], [BOUND, -BOUND], atol=1e-3)


def served_path(holds, is_delta=False, commits=True):
    """A client runs a stride of each chunk. One that commits nothing runs the whole of it."""
    arm = Arm(is_delta)
    mode = "delta" if is_delta else "position"
    bench = Bench(
        arm, Holder(holds), environment={"action_mode": mode}, train={"residual_bound": BOUND}
    )
    watcher = SimpleNamespace(spec=bench.spec, head_type=Pushing, version=None)
    server = CorrectedPolicy(Pipeline(bench.base, bench.config.model), watcher, max_drift=1)
    arm.reset()
    memory = {}
    committed = None
    for _ in range(30):
        query = Query({"state": arm.observe()}, committed=committed, memory=memory)
        (answer,) = server.infer([query])
        rows = answer["actions"]
        if commits:
            committed = rows[STRIDE : 2 * STRIDE]
            rows = rows[:STRIDE]
        for row in rows:
            arm.step(row)
    return np.array(arm.path)


@pytest.mark.parametrize("commits", [True, False])
@pytest.mark.parametrize("holds", ["committed", "state", "zero"])
def test_a_server_keeps_the_bound_too(holds, commits):
    assert np.abs(served_path(holds, commits=commits)).max() == pytest.approx(BOUND, rel=1e-3)


@pytest.mark.parametrize("commits", [True, False])
def test_a_server_keeps_a_deltas_bound_too(commits):
    path = served_path("zero", is_delta=True, commits=commits)
    assert np.abs(path).max() == pytest.approx(STRIDE * BOUND, rel=1e-3)


def test_the_room_that_a_bases_jitter_makes_does_not_grow_with_time():
    class Jittery(Holder):
        def infer(self, obs):
            self.sign = -getattr(self, "sign", 1)
            return {"actions": super().infer(obs)["actions"] + 0.002 * self.sign}

    path = path_of(Arm(frames=300), Jittery("committed"), Pushing)
    assert BOUND <= np.abs(path).max() <= BOUND + 4 * 0.002
