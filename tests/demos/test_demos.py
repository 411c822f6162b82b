import io
import json
import math
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import av
import h5py
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet

from smoothrl.core.errors import InputError
from smoothrl.demos import MAX_FRAMES, Robot, check_files, described, doubts, read
from smoothrl.export.dataset import Source, export_dataset
from smoothrl.perception.observation import state_of

HERE = Path(__file__).parent
STATES, ACTIONS = np.arange(12).reshape(4, 3), np.array([[0, 1], [1, 0], [-1, 1]])
DATA, INFO = Path("set/data/chunk-000/file-000.parquet"), Path("set/meta/info.json")
EPISODES = Path("set/meta/episodes/chunk-000/file-000.parquet")
VIDEO = Path("set/videos/observation.images.top/chunk-000/file-000.mp4")
CAMERAS = {"state": [2], "images": {"top": [16, 32, 3], "wrist": [3, 16, 32]}}


def robot(observation=None, **declared):
    return Robot(observation or {"state": [3]}, 2, 30.0, [-1, -1], [1, 1], declared)


def refused(path, *words, fits=None, images=False):
    """With no robot to fit, check_files must refuse the path too."""
    usual = robot({"state": [2]}) if path == "set" else robot()
    attempts = [lambda: read([path], fits or usual, images)]
    for attempt in attempts + [lambda: check_files([path])] * (fits is None):
        with pytest.raises(InputError) as caught:
            attempt()
        message = str(caught.value)
        assert message.startswith("train.demos: ") and "\n" not in message
        assert all(word in message for word in (path, *words)), message


def npz(name="a.npz", **arrays):
    np.savez(name, **{"observations": STATES, "actions": ACTIONS, **arrays})
    return name


def hdf5(*demos, **env_kwargs):
    with h5py.File("a.hdf5", "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_kwargs": env_kwargs})
        for number, demo in enumerate(demos):
            for key, value in {"actions": ACTIONS, "obs/joints": STATES[:3], **demo}.items():
                file[f"data/demo_{number}/{key}"] = value
    return "a.hdf5"


def colour(episode, frame):
    return np.array([40 + 60 * episode, 20 + 25 * (frame % 9), 200])


def lerobot(lengths=(3, 40), **info):
    steps = [(episode, frame) for episode, n in enumerate(lengths) for frame in range(n)]
    pictures = [np.full((16, 32, 3), colour(*step), np.uint8) for step in steps]
    for file in (DATA, EPISODES, VIDEO):
        file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(VIDEO), "w", options={"movflags": "faststart"}) as video:
        stream = video.add_stream("libx264", 30, {"g": "8", "crf": "1"}, width=32, height=16)
        for picture in [*(av.VideoFrame.from_ndarray(p, "rgb24") for p in pictures), None]:
            video.mux(stream.encode(picture))
    encoded = [io.BytesIO() for _ in steps]
    for picture, data in zip(pictures, encoded, strict=True):
        Image.fromarray(picture).save(data, "PNG")
    columns = {
        "action": [[episode, frame / 64] for episode, frame in steps],
        "observation.state": steps,
        "observation.environment_state": [-frame for _, frame in steps],
        "observation.images.wrist": [{"bytes": data.getvalue()} for data in encoded],
        "next.success": [step == (1, 20) for step in steps],
        "episode_index": [episode for episode, _ in steps],
        "frame_index": [frame for _, frame in steps],
    }
    parquet.write_table(pa.table(columns), DATA, row_group_size=25)
    top = "videos/observation.images.top"
    entries = [
        {"episode_index": i, "length": n, f"{top}/from_timestamp": sum(lengths[:i]) / 30}
        | {f"{kind}/{level}_index": 0 for kind in ("data", top) for level in ("chunk", "file")}
        for i, n in enumerate(lengths)
    ]
    parquet.write_table(pa.Table.from_pylist(entries), EPISODES)
    place = "chunk-{chunk_index:03d}/file-{file_index:03d}"
    usual = {
        "codebase_version": "v3.0",
        "fps": 30,
        "total_episodes": len(lengths),
        "total_frames": len(steps),
        "data_path": f"data/{place}.parquet",
        "video_path": f"videos/{{video_key}}/{place}.mp4",
        "features": {
            "action": {"dtype": "float32", "shape": [2], "names": {"motors": ["x", "y"]}},
            "observation.state": {"dtype": "int64", "shape": [2], "names": ["episode", "frame"]},
            "observation.environment_state": {"dtype": "int64", "shape": [1], "names": None},
            "observation.images.top": {"dtype": "video", "shape": [3, 16, 32]},
            "observation.images.wrist": {"dtype": "image", "shape": [16, 32, 3]},
            "next.success": {"dtype": "bool", "shape": [1]},
        },
    }
    INFO.write_text(json.dumps(usual | info))
    return "set"


