"""A head that sees at a real robot's sizes, in real time: ticks, the learner's lag, and memory.

The robot is a stand-in with 14 joints and three 480 x 640 cameras at 30 Hz, whose episodes last
30 s. Its 50 demonstrations are a LeRobot dataset with H.264 video. They are overlapping parts of
one film, which is as much work to read as 50 films. The baseline has `model.encoder=none`.
"""

import contextlib
import json
import subprocess
import tempfile
import time
from pathlib import Path

import av
import gymnasium
import numpy as np
import psutil
import pyarrow as pa
from pyarrow import parquet

from benchmarks.common.processes import SMOOTHRL, memory_bytes, running
from benchmarks.common.timing import tick_figures
from benchmarks.harness.experiment import Figures
from smoothrl.storage.run_folder import RunFolder

HZ = 30
FRAMES = 900  # in an episode
JOINTS = 14
DEMOS = 50
CAMERAS = ("left", "right", "wrist")
SHAPE = (480, 640, 3)
_POLL_SEC = 0.5  # between two readings of the memory, which take some of the two cores
APART = 17  # frames of the film, between the starts of two demonstrations
MIXING = np.random.default_rng(0).uniform(-0.5, 0.5, (2, JOINTS))


def place_at(frame: int) -> np.ndarray:
    """Of the square that the joints should follow, from -1 to 1."""
    return 0.5 * np.sin(frame * np.array([0.031, 0.023])) + 0.3 * np.sin(frame * 0.11)


class Scene:
    """A red square that moves over a noisy table."""

    def __init__(self) -> None:
        rng = np.random.default_rng(0)
        table = rng.integers(60, 160, (24, 32, 3)).repeat(20, axis=0).repeat(20, axis=1)
        self._noisy = [(table + rng.normal(0, 3, SHAPE)).astype(np.uint8) for _ in range(7)]

    def picture(self, frame: int) -> np.ndarray:
        picture = self._noisy[frame % len(self._noisy)].copy()
        top, left = ((place_at(frame) + 1) / 2 * (440, 600)).astype(int)
        picture[top : top + 40, left : left + 40] = (250, 30, 30)
        return picture


class Robot(gymnasium.Env):
    """It succeeds if its commands follow the square."""

    action_space = gymnasium.spaces.Box(-1, 1, (JOINTS,), np.float32)

    def __init__(self) -> None:
        self._scene = Scene()

    def reset(self, *, seed=None, options=None):
        self._start = seed % 1000
        self._frame = 0
        self._error = 0.0
        self._joints = np.zeros(JOINTS, np.float32)
        return self._observe(), {}

    def step(self, action):
        self._frame += 1
        self._joints += 0.1 * (action - self._joints)
        self._error += np.abs(action - place_at(self._start + self._frame) @ MIXING).mean()
        is_over = self._frame == FRAMES
        success = bool(is_over and self._error / FRAMES < 0.1)
        return self._observe(), float(success), is_over, False, {"is_success": success}

    def _observe(self):
        frame = self._start + self._frame
        pictures = {name: self._scene.picture(frame) for name in CAMERAS}
        return {"state": self._joints.copy(), "images": pictures}


class Base:
    """Holds the joints where they are."""

    def infer(self, obs):
        return {"actions": np.tile(obs["state"], (32, 1))}


def write_film(path: Path) -> None:
    """With a keyframe at every second frame, as LeRobot's videos have."""
    scene = Scene()
    with av.open(str(path), "w") as file:
        options = {"g": "2", "crf": "30", "preset": "veryfast"}
        stream = file.add_stream("h264", HZ, options, height=SHAPE[0], width=SHAPE[1])
        for frame in range(FRAMES + APART * DEMOS):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(scene.picture(frame))))
        file.mux(stream.encode())


def write_demos(folder: Path) -> None:
    (folder / "meta/episodes/chunk-000").mkdir(parents=True)
    write_film(folder / "film.mp4")
    rows = []
    entries = []
    videos = [f"observation.images.{name}" for name in CAMERAS]
    for episode in range(DEMOS):
        joints = np.zeros(JOINTS)
        for frame in range(FRAMES):
            action = place_at(APART * episode + frame) @ MIXING
            row = {"action": action.tolist(), "observation.state": joints.tolist()}
            rows.append(row | {"episode_index": episode, "frame_index": frame})
            joints = joints + 0.1 * (action - joints)
        entry = {"episode_index": episode, "length": FRAMES}
        for part in ("data", *(f"videos/{key}" for key in videos)):
            entry |= {f"{part}/chunk_index": 0, f"{part}/file_index": 0}
            entry[f"{part}/from_timestamp"] = APART * episode / HZ
        entries.append(entry)
    parquet.write_table(pa.Table.from_pylist(rows), folder / "data.parquet")
    table = pa.Table.from_pylist(entries)
    parquet.write_table(table, folder / "meta/episodes/chunk-000/file-000.parquet")
    features = {key: {"dtype": "f", "shape": [JOINTS]} for key in ("action", "observation.state")}
    features |= {key: {"dtype": "video", "shape": SHAPE} for key in videos}
    info = {"codebase_version": "v3.0", "fps": HZ, "features": features}
    info |= {"total_episodes": DEMOS, "total_frames": len(rows)}
    info |= {"data_path": "data.parquet", "video_path": "film.mp4"}
    (folder / "meta/info.json").write_text(json.dumps(info))


def peak_memory_bytes(process: subprocess.Popen) -> int:
    """Waits for the process to end."""
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):  # one of its children has just ended
            peak = max(peak, memory_bytes(process.pid))
        time.sleep(_POLL_SEC)
    return peak


def measure(folder: Path, demos: Path, episodes: int, *settings: str) -> Figures:
    stated = (
        f"environment.name={__name__}:Robot environment.sim=true model.path={__name__}:Base "
        f"timing.clock=wall timing.control_hz={HZ} timing.budget=6 train.demos={demos} "
        f"train.warmup_episodes=1 train.episodes={episodes - 1} eval.episodes=0 control.port=0"
    )
    command = [*SMOOTHRL, "train", "--json", "--out", folder, *stated.split(), *settings]
    started_ns = time.time_ns()
    with running(command, stdout=subprocess.PIPE) as process:
        peak = peak_memory_bytes(process)
        summary = json.load(process.stdout)
    run = RunFolder.open(folder)
    recorded = [run.training.read(index, observations=False) for index in range(episodes)]
    behind = 0
    for episode in recorded[2:]:  # the first update follows the second episode
        learned = run.registry().record(episode.version).get("episodes", 0)
        behind = max(behind, episode.index - learned)
    ages = [frame.picture_age or 0 for episode in recorded for frame in episode.frames]
    size = sum(path.stat().st_size for path in folder.glob("recordings/train/*"))
    return {
        "episodes": episodes,
        "start_sec": (recorded[0].started_unix_ns - started_ns) / 1e9,
        **tick_figures(summary),
        "picture_age": float(np.quantile(ages, 0.99)),
        "behind": behind,
        "memory_mb": peak / 1e6,
        "episode_mb": size / episodes / 1e6,
    }


def run() -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        demos = Path(scratch, "demos")
        write_demos(demos)
        sees = measure(Path(scratch, "sees"), demos, 5)
        blind = measure(Path(scratch, "blind"), demos, 3, "model.encoder=none")
    return {"rows": [{"head": "sees", **sees}, {"head": "`model.encoder=none`", **blind}]}
