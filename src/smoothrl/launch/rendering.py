"""Pictures of a simulation that had no camera, by giving it the recorded commands again."""

import contextlib
import inspect
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from smoothrl.config.schema import Config, EnvironmentConfig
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

_TIMEOUT_SEC = 120  # after which the simulation is taken to have hung
_MAX_PICTURES = 600  # for the dashboard, whose page holds them all
_SIDE_PIXELS = 640  # as wide as the dashboard shows them


def render(
    episode: Episode, config: Config, most: int
) -> tuple[list[tuple[int, images.Pixels]], bool]:
    """At most about so many pictures, each with its frame, and whether it went as it had."""
    stated = config.environment
    if not _can_render(stated):
        return [], True
    kwargs = {**stated.kwargs, "render_mode": "rgb_array"}
    config = config.model_copy(update={"environment": stated.model_copy(update={"kwargs": kwargs})})
    recorded_states = {decision.frame: decision.state for decision in episode.decisions}
    reads = HeadInputs(config.train.ignore, tasks=stated.prompts)
    step = max(frames_per_picture(config.timing.control_hz), math.ceil(len(episode.frames) / most))
    pictures = []
    is_true = True
    with open_env(config.environment) as env:
        driver = make_driver(env, config)
        driver.reset(episode.seed, episode.task)
        for frame in episode.frames:
            if frame.seq in recorded_states:
                state = reads.state(driver.observe())
                if not np.allclose(state, recorded_states[frame.seq], atol=1e-3):
                    is_true = False
            if frame.seq % step == 0:
                pictures.append((frame.seq, driver.pictures().get("render")))
            actions = [frame.executed] if frame.steps is None else frame.steps
            for action in actions:
                driver.step(action)
        pictures.append((len(episode.frames), driver.pictures().get("render")))
    return [(frame, picture) for frame, picture in pictures if picture is not None], is_true


def _can_render(environment: EnvironmentConfig) -> bool:
    """Only a simulation may be given commands again. One that cannot be asked is tried."""
    if not environment.is_ours:
        return False
    if ":" in environment.name:
        with contextlib.suppress(InputError, ValueError):
            return "render_mode" in inspect.signature(find(environment.name, "")).parameters
    return True


def render_apart(run: RunFolder, name: str, index: int) -> Message:
    """For the dashboard: in a process of its own, which gives way to the run if that is live."""
    command = [sys.executable, "-m", __name__, str(run.path), name, str(index)]
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        done = subprocess.run(
            command,
            env=variables,
            timeout=_TIMEOUT_SEC,
            check=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        return decode(done.stdout)
    except (subprocess.SubprocessError, SmoothRLError):
        return {"pictures": [], "note": "the simulation crashed or hung; try 'smoothrl replay'"}


def _main(folder: str, name: str, index: str) -> None:
    with open(os.dup(1), "wb") as out:
        os.dup2(2, 1)  # whatever the simulation prints
        try:
            run = RunFolder.open(Path(folder))
            if run.is_in_use():
                os.nice(19)
            config = resolve([run.read_settings()], [], False)
            episode = run.recordings(name).read(int(index), observations=False)
            pictures, is_true = render(episode, config, _MAX_PICTURES)
            note = "" if is_true else DIFFERS
        except SmoothRLError as error:
            pictures = []
            note = f"the simulation does not render: {error}"
        jpegs = [(frame, images.thumbnail(picture, _SIDE_PIXELS)) for frame, picture in pictures]
        out.write(encode({"pictures": jpegs, "note": note}))


if __name__ == "__main__":
    _main(*sys.argv[1:])
