"""Demonstrations in the base's keys and units, at another rate, or with other sizes of picture."""

import json
from pathlib import Path

import numpy as np
import pytest
from demos import recorders
from demos.recorders import EPISODES, SHAPE, doubts, refusal, robot, usual_columns

import smoothrl
from fakes import Counter
from helpers import fake_settings
from smoothrl import demos
from smoothrl.algorithms.residual.learner import Residual
from smoothrl.config.schema import ModelConfig
from smoothrl.perception import images
from smoothrl.policies.mapping import Mapper
from smoothrl.records.base_mapping import BaseMapping
from smoothrl.storage.run_folder import RunFolder

DEGREES = {
    "inputs": {"observation.state": {"from": "state", "scale": 57.3}},
    "actions": {"scale": 1 / 57.3},
}
TINY = {
    "inputs": {"observation.state": {"from": "state", "scale": 0.01}},
    "actions": {"scale": 100},
}
REORDERED = {
    "inputs": {"observation/state": {"from": "state", "columns": [2, 0, 1], "offset": [0, 1, 2]}},
    "actions": {"columns": [4, 1, 0], "scale": [1, -1, 2], "offset": [0, 0, 0.5]},
}
FLIPPED = {"actions": {"scale": [-1, 1, 1]}}
RELATIVE = {"actions": {"relative_to": "state", "relative": [True, True, False]}}


def mapped(model, **traits):
    seen = {"state": EPISODES[0].states[0] + 0.02, "top": EPISODES[0].pictures[0]}
    return robot(mapping=BaseMapping.of(ModelConfig(**model), seen, {}, {}), **traits)


def as_the_bases(model):
    """By the code that maps them for the base in a run."""
    mapper = Mapper(ModelConfig(**model), {}, {})

    def columns(episode):
        seen = [{"state": state} for state in episode.states]
        states = [next(iter(mapper.observation(each).values())) for each in seen]
        pairs = zip(episode.actions, seen, strict=True)
        actions = [mapper.committed(action[None], each)[0] for action, each in pairs]
        return {"observation.state": np.stack(states), "action": np.stack(actions)}

    return recorders.lerobot_v2(columns)


@pytest.mark.parametrize("model", [DEGREES, TINY, REORDERED, FLIPPED, RELATIVE])
@pytest.mark.parametrize("whose", ["base", "robot"])
def test_a_dataset_gives_the_robots_numbers_in_whosever_units_it_is(model, whose):
    path = as_the_bases(model) if whose == "base" else recorders.lerobot_v2(recorders.usual_columns)
    found = demos.read([path], mapped(model), False)
    for demo, episode in zip(found, EPISODES, strict=True):
        np.testing.assert_allclose(demo.states, episode.states, atol=1e-6)
        np.testing.assert_allclose(demo.actions, episode.actions, atol=1e-6)
    assert ("in the base's" in demos.described(found)) == (whose == "base")
    assert not doubts(found)


@pytest.mark.parametrize("whose", ["base", "robot"])
def test_where_nothing_tells_the_units_apart_the_user_must_say(whose):
    path = as_the_bases(FLIPPED) if whose == "base" else recorders.lerobot_v2(usual_columns)
    message = refusal(path, mapped(FLIPPED, modes=["delta"] * 3), False)
    assert "(robot) or in the base's keys and units (base)" in message
    assert "model.demo_units" in message

    stated = mapped(FLIPPED | {"demo_units": whose}, modes=["delta"] * 3)
    found = demos.read([path], stated, False)
    np.testing.assert_allclose(found[0].actions, EPISODES[0].actions)
    assert not doubts(found)


def test_stated_units_are_followed_and_the_numbers_contradict_them_aloud():
    found = demos.read([as_the_bases(FLIPPED)], mapped(FLIPPED | {"demo_units": "robot"}), False)
    np.testing.assert_allclose(found[0].actions, EPISODES[0].actions * [-1, 1, 1])
    assert "fit the robot better in the base's keys and units" in doubts(found)


