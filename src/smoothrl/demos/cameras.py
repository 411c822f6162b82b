"""A stored camera's images, in the size, layout and colour order of the robot's camera."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from smoothrl.config.schema import InputConfig
from smoothrl.demos import naming
from smoothrl.demos.dataset import Dataset, Part, refusal
from smoothrl.demos.limits import MAX_PICTURE_SIZE
from smoothrl.demos.records import Decoder, Robot, Shape
from smoothrl.perception import images
from smoothrl.perception.images import Pixels

_ASPECT_TOLERANCE = 0.02  # 854 x 480 is 16:9
_BRIGHTEST_FLOAT = 1.5  # of a picture from 0 to 1, with the overshoot that resizing may add


@dataclass(frozen=True)
class Camera:
    """Where a dataset has one of the robot's cameras."""

    name: str
    stored: Shape
    shape: Shape  # the robot's
    is_padded: bool = False  # the robot's picture lies between black bars
    # As `model.inputs` has done to the robot's picture, in this order.
    is_mirrored: bool = False
    quarter_turns: int = 0

    @property
    def sides(self) -> tuple[int, int]:
        """The height and width of the robot's picture, when it is turned as the file's are."""
        height, width = _as_hwc(self.shape)[:2]
        return (width, height) if self.quarter_turns % 2 else (height, width)

    @property
    def change(self) -> str | None:
        height, width, _ = _as_hwc(self.stored)
        changes = []
        if (height, width) != self.sides:
            changes.append(f"resized from {height} x {width}")
        if self.is_mirrored or self.quarter_turns:
            changes.append("turned back as the robot sees it")
        return f"'{self.name}' {' and '.join(changes)}" if changes else None


def cameras_in(
    dataset: Dataset, robot: Robot, keys: Sequence[str], are_turned: Callable[[], bool]
) -> dict[str, Camera]:
    """By the robot's key. `are_turned` is asked only where a camera's name does not tell."""
    found = {key: _camera(dataset, robot, key, are_turned) for key in keys}
    naming.check_distinct(dataset, {key: Part(camera.name) for key, camera in found.items()})
    return {key: _fitted(dataset, robot, key, camera) for key, camera in found.items()}


def as_robots(decode: Decoder, camera: Camera, robot: Robot, source: str) -> Decoder:
    channels = _as_hwc(camera.shape)[-1]

    def convert(picture: Pixels, frame: int) -> Pixels:
        if _as_hwc(picture.shape) != _as_hwc(camera.stored):
            raise refusal(
                source,
                f"the image of '{camera.name}' has shape {picture.shape} at frame {frame} and the "
                f"metadata says {camera.stored}; write the dataset again",
            )
        try:
            pixels = _as_uint8(images.to_hwc(picture))[..., :channels]
        except ValueError as error:
            problem = f"the image of '{camera.name}' at frame {frame}: {error}"
            raise refusal(source, problem) from None
        if camera.is_padded:
            pixels = _without_bars(pixels, *camera.sides)
        pixels = np.rot90(images.resize(pixels, camera.sides), -camera.quarter_turns)
        if camera.is_mirrored:
            pixels = np.fliplr(pixels)
        if robot.declared.get("color_order") == "bgr":
            pixels = images.swap_red_and_blue(pixels)
        if images.is_chw(_blank(camera.shape)):
            pixels = pixels.transpose(2, 0, 1)
        return np.ascontiguousarray(pixels).reshape(camera.shape)

    def converted(frames: Sequence[int]) -> Iterator[Pixels]:
        return map(convert, decode(frames), frames)

    return converted


def _camera(dataset: Dataset, robot: Robot, key: str, are_turned: Callable[[], bool]) -> Camera:
    """Under the base's name for it, or else the robot's. Our own layouts have the robot's."""
    shape = robot.camera_shapes[key]
    recipes = {} if dataset.is_export or dataset.whole_state else _recipes(robot, key)
    for name, recipe in recipes.items():
        part = naming.find(dataset, name, is_camera=True)
        if not part:
            continue
        turns_it = recipe.mirror or recipe.rotate
        if turns_it and naming.find(dataset, key, is_camera=True) == part and not are_turned():
            break
        stored = dataset.features[part.key].shape
        turns = recipe.rotate // 90
        return Camera(part.key, stored, shape, is_mirrored=recipe.mirror, quarter_turns=turns)
    name = naming.require(dataset, key, is_camera=True).key
    return Camera(name, dataset.features[name].shape, shape)


def _recipes(robot: Robot, key: str) -> dict[str, InputConfig]:
    """The base's inputs that are made of this camera."""
    recipes = robot.mapping.recipes if robot.mapping else {}
    return {name: recipe for name, recipe in recipes.items() if recipe.source == [key]}


def _fitted(dataset: Dataset, robot: Robot, key: str, camera: Camera) -> Camera:
    name = camera.name
    ours = camera.shape
    theirs = camera.stored
    if math.prod(theirs) > MAX_PICTURE_SIZE:
        raise refusal(
            dataset.path,
            f"a picture of '{name}' has shape {theirs} and the limit is {MAX_PICTURE_SIZE:,} "
            "values; leave that camera out with train.ignore",
        )
    wanted = (*camera.sides, *_as_hwc(ours)[2:])
    stored = _as_hwc(theirs)
    if wanted == stored or (dataset.is_export and wanted == (*stored[:2], 1)):
        return camera

    fix = "use demonstrations of this camera"
    channels = (stored[-1], wanted[-1])
    are_pictures = len(wanted) == len(stored) == 3 and all(wanted) and all(stored)
    if are_pictures and channels in ((1, 1), (3, 3), (4, 4), (4, 3)):
        for recipe in _recipes(robot, key).values():
            if recipe.size == list(stored[:2]):
                return replace(camera, is_padded=recipe.pad)
        if math.isclose(stored[0] / stored[1], wanted[0] / wanted[1], rel_tol=_ASPECT_TOLERANCE):
            return camera
        fix = (
            "it may have been cropped, padded or stretched, so give its size and pad in "
            "model.inputs, or set the robot's camera to its proportions"
        )
    raise refusal(
        dataset.path,
        f"its camera '{name}' has shape {theirs} and the robot's '{key}' has {ours}; {fix}",
    )


def _as_uint8(picture: Pixels) -> Pixels:
    if picture.dtype.kind != "f":
        return images.to_uint8(picture)
    if not np.isfinite(picture).all():
        raise ValueError("its pixels are not all finite; repair or remove this episode")
    # Diffusion Policy stores colours as floats up to 255. Floats in one channel may be depth.
    if picture.shape[-1] > 1 and _BRIGHTEST_FLOAT < picture.max() <= 255:
        picture = picture / 255
    return images.to_uint8(picture)


def _without_bars(pixels: Pixels, height: int, width: int) -> Pixels:
    """What `images.resize` padded a picture of this size from."""
    shrink = max(height / pixels.shape[0], width / pixels.shape[1])
    rows = max(1, int(height / shrink))
    columns = max(1, int(width / shrink))
    top = (pixels.shape[0] - rows) // 2
    left = (pixels.shape[1] - columns) // 2
    return pixels[top : top + rows, left : left + columns]


def _as_hwc(shape: Shape) -> Shape:
    return images.to_hwc(_blank(shape)).shape


def _blank(shape: Shape) -> Pixels:
    return np.broadcast_to(np.uint8(0), shape)
