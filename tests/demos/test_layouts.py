"""Other projects' layouts give the same transitions, and what each says of itself is heeded."""

import json
import shutil
import tracemalloc
from pathlib import Path
from zipfile import ZipFile

import h5py
import numpy as np
import pyarrow as pa
import pytest
from demos import recorders
from demos.recorders import EPISODES, JOINTS, SHAPE, TASK, doubts, refusal, robot, usual_columns
from pyarrow import parquet

from smoothrl.demos import described, read
from smoothrl.launch.resolve import resolve
from smoothrl.perception.observation import images_of
from smoothrl.records.base_mapping import BaseMapping

CAMERA = list(SHAPE)
NAMED = {"declared": {"state_names": JOINTS, "action_names": JOINTS}}
DROID = BaseMapping(
    inputs={
        "observation/exterior_image_1_left": "top",
        "observation/joint_position": {"from": "state", "columns": [0, 1]},
        "observation/gripper_position": {"from": "state", "columns": [2]},
    },
    first_state={"state": [0, 0, 0]},
)
GROOT = BaseMapping(action_keys=["action.arm", "action.gripper"])
UMI = {"robot0_eef_pos": [2], "robot0_gripper_width": [1], "camera0_rgb": CAMERA}
# The recorder, a robot in that project's own keys, and whether the layout tells of failures.
LAYOUTS = [
    (recorders.npz, robot(), True),
    (recorders.hil_serl, robot(), True),
    (recorders.openpi_libero, robot({"state": [3], "image": CAMERA}), False),
    (recorders.openpi_aloha, robot({"state": [3], "images": {"cam_high": CAMERA}}, **NAMED), False),
    (recorders.openpi_droid, robot(mapping=DROID), False),
    (recorders.groot, robot({"arm": [2], "gripper": [1], "front": CAMERA}, mapping=GROOT), True),
    (recorders.aloha, robot({"agent_pos": [3], "pixels": {"top": CAMERA}}), False),
    (recorders.mobile_aloha, robot(), False),
    (recorders.robotwin, robot(), False),
    (recorders.robomimic, robot(), True),
    (recorders.libero, robot({"state": [3], "agentview_image": CAMERA}), False),
    (recorders.isaac_lab, robot({"policy": {"joint_pos": [3], "table_cam": CAMERA}}), True),
    (recorders.maniskill, robot({"agent": {"qpos": [3]}, "base_camera": CAMERA}), True),
    (recorders.minari, robot(), True),
    (recorders.diffusion_policy_real, robot({"robot_joint": [3], "camera_0": CAMERA}), False),
    (recorders.dp3, robot({"agent_pos": [3], "image": CAMERA}), False),
    (recorders.umi, robot(UMI), False),
]


