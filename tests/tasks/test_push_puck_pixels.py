import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from safetensors.torch import save_file

import smoothrl
from smoothrl import demos
from smoothrl.config.tasks import TASKS
from smoothrl.launch.resolve import resolve
from smoothrl.storage.run_folder import RunFolder
from smoothrl.tasks.camera_cloning import clone
from smoothrl.tasks.camera_flow import HORIZON, CameraFlowPolicy, Keypoints
from smoothrl.tasks.push_puck.recipe import expert
from smoothrl.tasks.push_puck_pixels.base import WEIGHTS, PushPuckPixelsBase
from smoothrl.tasks.push_puck_pixels.env import CAMERAS, PushPuckPixelsEnv
from smoothrl.tasks.push_puck_pixels.recipe import record

NAME = "push-puck-pixels"
FOLDER = TASKS[NAME].demos
RED, GREEN = 0, 1


@pytest.fixture
def env():
    with PushPuckPixelsEnv() as opened:
        yield opened


def pixels_of(colour, picture):
    others = np.delete(picture, colour, axis=2).max(axis=2)
    return (picture[..., colour].astype(int) - others > 60).sum()


def test_it_is_a_registered_gymnasium_environment():
    with gymnasium.make("smoothrl/PushPuckPixels-v0") as made:
        check_env(made.unwrapped, skip_render_check=True)


def test_the_puck_and_the_spot_are_plain_in_the_pictures_and_nowhere_else(env):
    for seed in range(20):
        obs, _ = env.reset(seed=seed)
        assert obs.keys() == {"state", *CAMERAS}
        assert obs["state"].tolist() == [0, 0]
        assert pixels_of(RED, obs["top"]) > 50
        assert pixels_of(GREEN, obs["top"]) > 100
        assert pixels_of(RED, obs["wrist"]) > 200


def test_the_expert_nearly_always_succeeds(env):
    successes = 0
    for seed in range(100):
        state, _ = env.scene.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            state, _, terminated, truncated, info = env.scene.step(expert(state))
        successes += info["is_success"]
    assert successes >= 97


def test_the_base_samples_from_the_global_generator_and_reads_the_pictures(env):
    base = PushPuckPixelsBase()
    one, other = (env.reset(seed=seed)[0] for seed in (0, 1))

    def chunks(batch):
        np.random.seed(0)
        return [answer["actions"] for answer in base.infer_batch(batch)]

    assert base.infer(one).keys() == {"actions"}
    repeated = chunks([one, one])
    mixed = chunks([one, other])
    assert np.abs(repeated[0] - repeated[1]).max() > 0.05
    np.testing.assert_allclose(mixed[0], repeated[0], atol=1e-4)
    assert np.abs(mixed[1] - repeated[1]).max() > 0.05


def test_a_batch_of_one_observation_is_encoded_once(env, monkeypatch):
    sizes = []
    forward = Keypoints.forward

    def counted(self, pictures):
        sizes.append(len(pictures))
        return forward(self, pictures)

    monkeypatch.setattr(Keypoints, "forward", counted)
    assert len(PushPuckPixelsBase().infer_batch([env.reset(seed=0)[0]] * 8)) == 8
    assert sizes == [1] * len(CAMERAS)


def test_cloning_learns_targets_that_only_a_picture_tells_apart(tmp_path):
    shown = []
    for column, motion in ((2, -0.1), (12, 0.1)):
        pictures = np.zeros((4, 16, 16, 3), np.uint8)
        pictures[:, 6:9, column : column + 3] = 255
        states = np.full((4, 1), 5, np.float32)
        shown.append({"state": states, "top": pictures, "actions": states + motion})
    space = gymnasium.spaces.Box(0, 10, (1,))
    save_file(clone(shown, ["top"], space, updates=250, targets=1), tmp_path / "weights")

    np.random.seed(0)
    policy = CameraFlowPolicy(tmp_path / "weights", ["top"])
    for demo in shown:
        chunk = policy.infer({"state": demo["state"][0], "top": demo["top"][0]})["actions"]
        assert chunk.shape == (HORIZON, 1)
        assert chunk.mean() == pytest.approx(demo["actions"].mean(), abs=0.04)


def test_the_shipped_demonstrations_are_the_recipes(env):
    (made,) = record(env, 1)
    with np.load(FOLDER / "00.npz") as stored:
        np.testing.assert_allclose(stored["actions"], made["actions"], atol=0.01)
        for camera in CAMERAS:
            assert np.abs(stored[camera].astype(int) - made[camera]).mean() < 2
    assert sum(file.stat().st_size for file in [WEIGHTS, *FOLDER.iterdir()]) < 2_500_000


@pytest.mark.parametrize(
    "stated",
    [
        {"train": {"demos": []}},
        {"train": {"algorithm": "smoothrl"}},
        {"train": {"reward": "env"}},
        {"environment": {"tasks": ["a", "b"]}},
    ],
)
def test_its_demonstrations_are_the_default_only_where_they_can_be_used(stated):
    task = {"environment": {"name": NAME}}
    assert resolve([task]).train.demos == [str(FOLDER)]
    assert resolve([task, stated]).train.demos == []


def test_it_trains_and_resumes_with_its_demonstrations_and_no_h5py(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    monkeypatch.setattr("smoothrl.training.vision.vision._PASSES", 1)  # a whole fit takes a minute
    config = {"train": {"warmup_episodes": 2, "episodes": 1}, "eval": {"episodes": 0}}
    smoothrl.improve(NAME, config=config, out=tmp_path / "run", progress=False)
    smoothrl.improve(config={"train": {"episodes": 2}}, resume=tmp_path / "run", progress=False)

    run = RunFolder.open(tmp_path / "run")
    assert len(list(run.training.summaries())) == 4
    shown = demos.read(run.read_settings()["train"]["demos"], demos.robot_of(run.spec()), True)
    assert [demo.success for demo in shown] == [True] * 50
    assert next(shown[0].observations([0])).keys() >= set(CAMERAS)


def test_the_shipped_base_succeeds_about_half_of_the_time():
    train = {"warmup_episodes": 1, "episodes": 0, "demos": [], "ignore": list(CAMERAS)}
    config = {"train": train, "eval": {"episodes": 80}}
    summary = smoothrl.improve(NAME, config=config, progress=False)
    assert 0.3 <= summary["base"]["success"] <= 0.6
