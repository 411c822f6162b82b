"""Success and observations, as other people's robots report them."""

import enum
import re
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import smoothrl
from fakes import Counter
from helpers import Bench, fake_settings
from smoothrl.core.errors import InputError, SafetyStop
from smoothrl.core.flags import read_flag
from smoothrl.perception import images
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.storage.run_folder import RunFolder


class Event(enum.Enum):
    SUCCESS = "success"
    FAILURE = 1


def outcome(info, **environment):
    env = Counter(4, info=lambda *_: {"is_success": None, **info})
    return Bench(env, environment=environment).play().success


def improve(env, base=None, out="run", **sections):
    config = fake_settings(**sections)
    return smoothrl.improve(env, base or Still(), config, out=out, progress=False)


NO = [{"task": False}, {"task": False, "grasp": True}, "False", " no ", b"0", 0.0, [False, False]]
YES = [
    {"task": np.True_},
    {"a": 1, "b": True},
    "True",
    np.float32(1),
    np.array([[1]]),
    Event.SUCCESS,
]


@pytest.mark.parametrize(("values", "meaning"), [([*NO, Event.FAILURE], False), (YES, True)])
def test_success_is_read_where_it_is_unambiguous(values, meaning):
    assert [outcome({"success": value}) for value in values] == [meaning] * len(values)


@pytest.mark.parametrize(
    "value",
    [0.4, 2, -1, np.nan, "maybe", "", {}, [], [True, False], {"a": True, "b": False}, object],
)
def test_any_other_success_is_an_error_that_names_the_value(value):
    with pytest.raises(InputError, match=r"info\['success'\] is") as raised:
        outcome({"success": value})
    assert repr(value) in str(raised.value)


@given(
    st.recursive(
        st.sampled_from([False, 0, "False", "no", 0.0]),
        lambda inner: st.dictionaries(st.sampled_from(["task", "a", "b"]), inner, min_size=1),
        max_leaves=5,
    )
)
def test_nothing_made_of_noes_is_a_yes(value):
    assert read_flag(value, "it") is False


def test_a_setting_names_the_key_and_enum_keys_are_read():
    assert outcome({Event.SUCCESS: True}) is True
    assert outcome({"succeed": True}) is None
    assert outcome({"succeed": True, "success": False}, success_key="succeed") is True
    assert outcome({"stages": {"lift": True, "place": False}}, success_key="stages.lift") is True


def test_the_other_flags_are_not_read_by_truthiness_either():
    info = {"is_intervention": "False", "outcome_fixed": "no", "emergency": ""}
    frames = Bench(Counter(4, info=lambda *_: info)).play().frames
    assert {(frame.controller, frame.outcome_fixed) for frame in frames} == {("policy", False)}


def test_a_run_that_sees_no_success_says_which_keys_it_saw(capsys):
    improve(Counter(4, info=lambda *_: {"is_success": None, "succeed": True}))
    said = capsys.readouterr().err
    assert said.count("its keys were is_success, succeed") == 1 and "success_key" in said


def test_success_that_does_not_last_is_diagnosed():
    def run(out, **environment):
        env = Counter(30, info=lambda frame, _: {"is_success": 10 <= frame <= 20})
        return improve(env, out=out, environment=environment)

    lost, kept = run("lost"), run("kept", end_on_success=True)
    assert (
        lost["base"]["success"] == 0 and "environment.end_on_success" in lost["diagnosis"]["text"]
    )
    assert kept["base"]["success"] == 1 and "end_on_success" not in kept["diagnosis"]["text"]


class Sensing(Counter):
    def __init__(self, sense, **kwargs):
        super().__init__(**{"frames": 12} | kwargs)
        self.sense = sense

    def observe(self):
        return self.sense(super().observe(), self.frame)


class Still:
    def __init__(self, **more):
        self.metadata, self.seen, self.more = {"accepts_committed": False}, [], more

    def infer(self, obs):
        self.seen.append(obs)
        return {"actions": np.zeros((12, 3)), **self.more}


