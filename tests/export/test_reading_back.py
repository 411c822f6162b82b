"""An export gives back what was recorded, or says at its start what it does not."""

import io
import json
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from pyarrow import parquet

import smoothrl
from fakes import Counter, Labeller
from helpers import fake_settings
from smoothrl import demos
from smoothrl.export import dataset
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows import exports

FRAMES = 9
LIGHT = np.s_[41:43, 51:53]


class Rig(Counter):
    """A wall recedes from 1.1 to 1.9 m, and a small red light is on."""

    def __init__(self):
        super().__init__(frames=FRAMES)

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {}  # it never says whether it succeeded

    def observe(self):
        picture = np.full((72, 96, 3), (0, 130, 0), np.uint8)
        picture[LIGHT] = (255, 0, 0)
        return {
            "state": super().observe(),
            "clock": np.float32([self.frame / 4]),
            "history": np.full((3, 100), self.frame, np.float32),
            "left": {"images": {"top": picture}},
            "right": {"images": {"top": picture[::-1]}},
            "wall": np.full((20, 30), 1.1 + self.frame / 10, np.float32),
            "depth": np.full((20, 30), 40_000 + self.frame, np.uint16),
            "mask": np.uint8(np.indices((20, 30, 3)).sum(0) % 3),
            "grey": np.full((20, 30), self.frame / 15, np.float32),
            "contacts": np.ones((1 + self.frame, 3)),
            "xyz": np.full((20, 30, 3), -1.5, np.float32),
            "note": "cold",
            "prompt": "reach" if self.frame < 4 else "press",
        }


def seen_at(frame):
    rig = Rig()
    rig.episode = 1
    rig.frame = frame
    return rig.observe()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    config = fake_settings(
        model={"encoder": "none"},
        train={
            "warmup_episodes": 1,
            "episodes": 0,
            "ignore": ["clock", "contacts"],
            "reward": "env",
        },
        eval={"episodes": 0},
    )
    out = tmp_path_factory.mktemp("rig") / "run"
    smoothrl.improve(Rig(), Labeller(), config, out=out, progress=False)
    return out


@pytest.fixture(scope="module")
def exported(run):
    exports.dataset(run, ["train"], False, run.with_name("data"))
    return run.with_name("data")


def column(folder, name):
    return parquet.read_table(folder / "data/chunk-000/file-000.parquet")[name].to_pylist()


@pytest.mark.parametrize(
    ("key", "unit"), [("wall", "m"), ("depth", "mm"), ("mask", None), ("grey", None)]
)
def test_depth_and_masks_are_exact(exported, key, unit):
    name = f"observation.images.{key}"
    stored = [np.array(Image.open(io.BytesIO(cell["bytes"]))) for cell in column(exported, name)]
    np.testing.assert_array_equal(stored, [seen_at(frame)[key] for frame in range(FRAMES)])
    feature = json.loads((exported / "meta/info.json").read_text())["features"][name]
    assert feature.get("info", {}).get("depth_unit") == unit


def test_a_small_light_stays_bright_in_the_recording_and_in_the_video(run, exported):
    recorded = RunFolder(run).training.read(0).frames[3].observation["left"]["images"]["top"]
    assert recorded[LIGHT][..., 0].min() > 235
    file = exported / "videos/observation.images.left.images.top/chunk-000/file-000.mp4"
    with av.open(str(file)) as video:
        film = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert min(picture[LIGHT][..., 0].mean() for picture in film) > 200


def test_a_prompt_that_changes_is_each_frames_task(exported):
    tasks = parquet.read_table(exported / "meta/tasks.parquet")["task"].to_pylist()
    assert [tasks[i] for i in column(exported, "task_index")] == ["reach"] * 4 + ["press"] * 5


def test_the_run_reads_its_export_as_demonstrations(run, exported):
    robot = demos.robot_of(RunFolder(run).spec())
    (demo,) = demos.read([str(exported)], robot, False)
    episode = RunFolder(run).training.read(0)
    np.testing.assert_array_equal(demo.actions, [frame.executed for frame in episode.frames])
    expected = [[*seen_at(frame)["history"].ravel(), 1, frame] for frame in range(FRAMES)]
    np.testing.assert_array_equal(demo.states, expected)
    assert [row[0] for row in column(exported, "observation.state")] == [*np.arange(FRAMES) / 4]


def test_every_loss_is_told_before_anything_is_written(run, monkeypatch, capsys):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(dataset._Writer, "add", stop)
    with pytest.raises(KeyboardInterrupt):
        exports.dataset(run, ["train"], False, Path("data"))
    cameras = "'left.images.top', 'right.images.top'"
    assert capsys.readouterr().err.splitlines()[1:] == [
        "  1 of 1 episodes: stored as failures, having no verdict",
        "  'contacts', 'note', 'xyz': left out, as neither state nor picture",
        f"  {cameras}: recorded as JPEG, since logging.lossless_images was off",
        f"  {cameras}: compressed as H.264, which --images avoids",
    ]


def test_a_film_shows_the_wall_recede(run):
    exports.replay(run, "train", 0, False, "wall", 1.0, Path("wall.mp4"))
    with av.open("wall.mp4") as video:
        greys = [frame.to_ndarray(format="rgb24")[150, 240, 0] for frame in video.decode(video=0)]
    assert np.diff(np.int16(greys[:FRAMES])).min() > 20
