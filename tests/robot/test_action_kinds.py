"""Each kind of action, through the real loop."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from action_kinds import HIGH, KINDS, MODES, START, Base, Robot
from gymnasium.spaces import Box
from gymnasium.wrappers import ClipAction, RescaleAction, TransformAction
from hypothesis import given, settings
from hypothesis import strategies as st

import smoothrl
from fakes import Cart
from helpers import Bench, fake_settings, space_of
from smoothrl.adapters.lerobot import LeRobotEnv
from smoothrl.algorithms.residual.head import ResidualHead
from smoothrl.algorithms.smoothrl.head import ChunkHead
from smoothrl.control.head import Exploration
from smoothrl.core.errors import InputError, SafetyStop
from smoothrl.records.actions import ActionSpace, is_named_as_speed
from smoothrl.storage.run_folder import RunFolder


def wrapped(angles):
    return (angles + np.pi) % (2 * np.pi) - np.pi


class Wild(smoothrl.Head):
    is_reactive = True

    def correct(self, decision, row, state):
        return self.exploration.rng.normal(0, 100, 9)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    head=st.sampled_from([ChunkHead, ResidualHead, Wild]),
    latencies=st.lists(st.integers(0, 16), max_size=8),
    seam_frames=st.sampled_from([0, 5]),
    samples=st.sampled_from([1, 3]),
    limits=st.sampled_from([(None, None), (0.2, None), (0.15, 0.04)]),
    accepts_committed=st.booleans(),
    person=st.sampled_from([None, "absolute", "residual"]),
)
def test_no_command_leaves_its_kind_or_its_limits(
    seed, head, latencies, seam_frames, samples, limits, accepts_committed, person
):
    rng, env = np.random.default_rng(seed), Robot(frames=45)
    base = Base(lambda _: rng.normal(0, 3, (rng.choice([1, 12]), 9)), accepts_committed)
    if person:
        env.get_intervention = lambda: rng.normal(0, 3, 9) if 15 < env.frame < 24 else None
    bench = Bench(
        env,
        base,
        environment=KINDS,
        model={"seam_frames": seam_frames, "samples": samples},
        safety=dict(zip(("max_step", "max_accel"), limits, strict=True)),
        train={"residual_bound": 1.5},
        intervention={"mode": person or "absolute"},
    ).script_latencies(latencies)
    bench.head, bench.loop.candidates = head(bench.spec, None, Exploration(1.0, 0.5, rng)), 3
    bench.play()
    sent = np.array([START, *env.commands], float)
    told = [obs["committed_actions"] for obs in base.seen if "committed_actions" in obs]
    for rows in (sent, *told):
        assert (np.abs(rows) <= HIGH).all()
        assert np.isin(rows[:, 4], (-1, 1)).all()
        np.testing.assert_allclose(np.linalg.norm(rows[:, 5:], axis=1), 1, atol=1e-5)
    steps = np.diff(sent, axis=0)
    steps[:, 1:3], steps[:, 3] = sent[1:, 1:3], wrapped(steps[:, 3])
    steps = np.delete(steps, 4, axis=1)
    if limits[0]:
        assert np.abs(steps).max() <= limits[0] + 1e-5
    if limits[1]:
        changes = np.abs(np.diff(steps, axis=0, prepend=0))
        assert changes.max() <= limits[1] + 1e-5


@given(st.lists(st.floats(-20, 20, width=32), min_size=18, max_size=18))
def test_the_continuous_form_means_the_same_commands(numbers):
    space = ActionSpace(-HIGH, HIGH, MODES, [5])
    rows = np.float32(numbers).reshape(2, 9) + np.float32([0] * 8 + [45])
    rows[1, 5:] *= -1
    aligned = space.aligned(rows)
    assert (
        abs(aligned[1, 3] - aligned[0, 3]) <= np.pi + 1e-4 and aligned[0, 5:] @ aligned[1, 5:] >= 0
    )
    same = space.difference(space.canonical(aligned), space.canonical(rows))
    np.testing.assert_allclose(same, 0, atol=1e-4)
    ran = space.as_proposed(space.canonical(aligned), space.clip(aligned))
    np.testing.assert_allclose(ran, space.clip(aligned), atol=1e-4)


@pytest.mark.parametrize("head", [ChunkHead, ResidualHead])
@pytest.mark.parametrize("model", [{"seam_frames": 9}, {"samples": 2}, {"samples": 5}])
@pytest.mark.parametrize("safety", [{}, {"max_step": 0.02}])
def test_a_base_that_alternates_between_two_names_of_a_pose_moves_nothing(head, model, safety):
    env = Robot(frames=40)
    base = Base(lambda call: [0, 0, 0, 3.1 * (sign := (-1) ** call), -1, 0, 0, 0, sign])
    Bench(env, base, head, environment=KINDS, model=model, safety=safety).play()
    assert np.abs(env.commands[:, 3]).min() >= 3.09
    np.testing.assert_allclose(env.commands[:, 5:], np.tile(START[5:], (40, 1)), atol=1e-6)


def test_averaged_candidates_go_on_smoothly_where_an_angle_wraps_and_a_quaternion_flips():
    env, rng = Robot(frames=60), np.random.default_rng(0)

    def chunk(_):
        angles = wrapped(3.1 + 0.01 * (env.frame + np.arange(12)) + rng.normal(0, 0.005))
        return [[0, 0, 0, angle, -1, 0, 0, 0, rng.choice([-1, 1])] for angle in angles]

    bench = Bench(env, Base(chunk), environment=KINDS, model={"seam_frames": 9})
    bench.head, bench.loop.candidates = ResidualHead(bench.spec, None, Exploration(0, 0, rng)), 8
    bench.head.choices["base_noise"] = 0.0
    assert all(decision.values is None for decision in bench.play().decisions)
    assert env.commands[-1, 3] < -2.5
    assert np.abs(wrapped(np.diff(env.commands[:, 3]))).max() < 0.03
    np.testing.assert_allclose(env.commands[:, 5:], np.tile(START[5:], (60, 1)), atol=1e-6)


def test_an_angle_with_end_stops_goes_the_long_way():
    env = Robot([2.5], [2.4], frames=40)
    sections = {"environment": {"action_mode": "angle"}, "safety": {"max_step": 0.2}}
    Bench(env, Base(lambda _: [2 * np.pi - 2.4]), **sections).play()
    assert (np.diff(env.commands[:, 0]) <= 0).all() and env.commands[-1] == pytest.approx(-2.4)


def test_a_gripper_goes_by_the_majority_and_at_once():
    env, base = Robot([1], [-1], frames=12), Base(lambda call: [0.1 if call % 3 else -1])
    model = {"samples": 3, "seam_frames": 9}
    Bench(
        env, base, environment={"action_mode": "binary"}, model=model, safety={"max_step": 0.01}
    ).play()
    assert (env.commands == 1).all()
    votes = np.float32([[0.1], [0.1], [-1]])
    assert space_of("binary", limit=1, size=1).mean(votes) > 0


def drive_until_the_model_hangs(env, mode="velocity", **safety):
    bench = Bench(env, Base(lambda _: [0.8]), environment={"action_mode": mode}, safety=safety)
    with pytest.raises(SafetyStop, match="without a chunk"):
        bench.script_latencies([0, 1, 1, 10**4]).play()
    return env.commands[:, 0]


def test_a_velocity_is_held_at_zero_within_its_acceleration_limit():
    sent = drive_until_the_model_hangs(Robot([1], [0], frames=999), max_accel=0.1)
    assert (sent.max(), sent[-1]) == (pytest.approx(0.8), 0)
    assert np.abs(np.diff(sent)).max() <= 0.1 + 1e-6


def test_a_position_that_is_named_as_a_speed_is_held_at_zero_too():
    env = Robot([1], [0], frames=999)
    env.metadata = {"action_names": ["linear_velocity"]}
    sent = drive_until_the_model_hangs(env, "position", max_step=0.1)
    assert (sent.max(), sent[-1]) == (pytest.approx(0.8), 0)


def test_a_robot_without_a_safe_stop_is_braked_and_its_arm_is_held():
    env = Robot([1, 1], [0, 0], frames=20, truncate=True)
    env.safe_stop = None
    environment = {"action_mode": ["velocity", "position"], "sim": False}
    safety = {"low": -1, "high": 1, "max_step": 1, "max_accel": 0.3}
    sections = {"safety": safety, "train": {"residual_bound": 0.01}, "timing": {"control_hz": 500}}
    bench = Bench(env, Base(lambda _: [0.8, 0.5]), environment=environment, **sections)
    bench.play()
    np.testing.assert_allclose(env.commands[19:], [[v, 0.5] for v in (0.8, 0.5, 0.2, 0)], atol=1e-6)


def test_a_velocity_does_not_stand_while_a_robot_without_a_budget_waits():
    timing = {"budget": 0, "stride": 3, "clock": "wall"}
    env, kinds = Robot([1], [0], frames=99), {"action_mode": "velocity"}
    bench = Bench(env, Base(lambda _: [0.8]), environment=kinds, timing=timing)
    with pytest.raises(SafetyStop, match="the last velocity stands"):
        bench.script_latencies([300, 1, 300]).play()
    assert len(env.commands) == 6 and bench.clock.now_ns() < 11e9


@pytest.mark.parametrize(
    "name", ["x.vel", "linear_velocity", "mobile_base.vx", "mobile_base.vtheta", "angularSpeed"]
)
def test_a_lerobot_stop_never_keeps_a_base_driving(name, monkeypatch):
    features = dict.fromkeys(["arm.pos", name], float)
    monkeypatch.setattr(Cart, "action_features", features)
    env = LeRobotEnv("fakes:Cart")
    env.step(np.float32([0.3, 0.8]))
    env.safe_stop()
    assert env.robot.sent[-1] == {"arm.pos": pytest.approx(0.3), name: 0}
    assert not any(map(is_named_as_speed, ["level.pos", "speed_knob.pos", "swivel", "ee.x"]))
    assert not any(map(is_named_as_speed, ["vx300s_waist", "wrist_twist", "remote_arm_joint1"]))


@pytest.mark.parametrize(
    ("high", "environment", "safety", "message"),
    [
        ([np.inf], {"action_mode": "binary"}, {}, "its bounds are not two values"),
        ([1], {"action_mode": "binary"}, {"high": 0.5}, "takes only -1 or 1"),
        ([1], {"action_mode": "velocity"}, {"low": 0.5}, "is a velocity, which holds still at 0"),
        ([1] * 5, {"quaternions": [2]}, {}, "no four of their own"),
        ([1] * 8, {"quaternions": [0, 1, 2, 3]}, {}, "list only the first"),
        ([1] * 4, {"quaternions": 0, "action_mode": "delta"}, {}, "make its four dimensions"),
        ([180], {"action_mode": "angle"}, {}, "is in degrees"),
    ],
)
def test_a_kind_that_cannot_be_is_refused(high, environment, safety, message):
    env = Robot(high, None)
    env.metadata = {"action_units": "deg"}
    with pytest.raises(InputError, match=message):
        Bench(env, environment=environment, safety=safety)


def test_a_quaternion_of_zeros_never_runs():
    with pytest.raises(SafetyStop, match="is zero, which is no rotation"):
        Bench(Robot(), Base(lambda _: [0] * 9), environment=KINDS).play()


class Dial(gymnasium.Env):
    """Succeeds if it ends shut, at an angle just across ±π from the base's."""

    observation_space, action_space = Box(-1, 1, (1,)), Box(-HIGH[3:5], HIGH[3:5])

    def reset(self, *, seed=None, options=None):
        self.frame = 0
        return np.float32([0]), {}

    def step(self, action):
        self.frame += 1
        is_good = abs(wrapped(action[0] + 3.0)) < 0.15 and action[1] == 1
        return np.float32([self.frame / 18]), 0, self.frame == 18, False, {"is_success": is_good}