def truncate(file):
    Path(file).write_bytes(Path(file).read_bytes()[:-200])


def test_a_folder_is_read_in_numeric_order_without_its_other_files_or_any_library(monkeypatch):
    Path("lift").mkdir()
    Path(hdf5({})).rename("lift/a.hdf5")
    for module in ("av", "h5py", "pyarrow.parquet"):
        monkeypatch.setitem(sys.modules, module, None)
    npz("ep10.npz", observations=STATES[:3] + 0.0, success=False, fps=29.97)
    npz("ep2.npz", actions=ACTIONS.astype(np.int8))
    for name in (".DS_Store", "._ep2.npz", "README.md"):
        Path(name).write_text("text")
    check_files(["."])
    demos = read(["."], robot(), images=True)
    assert [(Path(d.source).name, d.success) for d in demos] == [
        ("ep2.npz", True),
        ("ep10.npz", False),
    ]
    for demo in demos:
        assert demo.states.dtype == demo.actions.dtype == np.float32
        assert (demo.states == STATES[:3]).all() and (demo.actions == ACTIONS).all()
    with pytest.raises(ValueError, match="must increase"):
        list(demos[0].observations([1, 3]))
    refused("lift", "pip install h5py")


KEYS = st.sampled_from(["a", "a-b", "b", "state", "z"])
SHAPES = st.lists(st.integers(1, 3), max_size=2)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(KEYS, SHAPES | st.dictionaries(KEYS, SHAPES, min_size=1), min_size=1))
def test_any_observation_comes_back_in_its_own_form(form):
    numbers = np.random.default_rng(0)

    def sample(part):
        if isinstance(part, dict):
            return {key: sample(inner) for key, inner in part.items()}
        return numbers.normal(size=part).astype(np.float32)

    seen = [sample(form) | {"prompt": "reach"} for _ in range(4)]
    path = npz(observations=np.array([state_of(each) for each in seen], float))
    (demo,) = read([path], robot(form | {"prompt": "reach"}), images=True)
    np.testing.assert_equal(list(demo.observations([0, 2])), [seen[0], seen[2]])


@pytest.mark.parametrize(
    ("flag", "success"), [([0, 1, 0], True), (0.0, False), ("False", False), (b"true", True)]
)
def test_success_is_read_where_it_is_unambiguous(flag, success):
    assert read([npz(is_success=flag)], robot(), False)[0].success is success


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"success": "partly"}, "'success' holds 'partly'"),
        ({"success": np.nan}, "'success' holds nan"),
        ({"success": 0.5}, "'success' holds 0.5"),
        ({"success": True, "is_success": False}, "make them agree"),
        ({"success": None}, "pickled"),
        ({"observations": STATES[:2]}, "has 2 frames and there are 3 actions"),
        ({"observations": np.where(STATES == 7, np.nan, 0)}, "nan at frame 2, dimension 1"),
        ({"actions": ACTIONS * 1e300}, "1e+300 at frame 0, dimension 1"),
        ({"actions": ACTIONS.astype(str)}, "store numbers"),
        ({"actions": ACTIONS[:0]}, "empty"),
        ({"fps": 0}, "positive"),
    ],
)
def test_a_bad_episode_is_refused_with_or_without_a_robot(arrays, words):
    refused(npz(**arrays), words)