def test_two_readings_that_give_the_same_numbers_need_no_word():
    def still(episode):
        return usual_columns(episode) | {"action": episode.actions * np.float32([0, 1, 1])}

    found = demos.read([recorders.lerobot_v2(still)], mapped(FLIPPED, modes=["delta"] * 3), False)
    np.testing.assert_allclose(found[0].actions, EPISODES[0].actions * [0, 1, 1])


def test_limits_that_are_tighter_than_the_demonstrations_do_not_pick_the_smaller_units():
    found = demos.read([as_the_bases(TINY)], mapped(TINY, limit=0.3), False)
    np.testing.assert_allclose(found[0].actions, EPISODES[0].actions, atol=1e-6)


def test_a_state_that_the_base_was_given_only_part_of_is_refused():
    model = {"inputs": {"joints": {"from": "state", "columns": [0, 1]}}}
    path = recorders.lerobot_v2(lambda each: {"joints": each.states[:, :2], "action": each.actions})
    assert "train.ignore" in refusal(path, mapped(model), False)


@pytest.mark.parametrize(
    "turn", [{"rotate": 180}, {"rotate": 90, "mirror": True, "size": [48, 48], "pad": True}]
)
def test_openpis_libero_gives_back_robosuites_pictures_and_quaternions(turn):
    inputs = {
        "observation/image": {"from": "agentview_image", **turn},
        "observation/state": {"from": ["pos", "quat", "second", "width"], "axis_angle": [2, 6]},
    }
    numbers = np.random.default_rng(0)
    seen = []
    for quaternion in [[0, 0, 0, 1], *numbers.normal(size=(5, 4))]:
        unit = np.float32(quaternion / np.linalg.norm(quaternion))
        picture = numbers.integers(256, size=SHAPE, dtype=np.uint8)
        parts = {"pos": unit[:2], "quat": unit, "second": unit[::-1], "width": unit[3:]}
        seen.append(parts | {"agentview_image": picture})
    model = ModelConfig(inputs=inputs)
    given = [Mapper(model, {}, {}).observation(each) for each in seen]
    columns = {
        key: np.stack([each[f"observation/{key}"] for each in given]) for key in ("image", "state")
    }
    path = recorders.lerobot_v2(lambda _: columns | {"actions": EPISODES[0].actions})

    form = {key: list(value.shape) for key, value in seen[0].items()}
    found = demos.read([path], robot(form, mapping=BaseMapping.of(model, seen[0], {}, {})), True)
    for ours, theirs in zip(found[0].observations(range(6)), seen, strict=True):
        for key, value in theirs.items():
            np.testing.assert_allclose(ours[key], value, atol=1e-5)
    assert "turned back" in demos.described(found)
    assert not doubts(found)


TURNED = {"top": {"from": "top", "rotate": 180}}
SCENE = np.random.default_rng(0).integers(256, size=SHAPE, dtype=np.uint8)


def first_seen(path, model):
    return next(demos.read([path], mapped(model), True)[0].observations([0]))["top"]


def test_a_turned_camera_that_has_the_robots_name_too_needs_the_users_word():
    path = with_picture(SCENE)
    assert "model.demo_units" in refusal(path, mapped({"inputs": TURNED}))
    for whose, expected in {"robot": SCENE, "base": np.rot90(SCENE, 2)}.items():
        seen = first_seen(path, {"inputs": TURNED, "demo_units": whose})
        np.testing.assert_array_equal(seen, expected)


def test_a_dataset_whose_numbers_are_the_robots_has_its_pictures_too():
    model = DEGREES | {"inputs": DEGREES["inputs"] | TURNED}
    np.testing.assert_array_equal(first_seen(with_picture(SCENE), model), SCENE)


class Renamed:
    def infer(self, obs):
        return {"actions": np.zeros((16, 4))}


