"""A head that sees at a real robot's sizes, in real time: ticks, the learner's lag, and memory.

The robot is a stand-in with 14 joints and three 480 x 640 cameras at 30 Hz, whose episodes last
30 s. Its 50 demonstrations are a LeRobot dataset with H.264 video. They are overlapping parts of
one film, which is as much work to read as 50 films. The baseline has `model.encoder=none`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import gymnasium
import numpy as np
import psutil
import pyarrow as pa
from pyarrow import parquet

from smoothrl.storage.run_folder import RunFolder

HERE = Path(__file__).parent
HZ, FRAMES, JOINTS, DEMOS = 30, 900, 14, 50
CAMERAS = ("left", "right", "wrist")
SHAPE = (480, 640, 3)
APART = 17  # frames of the film, between the starts of two demonstrations
MIXING = np.random.default_rng(0).uniform(-0.5, 0.5, (2, JOINTS))


def place_at(frame: int) -> np.ndarray:
    """Of the square that the joints should follow, from -1 to 1."""
    return 0.5 * np.sin(frame * np.array([0.031, 0.023])) + 0.3 * np.sin(frame * 0.11)


class Scene:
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
    action_space = gymnasium.spaces.Box(-1, 1, (JOINTS,), np.float32)

    def __init__(self) -> None:
        self._scene = Scene()

    def reset(self, *, seed=None, options=None):
        self._start, self._frame, self._error = seed % 1000, 0, 0.0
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
    rows, entries = [], []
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


def megabytes(process: psutil.Process) -> float:
    """Of it and its children, with what they share counted once."""
    try:
        family = [process, *process.children(recursive=True)]
        return sum(member.memory_full_info().pss for member in family) / 1e6
    except psutil.Error:
        return 0


def measure(folder: Path, demos: Path, episodes: int, *settings: str) -> str:
    stated = (
        "environment.name=real_sizes:Robot environment.sim=true model.path=real_sizes:Base "
        f"timing.clock=wall timing.control_hz={HZ} timing.budget=6 train.demos={demos} "
        f"train.warmup_episodes=1 train.episodes={episodes - 1} eval.episodes=0 control.port=0"
    )
    command = [sys.executable, "-m", "smoothrl", "train", "--json", "--out", folder]
    started_ns, peak, lag = time.time_ns(), 0.0, 0
    process = psutil.Popen([*command, *stated.split(), *settings], cwd=HERE, stdout=subprocess.PIPE)
    while process.poll() is None:
        peak = max(peak, megabytes(process))
        time.sleep(2)
    summary, run = json.loads(process.stdout.read()), RunFolder.open(folder)
    recorded = [run.training.read(index, observations=False) for index in range(episodes)]
    for episode in recorded[2:]:  # the first update follows the second episode
        learned = run.registry().record(episode.version).get("episodes", 0)
        lag = max(lag, episode.index - learned)
    ages = [frame.picture_age or 0 for episode in recorded for frame in episode.frames]
    size = sum(path.stat().st_size for path in folder.glob("recordings/train/*")) / episodes
    cells = [
        f"{(recorded[0].started_unix_ns - started_ns) / 1e9:.0f} s",
        f"{summary['missed_ticks']} of {summary['ticks']:,}",
        f"{summary['tick_lateness_ms']['p99']} ms",
        f"{np.quantile(ages, 0.99):g}",
        str(lag),
        f"{peak:.0f} MB",
        f"{size / 1e6:.0f} MB",
    ]
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=5, help="of 30 s each")
    parser.add_argument("--baseline-episodes", type=int, default=3)
    arguments = parser.parse_args()
    print(
        "| Head | To the first episode | Missed ticks | Late at p99 | Picture's age at p99 "
        "| Episodes behind | Peak memory | Disk an episode |"
    )
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        write_demos(demos := Path(scratch, "demos"))
        row = measure(Path(scratch, "sees"), demos, arguments.episodes)
        print(f"| sees | {row} |", flush=True)
        count = arguments.baseline_episodes
        row = measure(Path(scratch, "blind"), demos, count, "model.encoder=none")
        print(f"| no pictures | {row} |")


if __name__ == "__main__":
    main()
