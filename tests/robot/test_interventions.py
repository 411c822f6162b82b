import os
import struct
import time
from collections import deque

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fakes
import smoothrl
from fakes import Counter
from helpers import Bench, Steady, fake_settings, wait_until
from smoothrl.algorithms.smoothrl.head import ChunkHead
from smoothrl.algorithms.smoothrl.transitions import transitions
from smoothrl.core.errors import InputError, SafetyStop
from smoothrl.records.episode import Episode
from smoothrl.robot.teleoperation import Teleoperation

SPEED = 0.01


class Glide:
    """Moves by SPEED a frame: on from the committed actions, or along a path of its own."""

    def __init__(self, follows):
        self.metadata = {"accepts_committed": follows}

    def infer(self, obs):
        path = SPEED * (obs["state"][1] + np.arange(16))[:, None] * np.ones(3)
        committed = obs.get("committed_actions")
        return {"actions": path if committed is None else path + committed[-1] - path[2]}


class Guided(Counter):
    def __init__(self, person, frames=40):
        super().__init__(frames)
        self.person = person

    def get_intervention(self):
        return self.person(self.frame)


def play(env, mode, follows=True, head=ChunkHead, fade_frames=10, **sections):
    intervention = {"mode": mode, "fade_frames": fade_frames}
    bench = Bench(env, Glide(follows), head, intervention=intervention, **sections)
    episode = bench.play()
    path = np.array([frame.executed[0] for frame in episode.frames])
    return episode, path, bench.spec


def nudging(start, end, pace=0.004):
    return Guided(lambda f: np.full(3, pace * (f - start + 1)) if start <= f < end else None, 70)


@given(st.integers(0, 20), st.integers(1, 12))
def test_a_residual_adds_on_exactly_its_frames_and_stays_where_the_base_follows(start, length):
    episode, path, _ = play(nudging(start, start + length), "residual")
    frames = np.arange(70)
    np.testing.assert_allclose(
        path, SPEED * frames + 0.004 * (frames - start + 1).clip(0, length), atol=1e-5
    )
    expected = ["human" if start <= f < start + length else "policy" for f in frames]
    assert [frame.controller for frame in episode.frames] == expected


def test_a_residual_fades_where_the_base_keeps_its_own_path():
    offset = play(nudging(4, 14), "residual", follows=False)[1] - SPEED * np.arange(70)
    np.testing.assert_allclose(offset[13:], 0.04 * 0.9 ** np.arange(57), atol=1e-5)


@pytest.mark.parametrize("follows", [True, False])
@given(st.integers(1, 12), st.integers(1, 12))
def test_after_a_takeover_the_robot_goes_on_from_a_fresh_chunk_without_a_jump(
    follows, start, length
):
    end = start + length
    env = Guided(lambda f: np.full(3, -1.0) if start <= f < end else None, 90)
    episode, path, _ = play(env, "absolute", follows)
    assert (path[start : end + 1] == -1).all()
    assert np.abs(np.diff(path[end:])).max() < (1.01 * SPEED if follows else 0.11)
    assert all(frame.chunk is None or frame.chunk > end for frame in episode.frames[end:])
    assert path[-1] == pytest.approx(-1 + SPEED * (85 - end) if follows else 0.89, abs=0.03)


@pytest.mark.parametrize("mode", ["absolute", "residual", "reported", "gym-hil"])
def test_a_long_takeover_is_learned_as_if_the_head_had_made_it(mode):
    """The person repeats, frame for frame, what a head with u = 0.5 does by itself."""
    own, path, spec = play(Counter(30), "absolute", head=Steady)
    added = path - SPEED * np.arange(30)
    env = {
        "absolute": Guided(lambda f: np.full(3, path[f]) if f >= 3 else None, 30),
        "residual": Guided(lambda f: np.full(3, added[f]) if f >= 3 else None, 30),
        "reported": Counter(
            30, info=lambda f, _: {"intervene_action": [path[f]] * 3} if f >= 3 else {}
        ),
        "gym-hil": Counter(
            30, info=lambda f, _: {"is_intervention": f >= 3, "teleop_action": [path[f]] * 3}
        ),
    }[mode]
    helped = play(env, "residual" if mode == "residual" else "absolute")[0]
    expected, found = (transitions(episode, spec, 0.99, "success") for episode in (own, helped))
    assert found["human"].tolist() == [1] * 9
    for name in ("inputs", "previous", "executed"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-3)


def test_a_residual_past_a_bound_comes_back_to_where_it_started():
    env = Guided(lambda f: np.full(3, 2.0 * (f < 15)) if 4 <= f < 20 else None)
    path = play(env, "residual", safety={"low": -1, "high": 1})[1]
    assert path[14] == 1
    assert path[15] == pytest.approx(0.1, abs=0.1)