def picture(*shape):
    return np.random.default_rng().integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(
    ("later", "message"),
    [
        ({"q": np.int16([500, 250])}, r"'q' was float \(2,\), and is now int16 \(2,\)"),
        ({"q": np.int64([500, 250])}, "'q' was float"),
        ({"q": np.float32([1, 2, 3])}, r"'q' was float \(2,\), and is now float \(3,\)"),
        ({"q": ..., "qpos": np.float32([1, 2])}, "'q' is gone and 'qpos' is new"),
        ({"top": picture(12, 24, 3)}, r"'top' was uint8 \(24, 24, 3\), and is now uint8 \(12,"),
        ({"top": picture(24, 24, 3) / 255}, "'top' was uint8"),
        ({"top": ...}, "'top' is gone"),
        ({"top": None}, "'top' is a NoneType"),
    ],
)
def test_an_observation_that_changes_its_form_stops_the_robot_at_once(later, message):
    def sense(state, frame):
        seen = {"q": state, "top": picture(24, 24, 3)} | (later if frame >= 7 else {})
        return {key: value for key, value in seen.items() if value is not ...}

    with pytest.raises(SafetyStop, match=message):
        improve(env := Sensing(sense), model={"encoder": "none"})
    assert env.calls[-2:] == ["step", "safe_stop"] and len(env.sent) == 7
    assert len(RunFolder(Path("run")).evaluation(0).read(0).frames) == 7


def test_what_python_does_to_numbers_is_no_change_of_form():
    def sense(state, frame):
        note = {"note": "odd"} if frame % 2 else {}
        position = np.array([0, 5]) if frame == 0 else state.astype("fd"[frame % 2])
        return {"q": position, "force": min(100, frame * 15.5), **note}

    assert improve(Sensing(sense))["status"] == "done"


@pytest.mark.parametrize(
    "shape", [(1, 16, 16, 3), (2, 16, 16, 3), (2, 3, 16, 16), (1, 2, 16, 16, 4), (2, 16, 16)]
)
def test_the_head_sees_every_picture_of_a_stack(shape):
    env = Sensing(lambda state, _: {"state": state, "cams": picture(*shape)})
    improve(env, model={"encoder": "pixels", "encoder_size": 4})
    run, count = RunFolder(Path("run")), int(np.prod(shape[:-3] or shape[:1]))
    assert run.spec().feature_size == count * 4 * 4 * 27
    assert len(run.training.read(0).views()) == count


@pytest.mark.parametrize("shape", [(1, 310), (2, 348)])
def test_a_batched_or_stacked_vector_is_state(shape):
    improve(Sensing(lambda state, _: {"policy": np.resize(state, shape)}), train={"episodes": 0})
    assert RunFolder(Path("run")).spec().state_size == np.prod(shape)


def test_no_frame_of_four_is_taken_for_an_alpha_channel():
    frames = {"pixels": picture(4, 16, 16)}
    np.testing.assert_equal(
        HeadInputs.choose(frames, [], None).pictures(frames), list(frames["pixels"])
    )


ARRAYS = {
    "depth": lambda frame: np.full((20, 20), 900 + frame, np.uint16),
    "metres": lambda frame: np.full((20, 20, 1), 2.5 + frame, np.float32),
    "cloud": lambda frame: np.linspace(-1, 1, 3 * (1024 - 90 * frame), dtype="f").reshape(-1, 3),
    "xyz": lambda frame: np.linspace(-1, 1, 20 * 20 * 3, dtype="f").reshape(20, 20, 3),
}