def test_a_run_learns_from_the_bases_dataset_and_keeps_the_mapping(monkeypatch):
    def columns(episode):
        actions = np.pad(episode.actions, ((0, 0), (1, 0))) / 2
        return {"proprio": 10 * episode.states[:, :2], "actions": actions}

    model = {
        "inputs": {"proprio": {"from": "state", "scale": 10}},
        "actions": {"columns": [1, 2, 3], "scale": 2},
        "demo_units": "base",
    }
    stated = fake_settings(
        model=model, timing={"control_hz": 30}, train={"demos": "set", "episodes": 1}
    )
    recorders.lerobot_v2(columns, fps=30)
    learned = []
    monkeypatch.setattr(Residual, "add_demos", lambda _, episodes: learned.extend(episodes))
    smoothrl.improve(Counter(), Renamed(), config=stated, out="run", progress=False)
    frames = learned[2].frames
    np.testing.assert_allclose([each.state for each in frames], EPISODES[2].states[:, :2], 1e-5)
    np.testing.assert_allclose([each.executed for each in frames], EPISODES[2].actions)

    assert json.loads(Path("run/spec.json").read_text())["robot"]["mapping"]
    assert RunFolder(Path("run")).spec().base.mapping.demo_units == "base"
    again = demos.read_for(RunFolder(Path("run")).spec(), ["set"])
    np.testing.assert_allclose(again[2].actions, EPISODES[2].actions)


def recorded(rate, actions, states=None, **arrays):
    states = actions if states is None else states
    np.savez("a.npz", observations=states, actions=actions, fps=rate, **arrays)
    return "a.npz"


def test_a_faster_recording_keeps_its_path_in_every_kind_of_action():
    ramp = np.arange(12)[:, None] / 100 * np.ones(3)
    pictures = np.arange(12, dtype=np.uint8)[:, None, None, None] * np.ones(SHAPE, np.uint8)
    path = recorded(29.97, ramp, top=pictures)
    (demo,) = demos.read([path], robot(modes=["position", "delta", "velocity"]), True)
    np.testing.assert_allclose(demo.states, ramp[::3])
    expected = [[2, 3, 1], [5, 12, 4], [8, 21, 7], [11, 30, 10]]
    np.testing.assert_allclose(100 * demo.actions, expected, 1e-5)
    assert [seen["top"][0, 0, 0] for seen in demo.observations([1, 3])] == [3, 9]
    assert "resampled from 29.97 Hz" in demos.described([demo])


def test_a_rate_that_is_no_multiple_keeps_an_even_speed_and_invents_no_value_in_a_jump():
    frames = np.arange(50)
    turning = (3 + frames / 50 + np.pi) % (2 * np.pi) - np.pi
    rows = np.column_stack([frames / 50, turning, np.where(frames > 21, np.pi, -np.pi)])
    fits = robot(hz=30, limit=np.pi, modes=["position", "angle", "binary"])
    (demo,) = demos.read([recorded(50, rows)], fits, False)
    assert len(demo.actions) == 30
    for each in (demo.states, demo.actions):
        np.testing.assert_allclose(np.diff(each[:, 0]), 1 / 30, 1e-4)
        assert np.abs(each[:, 1]).min() > 2
        np.testing.assert_allclose(np.abs(each[:, 2]), np.pi, 1e-6)


def test_a_rate_that_cannot_be_converted_is_refused_with_the_one_to_set():
    assert "set timing.control_hz=5" in refusal(recorded(5, np.zeros((6, 3))), images=False)
    fits = robot(modes=["delta"] * 3)
    assert "set timing.control_hz=20" in refusal(recorded(20, np.ones((6, 3))), fits, False)


def with_picture(picture):
    def columns(episode):
        pictures = np.stack([picture] * len(episode.actions))
        return recorders.usual_columns(episode) | {"observation.images.top": pictures}

    return recorders.lerobot_v2(columns)


def test_pictures_are_resized_unless_their_proportions_leave_it_open_how():
    scene = np.full(SHAPE, 200, np.uint8)
    scene[:, :24, 0] = 0

    def first_picture(stored, fits):
        found = demos.read([with_picture(stored)], fits, True)
        assert "resized from" in demos.described(found)
        return next(found[0].observations([0]))["top"].astype(int)

    assert np.abs(first_picture(images.resize(scene, (64, 96)), robot()) - scene).mean() < 2
    assert "cropped, padded or stretched" in refusal(with_picture(images.resize(scene, (24, 24))))
    for pad in (True, False):
        fits = mapped({"inputs": {"top": {"from": "top", "size": [24, 24], "pad": pad}}})
        picture = first_picture(images.resize(scene, (24, 24), pad), fits)
        assert np.abs(picture - scene).mean() < 2