def test_what_the_gate_holds_back_does_not_become_the_persons_offset():
    limits = {"safety": {"max_step": SPEED / 2}, "follows": False}
    steered = play(Guided(lambda f: np.zeros(3) if 4 <= f < 30 else None), "residual", **limits)[0]
    np.testing.assert_allclose(
        [f.proposed[0] for f in steered.frames], SPEED * np.arange(40), atol=1e-6
    )


def test_a_held_residual_stays_in_every_dimension_under_smoothed_seams():
    env = Guided(lambda f: np.full(3, 0.5) if f >= 4 else None)
    sections = {"model": {"seam_frames": 10}, "train": {"residual_bound": [0.05, 0.05, 0]}}
    episode, _, spec = play(env, "residual", follows=False, **sections)
    np.testing.assert_allclose(episode.frames[-1].executed, 0.5 + 39 * SPEED, atol=1e-5)
    assert np.abs(transitions(episode, spec, 0.99, "success")["executed"][1:]).max() < 1e-3


def test_a_hand_back_is_smooth_however_long_the_fresh_chunk_takes():
    env = Guided(lambda f: np.full(3, -1.0) if 3 <= f < 7 else None)
    path = play(env, "absolute", follows=False, fade_frames=2, timing={"budget": 6})[1]
    assert np.abs(np.diff(path[7:])).max() < 0.3 < path[-1]


@pytest.mark.parametrize("idle", [None, 0])
def test_a_hand_back_invents_no_discrete_action(idle):
    env, base = Guided(lambda f: 0 if 4 <= f < 8 else None), Glide(False)
    env.action_space, base.infer = (
        gymnasium.spaces.Discrete(6),
        lambda _: {"actions": np.full((16, 1), 5.0)},
    )
    Bench(env, base, safety={"idle_action": idle}).play()
    assert {action for *_, action in env.sent} == {0, 5}
    assert env.sent[-1][2] == 5


def test_an_offset_that_the_robot_adds_itself_is_not_added_twice():
    env = Counter(
        20, info=lambda f, action: {"intervene_action": action + 1} if 4 <= f < 12 else {}
    )
    offset = play(env, "residual")[1] - SPEED * np.arange(20)
    np.testing.assert_allclose(offset, [0] * 4 + [1] * 8 + [0] * 8, atol=1e-5)


@pytest.mark.parametrize("wish", [1.0, [1, 2], [0, np.nan, 0]])
def test_an_intervention_that_is_no_action_never_reaches_the_robot(wish):
    env = Guided(lambda f: wish if f == 2 else None)
    with pytest.raises(SafetyStop, match="not 3 finite numbers"):
        play(env, "residual")
    assert len(env.sent) == 2


def steered(source, events, mode="absolute", **kwargs):
    """How far each frame moved. `events` are called after their frames."""
    env = Counter(
        16, info=lambda f, _: (f in events and events[f](bench.commands.keys) and {}) or {}
    )
    stated = {"source": source, "mode": mode, "kwargs": kwargs, "speed": [0.1, -0.2, 0.3]}
    bench = Bench(env, Glide(True), intervention=stated)
    config = bench.config.model_copy(
        update={"timing": bench.config.timing.model_copy(update={"clock": "wall"})}
    )
    space, bound = bench.loop.safety_filter.space, np.array(bench.head.spec.residual_bound)
    driver = bench.loop._driver
    person = Teleoperation(
        config.intervention, config.timing, driver, space, bench.commands.keys, bound, print
    )
    try:
        bench.loop.run(
            episode := Episode(0, 0, 0, 0), bench.head, for_learning=False, teleoperator=person
        )
    finally:
        person.close()
    moves = np.diff([frame.executed for frame in episode.frames], axis=0, prepend=0)
    return moves, [frame.seq for frame in episode.frames if frame.controller == "human"]


def typing(key):
    return lambda keys: deque.append(keys, key)


def test_a_key_takes_over_until_control_is_handed_back():
    moves, human = steered("keyboard", {3: typing("l"), 9: typing("i")})
    assert human == list(range(4, 10))
    np.testing.assert_allclose(moves[4:10], [[0.1, 0, 0]] * 3 + [[0, 0, 0]] * 3, atol=1e-6)


def test_a_key_nudges_for_a_moment_in_residual_mode():
    moves, human = steered("keyboard", {3: typing("j")}, "residual")
    assert human == [4, 5, 6]
    np.testing.assert_allclose(moves[4:9, 1] - SPEED, [0.2] * 3 + [0] * 2, atol=1e-6)


@pytest.fixture
def pad(tmp_path):
    """A pipe that speaks the kernel's joystick protocol."""
    os.mkfifo(path := tmp_path / "js0")
    with open(path, "r+b", buffering=0) as pipe:
        yield pipe


def pressing(pad, *events):
    return lambda _: pad.write(b"".join(struct.pack("IhBB", 0, *event) for event in events))