def test_depth_and_point_clouds_reach_the_base_as_they_are_and_are_left_out_by_name(capsys):
    def sense(state, frame):
        return {"state": state, "rgb": picture(8, 8, 3), **{k: f(frame) for k, f in ARRAYS.items()}}

    env, base = Sensing(sense, frames=11), Still()
    env.metadata = {"color_order": "bgr"}
    improve(env, base, model={"encoder": "pixels", "encoder_size": 4}, train={"ignore": "metres"})
    for key, make in ARRAYS.items():
        expected = make(int(base.seen[-1]["state"][1]))
        np.testing.assert_array_equal(base.seen[-1][key], expected, strict=True)
    said = capsys.readouterr().err
    assert [key for key in ARRAYS if f"does not read '{key}'" in said] == ["depth", "cloud", "xyz"]
    assert RunFolder(Path("run")).spec().feature_size == 4 * 4 * 27


@pytest.mark.parametrize("shape", [(6, 8, 3), (6, 8, 4), (4, 6, 8), (2, 6, 8, 4), (2, 3, 6, 8)])
def test_red_and_blue_are_swapped_in_any_layout_and_alpha_stays(shape):
    axis = -1 if shape[-1] < 5 else -3
    bgr = np.moveaxis(
        np.broadcast_to(np.arange(shape[axis]), np.moveaxis(np.zeros(shape), axis, -1).shape),
        -1,
        axis,
    )
    rgb = np.moveaxis(images.swap_red_and_blue(bgr), axis, -1)
    assert (rgb == [2, 1, 0, 3][: shape[axis]]).all()


def test_a_tuple_becomes_one_state_or_with_a_picture_is_numbered():
    env, base = Sensing(lambda state, frame: (state, frame % 3)), Still()
    env.observation_space = gymnasium.spaces.Tuple(
        [Counter.observation_space, gymnasium.spaces.Discrete(3)]
    )
    improve(env, base)
    assert base.seen[-1]["state"].shape == (3,)
    improve(
        Sensing(lambda state, _: (state, picture(8, 8, 3))), base, "b", model={"encoder": "none"}
    )
    assert {key: part.shape for key, part in base.seen[-1]["state"].items()} == {
        "0": (2,),
        "1": (8, 8, 3),
    }


@pytest.mark.parametrize(
    ("sense", "name"),
    [
        (lambda state, _: {"state": state, "timestamp": 5.0}, "timestamp"),
        (lambda state, _: {"state": state, "at": time.time()}, "at"),
        (lambda state, _: np.append(state, time.time()), "state.2"),
        (lambda state, _: {"state": state, "t": 100 * state[0] + state[1]}, "t"),
    ],
)
def test_a_timestamp_is_pointed_out_and_can_be_ignored(sense, name, capsys):
    improve(Sensing(sense), eval={"episodes": 4})
    assert capsys.readouterr().err.count(f"train.ignore=[{name}]") == 1
    improve(Sensing(sense), base := Still(), "ignored", train={"ignore": [name]})
    assert RunFolder(Path("ignored")).spec().state_size == 2 and not capsys.readouterr().err
    assert name.partition(".")[0] in base.seen[-1]


@pytest.mark.parametrize(("key", "ignore"), [("timestamp", []), ("ticks", ["ticks"])])
def test_a_clock_does_not_hide_a_stuck_sensor(key, ignore):
    class Moving(Still):
        def infer(self, obs):
            return {"actions": np.tile(obs[key] + np.arange(12)[:, None], 3)}

    env = Sensing(lambda _, frame: {"q": np.float32([1, 2]), key: float(frame)}, frames=60)
    with pytest.raises(SafetyStop, match="has not changed"):
        improve(env, Moving(), monitors={"stuck_sec": 0.5}, train={"ignore": ignore})


@pytest.mark.parametrize(("since", "error"), [(0, InputError), (5, SafetyStop)])
def test_an_infinity_is_named_and_does_no_harm_once_ignored(since, error):
    def make():
        return Sensing(
            lambda s, frame: {
                "state": s,
                "lidar": np.float32([1, np.inf if frame >= since else 1]),
            },
            frames=99,
        )

    with pytest.raises(error, match=r"in 'lidar'.*train.ignore=\[lidar\]"):
        improve(make())
    assert improve(make(), out="b", train={"ignore": "lidar"})["starved_ticks"] == 0