def test_an_npz_file_holds_each_camera_as_an_array():
    top = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
    fits = robot({"state": [3], "images": {"top": [8, 8, 3]}})
    (demo,) = read([npz(top=top, notes=None)], fits, images=True)
    seen = [obs["images"]["top"] for obs in demo.observations([0, 2])]
    np.testing.assert_array_equal(seen, top[[0, 2]])

    refused(npz(top=top[:2]), "'top' has 2 frames", fits=fits, images=True)
    refused(npz(top=top[:, :6]), "'top' has shape (6, 8, 3)", fits=fits, images=True)
    refused(npz(side=top), "camera 'images.top'", "'side'", fits=fits, images=True)
    assert read([npz(top=top[:2])], fits, images=False)


def test_an_episode_of_another_robot_is_refused():
    refused(npz(), "has 4 dimensions", "'observations' has 3", fits=robot({"state": [4]}))
    refused(npz(actions=STATES[:3]), "have 3 dimensions and the robot's have 2", fits=robot())
    refused(npz(control_hz=20), "at 20 Hz", "at 30 Hz", fits=robot())
    refused(npz(), "camera 'top'", fits=robot({"state": [3], "top": [8, 8, 3]}), images=True)
    assert read([npz(actions=ACTIONS * 3)], robot(), False)[0].actions.max() == 3
    refused(npz(actions=ACTIONS * 90), "90 at frame 0, dimension 1", "units", fits=robot())
    assert read(["a.npz"], replace(robot(), low=[-math.inf] * 2), False)[0].actions.max() == 90


def test_a_path_without_whole_demonstrations_is_refused():
    Path("empty").mkdir()
    Path("a.csv").touch()
    refused("nothing", "no such file")
    refused("empty", "no demonstrations")
    refused("a.csv", "known format")
    refused(hdf5(), "no episodes")
    for path in (npz(), hdf5({})):
        truncate(path)
        refused(path, "truncated or damaged")
    with h5py.File("a.hdf5", "w") as file:
        file.create_dataset("data/demo_0/actions", (MAX_FRAMES + 1, 2), "f4")
    refused("a.hdf5", "2,000,001 frames", "2,000,000")


def test_robomimic_is_read_in_numeric_order_with_its_cameras():
    pictures = np.arange(3 * 8 * 8 * 3).astype(np.uint8).reshape(3, 8, 8, 3)
    demos = [{"obs/object": np.full(3, n), "obs/agentview_image": pictures} for n in range(11)]
    form = {"object": [1], "arm": {"joints": [3]}, "pixels": {"agentview": [3, 8, 8]}}
    found = read([hdf5(*demos, control_freq=30)], robot(form, color_order="bgr"), True)
    assert [demo.states[1].tolist() for demo in found] == [[3, 4, 5, n] for n in range(11)]
    (seen,) = found[10].observations([2])
    assert (seen["pixels"]["agentview"] == pictures[2, ..., ::-1].transpose(2, 0, 1)).all()
    assert "pixels" not in next(read(["a.hdf5"], robot(form), False)[0].observations([0]))
    refused(hdf5({}, control_freq=20), "20 Hz", fits=robot())


@pytest.mark.parametrize(
    ("rewards", "successes"),
    [
        ([[0, 1, 1], [0, 0, 0]], [True, False]),
        ([[0, 0, 0], [0, 0, 0]], [True, True]),
        ([[0, 0.5, 1], [0, 0, 0]], [True, True]),
    ],
)
def test_only_sparse_rewards_tell_of_a_failure(rewards, successes):
    path = hdf5(*({"rewards": each, "dones": [0, 0, 1]} for each in rewards))
    assert [demo.success for demo in read([path], robot(), False)] == successes


def test_keys_are_never_guessed():
    path = hdf5({"states": np.ones((3, 5)), "obs/left/pos": [1, 2, 3], "obs/right/pos": [4, 5, 6]})
    assert (read([path], robot(), False)[0].states == STATES[:3]).all()
    assert read([path], robot({"state": [5]}), False)[0].states.sum() == 15
    assert read([path], robot({"right": {"pos": []}}), False)[0].states.tolist() == [[4], [5], [6]]
    for form, words in (
        ({"state": [1]}, "each of 'left/pos', 'right/pos'"),
        ({"pos": [1]}, "any of 'left/pos', 'right/pos'"),
        ({"a.joints": [3], "b.joints": [3]}, "'a.joints' or 'b.joints'"),
        ({"middle.pos": [1]}, "the key 'middle.pos' and the file has"),
        ({"goal": [3]}, "the key 'goal' and the file has 'joints'"),
        ({"joints": [2]}, "(3,) and the robot's 'joints' has (2,)"),
    ):
        refused(path, words, fits=robot(form))


