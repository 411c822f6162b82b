"""Pictures of a simulation that had no camera, by giving it the recorded commands again."""

import contextlib
import inspect
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.imports import find
from smoothrl.core.protocols import Message
from smoothrl.export.video import frames_per_picture
from smoothrl.launch.objects import open_env
from smoothrl.launch.resolve import resolve
from smoothrl.perception import images
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.records.episode import Episode
from smoothrl.robot.preflight.startup import make_driver
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.codec import decode, encode

DIFFERS = "the simulation went otherwise this time, so the pictures are not quite what happened"

_TIMEOUT_SEC, _MOST_PICTURES, _SIDE = 120, 600, 640


def render(
    episode: Episode, config: Config, most: int
) -> tuple[list[tuple[int, images.Pixels]], bool]:
    """At most about so many pictures, each with its frame, and whether it went as it had."""
    stated, kwargs = config.environment, {**config.environment.kwargs, "render_mode": "rgb_array"}
    if not stated.is_ours:
        return [], True
    if ":" in stated.name:
        with contextlib.suppress(InputError, ValueError):
            if "render_mode" not in inspect.signature(find(stated.name, "")).parameters:
                return [], True
    config = config.model_copy(update={"environment": stated.model_copy(update={"kwargs": kwargs})})
    states, pictures = {d.frame: d.state for d in episode.decisions}, []
    reads, is_true = HeadInputs(config.train.ignore, tasks=stated.prompts), True
    step = max(frames_per_picture(config.timing.control_hz), -(-len(episode.frames) // most))
    with open_env(config.environment) as env:
        (driver := make_driver(env, config)).reset(episode.seed, episode.task)
        for frame in episode.frames:
            if frame.seq in states:
                is_true &= np.allclose(reads.state(driver.observe()), states[frame.seq], atol=1e-3)
            if frame.seq % step == 0:
                pictures.append((frame.seq, driver.pictures().get("render")))
            for action in [frame.executed] if frame.steps is None else frame.steps:
                driver.step(action)
        pictures.append((len(episode.frames), driver.pictures().get("render")))
    return [(frame, picture) for frame, picture in pictures if picture is not None], is_true


def render_apart(run: RunFolder, name: str, index: int) -> Message:
    """For the dashboard: in a process of its own, which gives way to the run if that is live."""
    command = [sys.executable, "-m", __name__, str(run.path), name, str(index)]
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    try:
        done = subprocess.run(command, env=variables, timeout=_TIMEOUT_SEC, check=True, **pipes)  # type: ignore[call-overload]
        return decode(done.stdout)
    except (subprocess.SubprocessError, SmoothRLError):
        return {"pictures": [], "note": "the simulation crashed or hung; try 'smoothrl replay'"}


def _main(folder: str, name: str, index: str) -> None:
    with open(os.dup(1), "wb") as out:
        os.dup2(2, 1)  # whatever the simulation prints
        try:
            run = RunFolder.open(Path(folder))
            os.nice(19 if run.is_in_use() else 0)
            config = resolve([run.read_settings()], [], False)
            episode = run.recordings(name).read(int(index), observations=False)
            pictures, is_true = render(episode, config, _MOST_PICTURES)
            note = "" if is_true else DIFFERS
        except SmoothRLError as error:
            pictures, note = [], f"the simulation does not render: {error}"
        jpegs = [(frame, images.thumbnail(picture, _SIDE)) for frame, picture in pictures]
        out.write(encode({"pictures": jpegs, "note": note}))


if __name__ == "__main__":
    _main(*sys.argv[1:])