def test_an_ignored_key_must_exist():
    with pytest.raises(InputError, match=r"no 'state.2'; give one of state"):
        improve(Counter(), train={"ignore": "state.2"})


@given(st.sets(st.sampled_from(["a", "a.b", "a.c.1", "d", "d.0", "d.2"])))
def test_the_state_is_just_the_numbers_that_are_named(ignore):
    observation = {
        "a": {"b": 1.0, "c": np.float32([2, 3])},
        "d": np.float32([4, 5, 6]),
        "e": "text",
    }
    values = {"a.b": 1, "a.c.0": 2, "a.c.1": 3, "d.0": 4, "d.1": 5, "d.2": 6}
    kept = {n: v for n, v in values.items() if not any(f"{n}.".startswith(f"{i}.") for i in ignore)}
    inputs = HeadInputs.choose(observation, sorted(ignore), None)
    assert dict(zip(inputs.names(observation), inputs.state(observation), strict=True)) == kept


def test_check_says_who_reads_each_key():
    def sense(state, frame):
        more = {"stamp": 1.0, "lidar": np.float32([np.inf]), "depth": ARRAYS["depth"](frame)}
        return {"state": state, "rgb": picture(8, 8, 3), **more}

    model = {"encoder": "pixels", "encoder_size": 4, "inputs": {"state": "state", "d": "depth"}}
    config = fake_settings(model=model, train={"ignore": "lidar"}, monitors={"stuck_sec": 3})
    report = smoothrl.check(Sensing(sense), Still(), config)
    assert report["readers"] == {
        "depth": ["base"],
        "lidar": [],
        "rgb": ["encoder"],
        "stamp": ["head"],
        "state": ["base", "head", "monitors"],
    }
    assert "lidar: float (1,), read by nobody" in [
        finding["text"] for finding in report["findings"]
    ]


def test_features_past_the_limit_are_refused_and_large_embeddings_are_kept_small():
    large = np.ones((800, 2048), np.float32)
    for command in (improve, lambda *parts: smoothrl.check(*parts, fake_settings())):
        with pytest.raises(InputError, match=r"1,638,400 numbers.*16,384.*'embeddings'"):
            command(Counter(), Still(features=large))
    with pytest.raises(InputError, match="residual takes 8,192"):
        improve(Counter(), Still(features=large[:5]))
    improve(Counter(4), Still(embeddings=large), train={"episodes": 0, "warmup_episodes": 1})
    assert RunFolder(Path("run")).spec().embedding_shape == (32, 2048)


class Slow(Counter):
    """Its step takes this long on the bench's clock."""

    def step(self, action):
        self.clock.sleep_until(self.clock.now_ns() + self.step_ns)
        return super().step(action)


@pytest.mark.parametrize(("step_ms", "period_ms"), [(104, 104), (1, 90)])
def test_a_robot_that_paces_itself_is_the_clock_unless_it_fails_to_wait(step_ms, period_ms):
    timing = {"clock": "wall", "control_hz": 10, "latency_ms": 250}
    bench = Bench(env := Slow(60), timing=timing, environment={"paces_itself": True})
    env.clock, env.step_ns = bench.clock, step_ms * 10**6
    episode = bench.play()
    assert np.diff([frame.time_ns for frame in episode.frames]) == pytest.approx(period_ms * 1e6)
    assert not episode.late_chunks and not any(f.lateness_ns or f.outlier for f in episode.frames)


def test_a_slow_step_raises_an_alert(capsys):
    env = Counter(8, info=lambda *_: time.sleep(0.1) or {})
    improve(
        env,
        timing={"clock": "wall"},
        train={"episodes": 0, "warmup_episodes": 1},
        eval={"episodes": 0},
    )
    assert re.search(
        r"alert: .*step\(\) takes .* of its speed.*paces_itself", capsys.readouterr().err
    )