def test_a_gamepad_steers_while_its_button_is_held(pad):
    events = {
        1: pressing(pad, (32767, 0x82, 4), (1000, 2, 0)),
        4: pressing(pad, (1, 1, 5)),
        7: pressing(pad, (0, 1, 5)),
    }
    moves, human = steered("gamepad", events, device=str(pad.name))
    assert human == [5, 6, 7]
    np.testing.assert_allclose(moves[5:8], [[0, 0, 0.3]] * 3, atol=1e-6)


def test_a_gamepad_that_is_unplugged_stops_the_robot(pad):
    with pytest.raises(SafetyStop, match="is gone"):
        steered("gamepad", {4: lambda _: pad.close()}, device=str(pad.name))


def test_a_leader_moves_the_robot_from_where_it_is_and_is_disconnected():
    def move(_):
        fakes.Leader.pose, polls = [51, 60, 70], fakes.Leader.polls
        wait_until(lambda: fakes.Leader.polls > polls + 1)

    events = {3: typing("i"), 5: move, 8: typing("i")}
    moves, human = steered("lerobot", events, teleop="fakes:Leader", names=["c", "b", "a"])
    assert human == [4, 5, 6, 7, 8]
    np.testing.assert_allclose(
        moves[4:9], [[0, 0, 0]] * 2 + [[0, 0, 1]] + [[0, 0, 0]] * 2, atol=1e-5
    )
    assert not fakes.Leader.is_connected


@pytest.mark.parametrize(
    ("before", "after", "turned"),
    [
        ([175, 60, 70], [-175, 60, 70], 10),
        ([2, 60, 70], [357, 60, 70], -5),
        ([-98, 60, 70], [99, 60, 70], -3),
        ([3.1, 1, 70], [-3.1, 1, 70], 2 * np.pi - 6.2),
        ([4090, 60, 70], [4, 60, 70], 10),
        ([3.1, 60, 70], [-3.1, 60, 70], -6.2),
        ([100, 60, 70], [0, 60, 70], -100),
        ([2000, 60, 70], [2300, 60, 70], 300),
    ],
)
def test_a_leader_is_followed_the_short_way_across_its_seam(before, after, turned, monkeypatch):
    def connect(self, calibrate):
        fakes.Leader.is_connected = True
        fakes.Leader.pose = before

    def move(_):
        fakes.Leader.pose = after
        polls = fakes.Leader.polls
        wait_until(lambda: fakes.Leader.polls > polls + 1)

    monkeypatch.setattr(fakes.Leader, "connect", connect)
    moves, _ = steered("lerobot", {3: typing("i"), 5: move}, teleop="fakes:Leader")
    np.testing.assert_allclose(moves[4:9].sum(axis=0), [turned, 0, 0], atol=1e-4)


def test_a_leader_that_stops_answering_stops_the_robot():
    def fail(_):
        fakes.Leader.pose = None
        time.sleep(0.6)

    with pytest.raises(SafetyStop, match="lost the teleoperator: TypeError"):
        steered("lerobot", {3: typing("i"), 5: fail}, teleop="fakes:Leader")


@pytest.mark.parametrize(
    ("source", "kwargs", "message"),
    [
        ("keyboard", {"keys": ["ws"]}, "two characters"),
        ("keyboard", {"keys": ["hl", "hk"]}, "all different"),
        ("gamepad", {"device": "/no/such/pad"}, "cannot open the gamepad"),
        ("gamepad", {"axes": [0, 1]}, "give 1 or 3"),
        ("lerobot", {"teleop": "fakes:Leader", "names": ["a"]}, "list 3 of them"),
        ("scripted", {}, "only throw"),
        ("fakes:Counter", {}, "read"),
        ("mouse", {}, "must be keyboard"),
    ],
)
def test_a_source_that_cannot_work_is_refused(source, kwargs, message):
    with pytest.raises(InputError, match=message):
        steered(source, {}, **kwargs)


def test_a_device_needs_the_wall_clock(tmp_path):
    with pytest.raises(InputError, match="clock=wall"):
        smoothrl.improve(config=fake_settings(intervention={"source": "gamepad"}), out=tmp_path)


def test_a_scripted_operator_teaches_a_head_that_is_then_tried_alone(tmp_path):
    config = {
        "train": {"warmup_episodes": 5, "episodes": 20},
        "intervention": {"source": "scripted", "mode": "residual"},
        "eval": {"episodes": 20},
    }
    summary = smoothrl.improve("pen-cap", config=config, out=tmp_path, progress=False)
    trials = [summary[name] for name in ("base", "final")]
    assert 0 < summary["human_ticks"] < (summary["ticks"] - sum(t["ticks"] for t in trials)) / 5
    assert [t["human_ticks"] for t in trials] == [0, 0]
    assert trials[0]["success"] < 0.3 < 0.7 < trials[1]["success"]