def test_a_robomimic_file_must_agree_with_itself():
    refused(hdf5({}, {"obs/joints": STATES[:2]}), "demo_1", "2 frames")
    refused(hdf5({}, {"obs/joints": ACTIONS}), "demo_1", "(2,), and (3,)")
    with h5py.File("b.hdf5", "w") as other:
        other["actions"] = ACTIONS
    refused(hdf5({"actions": h5py.ExternalLink("b.hdf5", "actions")}), "another file")


def test_lerobot_episodes_share_files_and_their_cameras_are_decoded_on_demand():
    first, second = read([lerobot()], robot(CAMERAS), True)
    assert (first.success, second.success) == (False, True)
    assert second.actions[32].tolist() == [1, 0.5]
    frames = [0, 1, 2, 39]
    for wanted in (frames, [21, 22]):
        for frame, seen in zip(wanted, second.observations(wanted), strict=True):
            assert seen["state"].tolist() == [1, frame]
            assert (seen["images"]["wrist"][:, 5, 5] == colour(1, frame)).all()
            assert np.abs(seen["images"]["top"] - colour(1, frame)).max() < 8
    refused("set", "(3, 16, 32)", "(8, 8, 3)", fits=robot({"top": [8, 8, 3]}), images=True)
    truncate(VIDEO)
    refused("set", "mp4", "truncated", fits=robot(CAMERAS), images=True)
    VIDEO.unlink()
    assert len(read(["set"], robot(CAMERAS), False)) == 2


def test_lerobot_dimensions_are_matched_by_name():
    named = {"action_names": ["y", "x"], "state_names": ["frame", "episode"]}
    lerobot()
    for form in ({"state": [3]}, {"agent_pos": [2], "environment_state": [1]}):
        demo = read(["set"], robot(form, **named), False)[1]
        assert (demo.states[32].tolist(), demo.actions[32].tolist()) == ([32, 1, -32], [0.5, 1])
    refused("set", "'x', 'z'", "'x', 'y'", fits=robot(action_names=["x", "z"]))


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"codebase_version": "v1.6"}, "v2.0, v2.1 and v3.0"),
        ({"total_episodes": 0}, "no episodes"),
        ({"total_episodes": 3}, "finalize()"),
        ({"total_frames": 10**9}, "limit"),
        ({"data_path": "data/../../a.parquet"}, "outside"),
        ({"features": None}, "damaged"),
    ],
)
def test_bad_lerobot_metadata_is_refused(info, words):
    refused(lerobot(**info), words)


@pytest.mark.parametrize("file", [DATA, EPISODES])
def test_an_unfinalised_lerobot_dataset_is_refused(file):
    lerobot()
    truncate(file)
    refused("set", file.name, "finalize()")
    file.unlink()
    refused("set", "finalize()")


@pytest.mark.parametrize("listed_under", [0, 7])
def test_an_episode_is_found_whichever_file_it_is_listed_under(listed_under):
    lerobot()
    table = parquet.read_table(DATA)
    parquet.write_table(table.slice(0, 3), DATA)
    parquet.write_table(table.slice(3), DATA.with_name("file-001.parquet"))
    entries = parquet.read_table(EPISODES).to_pylist()
    entries[1]["data/file_index"] = listed_under
    parquet.write_table(pa.Table.from_pylist(entries), EPISODES)
    _, second = read(["set"], robot(CAMERAS), True)
    assert second.states.tolist() == [[1, frame] for frame in range(40)]
    assert (next(second.observations([30]))["images"]["wrist"][:, 5, 5] == colour(1, 30)).all()

    DATA.with_name("file-001.parquet").unlink()
    refused("set", "not fully copied")


def test_a_clone_without_its_large_files_is_told_from_a_damaged_one():
    lerobot()
    DATA.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n")
    refused("set", "git lfs pull")