@pytest.mark.parametrize(
    ("record", "fits", "has_failures"), LAYOUTS, ids=[each[0].__name__ for each in LAYOUTS]
)
def test_every_layout_gives_the_same_transitions(record, fits, has_failures):
    path = record()
    files = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    for demo, episode in zip(read([path], fits, images=True), EPISODES, strict=True):
        np.testing.assert_array_equal(demo.states, episode.states)
        np.testing.assert_array_equal(demo.actions, episode.actions)
        assert demo.success == (episode.success or not has_failures)
        frames = [0, 1, 3, len(episode.actions) - 1]
        for frame, seen in zip(frames, demo.observations(frames), strict=True):
            (picture,) = images_of(seen).values()
            np.testing.assert_allclose(picture.astype(int), episode.pictures[frame], atol=5)
    assert files == {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


def test_push_t_fits_both_of_its_environments_observations():
    path = recorders.diffusion_policy_push_t()
    demo = read([path], robot({"agent_pos": [2], "pixels": CAMERA}), True)[2]
    (seen,) = demo.observations([5])
    np.testing.assert_array_equal(seen["agent_pos"], EPISODES[2].states[5, :2])
    np.testing.assert_array_equal(seen["pixels"], EPISODES[2].pictures[5])
    assert not doubts(read([path], robot({"state": [5]}), True))


def test_a_camera_that_stopped_just_before_its_episode_repeats_its_last_picture():
    path = recorders.diffusion_policy_real()
    fits = robot({"robot_joint": [3], "camera_0": CAMERA})
    recorders.write_video(Path("set/videos/2/0.mp4"), EPISODES[2].pictures[:7].repeat(3, 0), 30)
    before, last = read([path], fits, True)[2].observations([6, 7])
    np.testing.assert_array_equal(before["camera_0"], last["camera_0"])
    recorders.write_video(Path("set/videos/2/0.mp4"), EPISODES[2].pictures[:2], 30)
    assert "truncated" in refusal(path, fits)


def test_an_action_and_a_state_may_be_split_over_several_columns():
    def columns(episode):
        whole = usual_columns(episode)
        arms = {f"{key}.arm": array[:, :2] for key, array in whole.items()}
        return arms | {f"{key}.gripper": array[:, 2] for key, array in whole.items()}

    demo = read([recorders.lerobot_v2(columns)], robot(), False)[2]
    np.testing.assert_array_equal(demo.states, EPISODES[2].states)
    np.testing.assert_array_equal(demo.actions, EPISODES[2].actions)


def test_named_dimensions_are_picked_from_among_others():
    def columns(episode):
        return {key: np.hstack([-each, each]) for key, each in usual_columns(episode).items()}

    names = [f"{joint}.{kind}" for kind in ("vel", "pos") for joint in JOINTS]
    path = recorders.lerobot_v2(columns, names={"observation.state": names, "action": names})
    demo = read([path], robot(**NAMED), False)[2]
    np.testing.assert_array_equal(demo.states, EPISODES[2].states)
    np.testing.assert_array_equal(demo.actions, EPISODES[2].actions)


def test_numbered_names_say_nothing_and_other_names_need_the_configs_word():
    motors = ["motor_0", "motor_1", "motor_2"]
    recorders.lerobot_v2(usual_columns, names={"observation.state": motors, "action": motors})
    assert len(read(["set"], robot(**NAMED), False)) == 3

    recorders.lerobot_v2(usual_columns, names={"action": [f"main_{each}" for each in JOINTS]})
    assert "model.actions.columns" in refusal("set", robot(**NAMED), False)
    mapping = BaseMapping(actions={"columns": [0, 1, 2]})
    assert len(read(["set"], robot(mapping=mapping, **NAMED), False)) == 3


def test_a_file_that_states_two_rates_is_contradicted_aloud():
    found = read([recorders.aloha(fps=10, control_freq=50)], robot(hz=10), False)
    assert len(found[0].actions) == len(EPISODES[0].actions)
    assert "'fps' of 10 Hz overrules its other rate, 50 Hz" in doubts(found)


def test_a_folder_of_datasets_is_read_whole():
    for name in ("b", "a"):
        recorders.lerobot_v2(usual_columns, path=f"all/{name}")
    found = read(["all"], robot(), False)
    assert [demo.source.removeprefix(f"{Path.cwd()}/")[:5] for demo in found[::3]] == [
        "all/a",
        "all/b",
    ]


def rewarded(rewards_of, **more):
    def columns(episode):
        marks = {key: np.full(len(episode.actions), value) for key, value in more.items()}
        return usual_columns(episode) | {"next.reward": rewards_of(episode)} | marks

    return read([recorders.lerobot_v2(columns)], robot(), False)


def test_rewards_decide_success_or_are_contradicted_aloud():
    found = rewarded(lambda episode: 2.5 * episode.flags)
    assert described(found) == "demonstrations: 3, of which 2 succeeded"
    assert not doubts(found)

    for found, doubt in (
        (rewarded(lambda episode: 0.0 * episode.flags), "rewards are all 0"),
        (rewarded(lambda episode: episode.states[:, 0]), "rewards are not sparse"),
        (rewarded(lambda episode: np.where(episode.flags, 1, np.nan)), "rewards are not sparse"),
        (rewarded(lambda episode: episode.states), "rewards are not sparse"),
        (rewarded(lambda episode: 1.0 * episode.flags, success=True), "flags in 1 episodes"),
    ):
        assert all(demo.success for demo in found)
        assert doubt in doubts(found)


@pytest.mark.parametrize(
    ("controller", "mode"),
    [
        ({"type": "OSC_POSE", "control_delta": True}, "delta"),
        ({"type": "OSC_POSE", "control_delta": False}, "position"),
        ([{"type": "JOINT_VELOCITY"}], "velocity"),
        ({"type": "BASIC", "body_parts": {"right": {"input_type": "delta"}}}, "delta"),
        ({"type": "BASIC", "body_parts": {"right": {"input_type": "absolute"}}}, "position"),
    ],
)
def test_robosuites_controller_must_be_the_robots(controller, mode):
    path = recorders.robomimic(controller)
    assert len(read([path], robot(modes=[mode, mode, "binary"]), False)) == 3
    other = ["delta", "delta", "position"] if mode == "position" else ["position"] * 3
    assert f"environment.action_mode={mode}" in refusal(path, robot(modes=other))


def test_absolute_actions_are_found_where_converters_put_them():
    deltas = {"control_delta": True}
    fits = robot(modes=["position"] * 3)
    found = read([recorders.robomimic(deltas, "low_dim_abs.hdf5")], fits, False)
    assert "control_delta: true, but its name" in doubts(found)

    path = recorders.robomimic(deltas, more=lambda episode: {"actions_abs": -episode.actions})
    np.testing.assert_array_equal(read([path], fits, False)[0].actions, -EPISODES[0].actions)


def test_each_layouts_own_statement_of_its_rate_and_controller_is_used():
    fits = robot({"joint_pos": [3]})
    assert "set timing.control_hz=5" in refusal(recorders.isaac_lab(decimation=20), fits)
    fits = robot({"qpos": [3]}, modes=["position"] * 3)
    assert "pd_joint_delta_pos" in refusal(recorders.maniskill("pd_joint_delta_pos"), fits)
    fits = robot({"robot_joint": [3]}, hz=20)
    assert "set timing.control_hz=10" in refusal(recorders.diffusion_policy_real(), fits)


def test_what_a_file_says_and_is_not_followed_is_said_aloud():
    found = read([recorders.libero()], robot({"state": [3], "prompt": "open it"}), False)
    assert "upside down" in doubts(found)
    assert f"its task is '{TASK}' and the robot's prompt is 'open it'" in doubts(found)
    same = robot({"state": [3], "prompt": "Pick up the cube."})
    assert "its task" not in doubts(read(["set.hdf5"], same, False))

    with h5py.File(recorders.robomimic(), "a") as file:
        file["mask/better"] = [b"demo_0"]
    assert "filters 'better'" in doubts(read(["set.hdf5"], robot(), False))
    found = read([recorders.isaac_lab()], robot({"joint_pos": [3]}), False)
    assert "1 of its episodes have no actions" in doubts(found)

    path = recorders.aloha(more=lambda episode: {"base_action": episode.actions[:, :2]})
    said = doubts(read([path], robot(), False)).splitlines()
    assert len(said) == 2
    assert "set timing.control_hz=50" in said[0]
    assert "'base_action' is left out" in said[1]


def test_a_lerobot_dataset_that_disagrees_with_itself_says_so():
    recorders.lerobot_v2(usual_columns, splits={"train": "0:2", "test": "2:3"}, fps=30)
    info = Path("set/meta/info.json")
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fps": 10}))
    listing = Path("set/meta/episodes.jsonl")
    _, second, third = listing.read_text().splitlines()
    listing.write_text(f"{second}\n{third.replace(TASK, 'wave')}\n")
    found = read(["set"], robot(), False)
    assert len(found) == 2
    for words in ("counts 3 episodes", "split 'test'", "0.03 s apart", "it has 2 tasks"):
        assert words in doubts(found)


def test_a_zarr_that_was_partly_copied_says_so_and_one_that_names_pickle_is_not_read():
    path = recorders.dp3()
    Path(path, "data/state/1.0").unlink()
    assert "1 of the 5 chunks of 'state'" in doubts(read([path], robot(), False))

    header = Path(path, "data/action/.zarray")
    header.write_text(json.dumps(json.loads(header.read_text()) | {"filters": [{"id": "pickle"}]}))
    assert "'pickle', which is never run" in refusal(path)


def test_a_zipped_zarr_may_have_its_folder_at_the_top():
    shutil.make_archive("set.zarr", "zip", base_dir=recorders.dp3())
    found = read(["set.zarr.zip"], robot(), False)
    np.testing.assert_array_equal(found[2].actions, EPISODES[2].actions)
    assert not doubts(found)


def test_files_that_cannot_be_read_are_named_for_what_they_are():
    Path("demos.pkl").touch()
    assert "pickles are never loaded" in refusal("demos.pkl")
    assert "not the layout of" in refusal(recorders.write_hdf5("a.h5", {"joints": [1]}))
    bare = recorders.write_hdf5("b.h5", {"traj_0/actions": EPISODES[0].actions})
    assert "replay_trajectory" in refusal(bare)


def declared_hdf5(shapes):
    with h5py.File("a.hdf5", "w") as file:
        file["data/demo_0/actions"] = EPISODES[0].actions
        file["data/demo_0/obs/state"] = EPISODES[0].states
        for place, shape in shapes.items():
            file["data/demo_0"].pop(place, None)
            file.create_dataset(f"data/demo_0/{place}", shape, "f8", chunks=True)
    return "a.hdf5"


def declared_npz(key, shape):
    arrays = {"observations": EPISODES[0].states, "actions": EPISODES[0].actions}
    arrays.pop(key, None)
    np.savez("a.npz", **arrays)
    with ZipFile("a.npz", "a") as archive, archive.open(f"{key}.npy", "w") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    return "a.npz"


def declared_zarr(place, **stated):
    header = Path(recorders.dp3(), place, ".zarray")
    header.write_text(json.dumps(json.loads(header.read_text()) | stated))
    return "set.zarr"


def wide_parquet():
    recorders.lerobot_v2(usual_columns)
    file = "set/data/chunk-000/episode_000000.parquet"
    table = parquet.read_table(file).drop_columns("action")
    wide = pa.FixedSizeListArray.from_arrays(np.zeros(6000), 1000)
    parquet.write_table(table.append_column("action", wide), file)
    return "set"


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda: declared_hdf5({"actions": (6, 12_000_000)}), "12,000,000 numbers"),
        (lambda: declared_hdf5({"obs/state": (6, 12_000_000)}), "12,000,000 numbers"),
        (lambda: declared_hdf5({"actions": (10**6, 300), "obs/state": (10**6, 3)}), "the limit"),
        (lambda: declared_hdf5({"actions": (10**6, 90), "obs/state": (10**6, 3)}), "have 90"),
        (lambda: declared_hdf5({"rewards": (6, 12_000_000)}), "'rewards' has"),
        (lambda: declared_hdf5({"success": (10**9,)}), "'success' has"),
        (lambda: declared_hdf5({"obs/top": (6, 20_000, 30_000, 3)}), "the limit"),
        (lambda: declared_hdf5({"obs/state": (6, 3)}), "never written"),
        (lambda: declared_npz("observations", (6, 12_000_000)), "12,000,000 numbers"),
        (lambda: declared_npz("dones", (10**9,)), "'dones' has"),
        (lambda: declared_npz("fps", (10**9,)), "'fps' has"),
        (lambda: declared_zarr("data/action", shape=[19, 12_000_000]), "12,000,000 numbers"),
        (lambda: declared_zarr("data/action", chunks=[10**9, 3]), "in chunks of"),
        (lambda: declared_zarr("meta/episode_ends", shape=[10**9]), "the limit"),
        (wide_parquet, "1000 values in a frame"),
    ],
)
def test_a_file_past_a_limit_is_refused_from_its_header(write, words):
    path = write()
    tracemalloc.start()
    try:
        assert words in refusal(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_null_leaves_out_a_built_in_tasks_demonstrations():
    task = {"environment": {"name": "push-puck-pixels"}}
    assert resolve([task]).train.demos
    train = resolve([task, {"train": {"demos": None, "start_from": None, "ignore": None}}]).train
    assert train.demos == train.start_from == train.ignore == []