def test_a_head_learns_across_the_wrap_and_to_flip_a_gripper():
    rng = np.random.default_rng(0)
    base = Base(lambda _: [wrapped(3.1 + rng.normal(0, 0.05)), rng.normal(-0.2, 0.3)])
    train = {"residual_bound": [0.5, 1.5], "warmup_episodes": 40}
    config = {
        "environment": {"sim": True, "action_mode": ["angle", "binary"]},
        "eval": {"episodes": 30},
    }
    config |= {"train": train | {"episodes": 40}, "timing": {"budget": 3}}
    summary = smoothrl.improve(Dial(), base, config, out="run", progress=False)
    assert summary["base"]["success"] < 0.25 and summary["final"]["success"] > 0.7
    recorded = RunFolder(Path("run")).training.read(50).frames
    assert np.abs([frame.executed for frame in recorded]).max() <= HIGH[3]


def reporting(key, value=None):
    """It takes actions up to 300, and reports the one that it was given, or this one."""
    info = lambda frame, action: {key: action if value is None else value}  # noqa: E731
    return Robot([300], np.float32([30]), info=info, frames=4)


def executed(env):
    bench = Bench(env, Base(lambda _: [0.2]))
    return [float(frame.executed[0]) for frame in bench.play().frames], bench


@pytest.mark.parametrize("key", ["intervene_action", "executed_action"])
def test_an_action_that_is_reported_from_inside_rescale_action_is_converted(key):
    env = ClipAction(RescaleAction(RescaleAction(reporting(key), -3, 3), -1, 1))
    for _ in range(2):  # as when one object is given to two runs
        ran, bench = executed(env)
        assert ran[0] == pytest.approx(0.2) and bench.loop._driver.start == pytest.approx(0.1)


