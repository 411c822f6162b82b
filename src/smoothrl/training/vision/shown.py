"""The demonstrations' pictures, reduced as the head's own are."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from smoothrl import demos
from smoothrl.perception.reduced_pictures import Picture, cameras_in, is_blank, reduced
from smoothrl.records.spec import HeadSpec
from smoothrl.training.vision.clips import Clip
from smoothrl.training.vision.vision import spacing

_DECODERS = 4  # threads. Decoding video is most of the work, and the robot is not moving yet.


def clips_of(shown: Sequence[demos.Demonstration], spec: HeadSpec) -> tuple[list[Clip], str | None]:
    """A clip of each, or none if no camera is of use. A message says which cameras are not."""
    if not spec.visual_size:
        return [], None
    every = spacing(sum(len(demo.actions) for demo in shown), spec)
    with ThreadPoolExecutor(_DECODERS) as pool:
        clips = list(pool.map(lambda demo: _clip(demo, spec, every), shown))
    absent = [camera for camera in spec.reads.reduced if camera not in clips[0].pictures]
    blank = [
        camera
        for camera in clips[0].pictures
        if all(is_blank(picture) for clip in clips for picture in clip.pictures[camera])
    ]
    for clip in clips:
        for camera in blank:
            del clip.pictures[camera]
    usable = list(clips[0].pictures)
    lack = _lack(absent, blank, usable)
    if not usable:
        return [], lack
    return clips, lack


def _clip(demo: demos.Demonstration, spec: HeadSpec, every: int) -> Clip:
    frames = np.flatnonzero(~demo.held)[::every]
    is_bgr = spec.declared.get("color_order") == "bgr"
    pictures: dict[str, list[Picture]] = {}
    for observation in demo.observations(frames.tolist()):
        for camera, view in cameras_in(observation).items():
            if size := spec.reads.reduced.get(camera):
                pictures.setdefault(camera, []).append(reduced(view, size, is_bgr))
    stacked = {camera: np.stack(seen) for camera, seen in pictures.items()}
    return Clip(stacked, frames, demos.head_states(demo, spec), demo.actions, demo.success)


def _lack(absent: list[str], blank: list[str], usable: list[str]) -> str | None:
    causes = []
    if absent:
        causes.append(
            f"they have no pictures of {_quoted(absent)} with that name and those proportions"
        )
    if blank:
        causes.append(f"their pictures of {_quoted(blank)} are blank")
    if not causes:
        return None
    instead = f"the head sees only {_quoted(usable)}"
    if not usable:
        instead = (
            "they are left out, and the head's encoder is fitted on the robot's first episodes; "
            "to learn from them with a head that sees no picture, set model.encoder=none"
        )
    return f"train.demos: {', and '.join(causes)}, so {instead}"


def _quoted(cameras: list[str]) -> str:
    return ", ".join(f"'{camera}'" for camera in cameras)