def test_an_export_is_read_back_with_its_held_observations_marked():
    form = {"joints": [2], "goal": [1], "front": [20, 20]}
    seen = [
        {key: np.full(shape, 9 * n + len(key), np.uint8) for key, shape in form.items()}
        for n in range(2)
    ]
    episode = SimpleNamespace(
        frames=[SimpleNamespace(executed=row, reward=0, controller="base") for row in ACTIONS],
        observations=lambda: [(0, seen[0]), (2, seen[1])],
        task="",
        prompt="",
        success=True,
    )
    told = []
    source = Source(SimpleNamespace(name="arm"), 12.5)
    export_dataset([episode], source, Path("set"), False, told.extend)
    assert told == ["the rate of 12.5 Hz: stated as 12"]
    (demo,) = read(["set"], replace(robot(form), control_hz=12.5), True)
    assert demo.success and demo.held.tolist() == [False, True, False]
    np.testing.assert_equal(list(demo.observations([0, 2])), seen)


@pytest.mark.lerobot
@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_what_lerobot_itself_writes(version):
    venv = HERE.parents[1] / os.environ.get("LEROBOT_VENV", ".venv-lerobot")
    env = os.environ | {"HF_HUB_OFFLINE": "1"}
    if version == "v2.1":
        env["PYTHONPATH"] = str(venv / "older")
    command = [venv / "bin" / "python", HERE / "lerobot_writer.py", "."]
    written = subprocess.run(command, capture_output=True, env=env)
    assert written.returncode == 0, written.stderr.decode()
    assert json.loads(Path("whole/meta/info.json").read_text())["codebase_version"] == version
    form = {"state": [2], "grid": [2, 2], "gripper": [1], "top": [64, 96, 3], "wrist": [64, 96, 3]}
    demos = read(["whole"], robot(form, action_names=["y", "x"]), True)
    assert [(len(d.actions), d.success) for d in demos] == [(7, True), (5, False), (8, True)]
    for episode, demo in enumerate(demos):
        frames = range(episode, len(demo.actions))
        for frame, seen in zip(frames, demo.observations(frames), strict=True):
            assert demo.actions[frame] == pytest.approx([frame / 10, episode / 10])
            assert state_of(seen).tolist() == [*range(frame, frame + 4), -frame, episode, frame]
            assert (seen["wrist"] == colour(episode, frame)).all()
            assert np.abs(seen["top"] - colour(episode, frame)).max() < 10
    if version == "v3.0":
        refused("unfinalised", "finalize()", fits=robot({"state": [2]}))


@pytest.mark.parametrize(
    "marks",
    [
        {"episode_ends": [1, 3]},
        {"traj_lengths": [2, 1]},
        {"episode_index": [4, 4, 5]},
        {"terminals": [False, True, False]},
        {"timeouts": [1.0, 0.0, 1.0]},
        {"episode_starts": [1, 0, 1]},
    ],
)
def test_a_file_of_several_episodes_is_refused(marks):
    refused(npz(**marks), f"'{min(marks)}' marks several episodes")


def test_the_marks_of_one_episode_are_no_fault_but_a_stack_of_episodes_is():
    marks = {"episode_ends": 3, "episode_index": [4] * 3, "dones": [0, 1, 1], "is_first": [1, 0, 0]}
    (demo,) = read([npz(successes=[0, 0, 0], **marks)], robot(), False)
    assert not demo.success
    refused(npz(hz=10), "10 Hz", fits=robot())
    stack = npz(observations=np.zeros((6, 21, 5)), actions=np.zeros((6, 20, 2)))
    refused(stack, "shape (20, 2)", "each episode apart", fits=robot())


@pytest.mark.parametrize(
    ("scale", "success", "doubt"),
    [(1, True, ""), (5, True, ""), (57, True, "units"), (1e-3, True, "units"), (1, False, "flags")],
)
def test_other_units_and_nothing_but_failures_are_warned_of(scale, success, doubt):
    shown = read([npz(observations=STATES * scale, success=success)], robot(), False)
    assert described(shown) == f"demonstrations: 1, of which {int(success)} succeeded"
    found = doubts(shown, SimpleNamespace(robot=SimpleNamespace(largest_state=1.5)))
    assert [doubt in text for text in found] == [True] * bool(doubt)
