"""The same three demonstrations, laid out as other projects' recorders and converters do it."""

import io
import json
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import av
import h5py
import imagecodecs.numcodecs
import numcodecs
import numpy as np
import pyarrow as pa
import pytest
import zarr
from PIL import Image
from pyarrow import parquet

from smoothrl import demos
from smoothrl.core.errors import InputError

SHAPE = (32, 48, 3)
JOINTS = ["waist", "elbow", "gripper"]
TASK = "pick up the cube"
BLOSC = numcodecs.Blosc("zstd", 5, numcodecs.Blosc.BITSHUFFLE)


@dataclass(frozen=True)
class Shown:
    """Each action is the next frame's state."""

    states: np.ndarray
    actions: np.ndarray
    pictures: np.ndarray
    success: bool

    @property
    def flags(self):
        return (np.arange(len(self.actions)) == len(self.actions) - 1) & self.success


def shown(number, length):
    path = np.float32([0.5, -0.3, 0.1]) + np.outer(np.arange(length), [-0.08, 0.06, 0.02 * number])
    path = path.astype(np.float32)
    colours = [(40 + 60 * number, 20 + 25 * frame, 220) for frame in range(length)]
    pictures = np.stack([np.full(SHAPE, colour, np.uint8) for colour in colours])
    return Shown(path, np.vstack([path[1:], path[-1:]]), pictures, success=number != 1)


EPISODES = [shown(number, length) for number, length in enumerate([6, 5, 8])]


def robot(observation=None, hz=10.0, limit=1.0, **traits):
    observation = observation or {"state": [3], "top": list(SHAPE)}
    return replace(demos.Robot(observation, 3, hz, [-limit] * 3, [limit] * 3, {}), **traits)


def doubts(found):
    spec = SimpleNamespace(robot=SimpleNamespace(largest_state=0))
    return "\n".join(demos.doubts(found, spec))


def refusal(path, fits=None, images=True):
    with pytest.raises(InputError) as caught:
        demos.check_files([path])
        demos.read([path], fits or robot(), images)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def encoded(picture, kind):
    data = io.BytesIO()
    Image.fromarray(picture).save(data, kind, quality=95)
    return data.getvalue()


def by_opencv(picture):
    """cv2.imencode takes any picture for BGR."""
    return encoded(picture[..., ::-1], "JPEG")


def write_video(file, pictures, rate):
    file.parent.mkdir(parents=True, exist_ok=True)
    height, width, _ = pictures[0].shape
    with av.open(str(file), "w") as video:
        stream = video.add_stream("libx264", rate, {"crf": "1"}, width=width, height=height)
        for picture in [*(av.VideoFrame.from_ndarray(p, "rgb24") for p in pictures), None]:
            video.mux(stream.encode(picture))


def write_json(file, record):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(record))