def test_a_report_that_its_owner_has_converted_is_left_alone():
    class Converting(gymnasium.Wrapper):
        def step(self, action):
            *rest, info = self.env.step(action)
            return *rest, info | {"executed_action": info["executed_action"] / 300}

    assert executed(Converting(RescaleAction(reporting("executed_action"), -1, 1)))[0][
        0
    ] == pytest.approx(0.2)


def test_a_report_is_followed_through_a_copy_and_may_be_converted_in_place():
    class Changing(gymnasium.Wrapper):
        def __init__(self, env, change):
            super().__init__(env)
            self.change = change

        def step(self, action):
            *rest, info = self.env.step(action)
            return *rest, {**info, "executed_action": self.change(info["executed_action"])}

    for change in (np.copy, lambda report: np.divide(report, 300, out=report)):
        env = Changing(RescaleAction(reporting("executed_action"), -1, 1), change)
        assert executed(env)[0][0] == pytest.approx(0.2)


def test_a_transform_that_keeps_the_space_may_limit_but_not_scale_what_is_reported():
    limited = TransformAction(reporting("executed_action"), lambda a: a.clip(0.5, 99), None)
    assert executed(limited)[0][0] == 0.5
    with pytest.raises(InputError, match="from inside TransformAction"):
        executed(TransformAction(reporting("executed_action"), lambda a: a / 10, None))


def test_a_report_that_cannot_be_converted_is_refused_with_the_cause():
    inner = reporting("executed_action")
    inner.start = None
    with pytest.raises(InputError, match="from inside TransformAction"):
        executed(TransformAction(inner, lambda action: 3 * action, Box(-1, 1, (1,))))
    same_space = Robot([1], None, info=lambda *_: {"intervene_action": [60]})
    with pytest.raises(InputError, match=r"intervene_action'\] is 60 .* from -1 to 1"):
        executed(same_space)


def test_a_robot_that_understates_its_range_is_told_so_and_can_be_corrected(capsys):
    def sent(**environment):
        env = Robot([1], None, frames=6)
        config = fake_settings(environment=environment, train={"episodes": 0}, eval={"episodes": 1})
        smoothrl.improve(
            env, Base(lambda _: [1.16]), config, out=f"run{len(environment)}", progress=False
        )
        return env.commands[0, 0], capsys.readouterr().err

    first, said = sent()
    assert first == 1 and "is 1.16, and the robot declares -1 to 1, so it is clipped" in said
    assert sent(action_low=-3, action_high=3) == (pytest.approx(1.16), "")