def lerobot_v2(columns_of, videos=(), names=None, path="set", indexed=True, **info):
    """A file for each episode, in chunks of two. `columns_of` gives an episode's arrays."""
    root = Path(path)
    features = {}
    listed = []
    for index, episode in enumerate(EPISODES):
        arrays = columns_of(episode)
        length = len(next(iter(arrays.values())))
        table = {"timestamp": np.arange(length) / info.get("fps", 10)}
        table["episode_index"] = [index] * length
        if indexed:
            table["frame_index"] = np.arange(length)
        place = f"chunk-{index // 2:03d}"
        for key, array in arrays.items():
            dtype = array.dtype.name
            if key in videos:
                dtype = "video"
                file = root / "videos" / place / key / f"episode_{index:06d}.mp4"
                write_video(file, array, round(info.get("fps", 10)))
            elif array.ndim == 4:
                dtype = "image"
                table[key] = [{"bytes": encoded(each, "PNG"), "path": None} for each in array]
            else:
                table[key] = array.tolist()
            shape = array.shape[1:] or [1]
            features[key] = {"dtype": dtype, "shape": shape, "names": (names or {}).get(key)}
        file = root / "data" / place / f"episode_{index:06d}.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pa.table(table), file)
        listed.append({"episode_index": index, "tasks": [TASK], "length": length})
    chunk = "chunk-{episode_chunk:03d}"
    name = "episode_{episode_index:06d}"
    usual = {
        "codebase_version": "v2.1",
        "fps": 10,
        "chunks_size": 2,
        "total_episodes": len(listed),
        "total_frames": sum(each["length"] for each in listed),
        "splits": {"train": "0:3"},
        "data_path": f"data/{chunk}/{name}.parquet",
        "video_path": f"videos/{chunk}/{{video_key}}/{name}.mp4",
        "features": features,
    }
    write_json(root / "meta" / "info.json", usual | info)
    (root / "meta" / "episodes.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in listed))
    return path


def usual_columns(episode):
    return {"observation.state": episode.states, "action": episode.actions}


def hil_serl():
    """LeRobot's gym_manipulator keeps failures, and marks success only by the reward."""
    camera = "observation.images.top"

    def columns(episode):
        ends = replace(episode, success=True).flags
        marks = {"next.reward": np.float32(episode.flags), "next.done": ends}
        return usual_columns(episode) | marks | {camera: episode.pictures}

    return lerobot_v2(columns, videos=[camera])


def openpi_libero():
    def columns(episode):
        return {"image": episode.pictures, "state": episode.states, "actions": episode.actions}

    return lerobot_v2(columns, names={"state": ["state"], "actions": ["actions"]})


def openpi_aloha():
    """Its names are in a list of lists, and here in another order than the robot's."""

    def columns(episode):
        arrays = {key: array[:, ::-1] for key, array in usual_columns(episode).items()}
        return arrays | {"observation.images.cam_high": episode.pictures}

    names = {"observation.state": [JOINTS[::-1]], "action": [JOINTS[::-1]]}
    return lerobot_v2(columns, names=names)


def openpi_droid():
    def columns(episode):
        return {
            "exterior_image_1_left": episode.pictures[:, ::2, ::2],
            "wrist_image_left": 255 - episode.pictures[:, ::2, ::2],
            "joint_position": episode.states[:, :2],
            "gripper_position": episode.states[:, 2],
            "actions": episode.actions,
        }

    return lerobot_v2(columns)


def groot():
    """Format v2.0 without frame_index, and with a whole body of which the robot is a part."""
    camera = "observation.images.egoview"

    def columns(episode):
        arrays = usual_columns(episode)
        arrays = {key: np.pad(array, ((0, 0), (2, 0))) for key, array in arrays.items()}
        return arrays | {camera: episode.pictures, "next.reward": np.float64(episode.flags)}

    motors = [f"motor_{i}" for i in range(5)]
    names = {"observation.state": motors, "action": motors}
    path = lerobot_v2(columns, [camera], names, indexed=False, codebase_version="v2.0", fps=10.0)
    parts = {
        "leg": {"start": 0, "end": 2},
        "arm": {"start": 2, "end": 4},
        "gripper": {"start": 4, "end": 5},
    }
    modalities = {"state": parts, "action": parts, "video": {"front": {"original_key": camera}}}
    write_json(Path(path, "meta/modality.json"), modalities)
    return path


def write_hdf5(path, arrays, attributes=None):
    """`attributes` are by the place of their group."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for place, array in arrays.items():
            file[place] = array
        for place, values in (attributes or {}).items():
            file.require_group(place).attrs.update(values)
    return path


def in_groups(stem, arrays_of):
    return {
        f"{stem}_{index}/{key}": array
        for index, episode in enumerate(EPISODES)
        for key, array in arrays_of(episode).items()
    }


def aloha(pictures_of=lambda pictures: pictures, more=lambda episode: {}, **attributes):
    for index, episode in enumerate(EPISODES):
        arrays = {
            "action": episode.actions,
            "observations/qpos": episode.states,
            "observations/qvel": np.ones_like(episode.states),
            "observations/images/top": pictures_of(episode.pictures),
        }
        file = f"set/episode_{5 * index}.hdf5"
        write_hdf5(file, arrays | more(episode), {"/": {"sim": False, **attributes}})
    return "set"


def mobile_aloha():
    """Each JPEG is padded to the episode's longest, and the base's action lies apart."""

    def padded(pictures):
        rows = [np.frombuffer(by_opencv(picture), np.uint8) for picture in pictures]
        width = max(map(len, rows)) + len(rows)
        return np.stack([np.pad(row, (0, width - len(row))) for row in rows])

    def more(episode):
        return {"action": episode.actions[:, :1], "base_action": episode.actions[:, 1:]}

    return aloha(padded, more, compress=True)


def robotwin():
    """Its converter to ALOHA's layout stores each JPEG as a string of fixed length."""

    def more(episode):
        return {"observations/left_arm_dim": np.full(len(episode.actions), 2)}

    return aloha(lambda pictures: np.array([by_opencv(each) for each in pictures]), more)


def robomimic(controller=None, path="set.hdf5", more=lambda episode: {}):
    def arrays(episode):
        return {
            "actions": episode.actions,
            "obs/joints": episode.states,
            "obs/top_image": episode.pictures,
            "rewards": np.float64(episode.flags),
        } | more(episode)

    settings = {"env_kwargs": {"control_freq": 10, "controller_configs": controller}}
    attributes = {"data": {"env_args": json.dumps(settings)}}
    return write_hdf5(path, in_groups("data/demo", arrays), attributes)


def libero():
    def arrays(episode):
        return {
            "actions": episode.actions,
            "obs/joint_states": episode.states,
            "obs/agentview_rgb": episode.pictures,
            "obs/eye_in_hand_rgb": 255 - episode.pictures,
            "states": np.zeros((len(episode.actions), 9)),
            "rewards": np.uint8(replace(episode, success=True).flags),
        }

    attributes = {
        "env_args": json.dumps({"env_kwargs": {"control_freq": 10, "reward_shaping": True}}),
        "problem_info": json.dumps({"language_instruction": TASK}),
        "macros_image_convention": "opengl",
    }
    return write_hdf5("set.hdf5", in_groups("data/demo", arrays), {"data": attributes})


def isaac_lab(decimation=10):
    """`states` is a group, `obs` has the last action, and the last episode never began."""

    def arrays(episode):
        return {
            "actions": episode.actions,
            "obs/actions": np.roll(episode.actions, 1, axis=0),
            "obs/joint_pos": episode.states,
            "obs/table_cam": episode.pictures,
            "states/articulation/robot/joint_position": episode.states,
        }

    settings = {"env_name": "", "type": 2, "sim_args": {"dt": 0.01, "decimation": decimation}}
    attributes = {f"data/demo_{i}": {"success": each.success} for i, each in enumerate(EPISODES)}
    attributes |= {"data": {"env_args": json.dumps(settings)}, "data/demo_3": {"num_samples": 0}}
    return write_hdf5("set.hdf5", in_groups("data/demo", arrays), attributes)


def with_last(array):
    return np.concatenate([array, array[-1:]])


def maniskill(control_mode="pd_joint_pos"):
    def arrays(episode):
        return {
            "actions": episode.actions,
            "obs/agent/qpos": with_last(episode.states),
            "obs/sensor_data/base_camera/rgb": with_last(episode.pictures),
            "obs/sensor_data/base_camera/depth": np.int16(with_last(episode.pictures)[..., :1]),
            "success": episode.flags,
        }

    settings = {"control_mode": control_mode, "sim_config": {"control_freq": 10}}
    write_json(Path("trajectory.rgbd.json"), {"env_info": {"env_kwargs": settings}})
    return write_hdf5("trajectory.rgbd.h5", in_groups("traj", arrays))


def minari():
    def arrays(episode):
        return {
            "actions": episode.actions,
            "observations/state": with_last(episode.states),
            "observations/top": with_last(episode.pictures),
            "infos/success": np.append(False, episode.flags),
            "rewards": -np.abs(episode.states[:, 0]),
        }

    write_hdf5("set/data/main_data.hdf5", in_groups("episode", arrays))
    return "set"


def write_zarr(arrays_of, path="set.zarr", codecs=None):
    """In zarr's format 2, with chunks that straddle the episodes."""
    each = [arrays_of(episode) for episode in EPISODES]
    arrays = {f"data/{key}": np.concatenate([own[key] for own in each]) for key in each[0]}
    arrays["meta/episode_ends"] = np.cumsum([len(next(iter(own.values()))) for own in each])
    version = {} if zarr.__version__.startswith("2.") else {"zarr_format": 2}
    for place, array in arrays.items():
        codec = (codecs or {}).get(place)
        chunks = (1 if codec else 4, *array.shape[1:])
        options = {"chunks": chunks, "dtype": array.dtype, "compressor": codec or BLOSC}
        zarr.create(array.shape, store=path, path=place, **options, **version)[:] = array
    return path


def diffusion_policy_push_t():
    """Its pictures are floats up to 255, and its state begins with `agent_pos`."""

    def arrays(episode):
        return {
            "action": episode.actions,
            "state": np.pad(episode.states, ((0, 0), (0, 2))),
            "img": np.float32(episode.pictures),
            "keypoint": np.ones((len(episode.actions), 9, 2)),
            "n_contacts": np.ones((len(episode.actions), 1)),
        }

    return write_zarr(arrays)


def diffusion_policy_real():
    """Only its timestamps give its rate. Its cameras are faster, and stop a little early."""

    def arrays(episode):
        times = 1.7e9 + np.arange(len(episode.actions)) / 10
        return {"action": episode.actions, "robot_joint": episode.states, "timestamp": times}

    write_zarr(arrays, "set/replay_buffer.zarr")
    for index, episode in enumerate(EPISODES):
        pictures = episode.pictures.repeat(3, axis=0)
        write_video(Path(f"set/videos/{index}/0.mp4"), pictures[:-2], 30)
    return "set"


def dp3():
    """3D Diffusion Policy's has a point cloud and depth beside its pictures."""

    def arrays(episode):
        return {
            "action": episode.actions,
            "state": episode.states,
            "full_state": np.tile(episode.states, 2),
            "img": episode.pictures,
            "depth": np.float32(episode.pictures[..., 0]),
            "point_cloud": np.ones((len(episode.actions), 512, 6), np.float32),
        }

    return write_zarr(arrays)


def umi():
    """A zip with JPEG XL pictures, and with poses but no actions."""

    def arrays(episode):
        return {
            "robot0_eef_pos": episode.states[:, :2],
            "robot0_gripper_width": episode.states[:, 2:],
            "robot0_demo_start_pose": np.ones_like(episode.states),
            "camera0_rgb": episode.pictures,
        }

    imagecodecs.numcodecs.register_codecs(verbose=False)
    codecs = {"data/camera0_rgb": imagecodecs.numcodecs.Jpegxl(level=99, numthreads=1)}
    folder = Path(write_zarr(arrays, codecs=codecs))
    with zipfile.ZipFile("set.zarr.zip", "w") as archive:
        for file in filter(Path.is_file, folder.rglob("*")):
            archive.write(file, file.relative_to(folder))
    return "set.zarr.zip"


def npz():
    Path("set").mkdir()
    for index, episode in enumerate(EPISODES):
        arrays = {"observations": episode.states, "actions": episode.actions}
        np.savez(f"set/{index}.npz", top=episode.pictures, rewards=10 * episode.flags, **arrays)
    return "set"
