"""Between the robot's observations and actions and the base's: keys, layout, order and units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from smoothrl.config.schema import ActionsConfig, InputConfig, ModelConfig
from smoothrl.core.errors import InputError, RequestError
from smoothrl.core.protocols import Array, Mask, Message
from smoothrl.perception import images
from smoothrl.perception.observation import Observation, flatten, form_of, is_image, map_images

STATE_KEYS = ("state", "observation.state", "observation/state")

_UNIT_TOLERANCE = 0.05  # of a quaternion's length: far more than rounding or a sensor's noise


class Mapper:
    """`robot` and `base` are what each side declares of itself, which may be nothing.

    With `keeps_unlisted`, `model.inputs` adds to the robot's keys instead of replacing them.
    """

    def __init__(
        self, config: ModelConfig, robot: Message, base: Message, keeps_unlisted: bool = False
    ) -> None:
        self._keeps_unlisted = keeps_unlisted
        self._inputs = config.flat_inputs
        self._actions = config.actions
        self._converts = config.actions != ActionsConfig(columns=config.actions.columns)
        self._swaps = robot.get("color_order", "rgb") != base.get("color_order", "rgb")
        self._state_order = _order("state_names", robot, base, of=base, within=robot)
        self._columns = config.actions.columns
        if not self._columns:
            self._columns = _order("action_names", robot, base, of=robot, within=base)
        # Of the base's actions. It is a guess until the base has answered, and 0 is unknown.
        if base.get("action_names"):
            self._width = len(base["action_names"])
        else:
            self._width = max(self._columns, default=-1) + 1
        _compare_units(robot, base, self._columns, config.actions)

    def observation(self, seen: Observation) -> Observation:
        if self._swaps:
            seen = map_images(seen, images.swap_red_and_blue, images.NOT_COLOURS)
        if self._state_order:
            seen = self._with_state_reordered(seen)
        if not self._inputs:
            return dict(seen)
        flat = flatten(seen)
        sent: Observation = {"prompt": seen["prompt"]} if "prompt" in seen else {}
        for (*parents, key), recipe in self._inputs.items():
            place = sent
            for parent in parents:
                place = place.setdefault(parent, {})
            place[key] = _make(flat, recipe, ".".join(["model.inputs", *parents, key]))
        return flat | flatten(sent) if self._keeps_unlisted else sent

    def actions(self, chunk: Array, seen: Observation) -> Array:
        """The base's (H, its size) to the robot's (H, A)."""
        self._width = chunk.shape[1]
        if self._columns:
            chunk = _pick(chunk, self._columns, "model.actions.columns")
        if not self._converts:
            return chunk.copy()
        scale, offset = self._affine(chunk.shape[1], seen)
        return chunk * scale + offset

    def committed(self, rows: Array, seen: Observation) -> Array:
        """The inverse of `actions`. Columns that the robot does not use are zero."""
        size = len(self._columns) or self._width
        if size and rows.shape[1] != size:
            raise RequestError(
                f"'committed_actions' has {rows.shape[1]} columns, and actions have {size}"
            )
        if self._converts:
            scale, offset = self._affine(rows.shape[1], seen)
            rows = (rows - offset) / scale
        if not self._columns:
            return np.array(rows, np.float32)
        wide = np.zeros((len(rows), self._width), np.float32)
        wide[:, self._columns] = rows
        return wide

    def the_short_way(self, rows: Array, seen: Observation, wraps: Mask) -> Array:
        """The robot's actions (H, A), with each relative angle running on from its origin."""
        stated = self._actions
        if not (stated.relative_to and wraps.any()):
            return rows
        _, origin = self._affine(rows.shape[1], seen)
        is_relative = _each(stated.relative, rows.shape[1], "model.actions.relative") > 0
        unwrapped = np.unwrap(np.vstack([origin, rows]), axis=0)[1:]
        return np.where(wraps & is_relative, unwrapped, rows)

    def _with_state_reordered(self, seen: Observation) -> Observation:
        order = self._state_order
        keys = [key for key in STATE_KEYS if key in seen]
        if not keys and order != list(range(len(order))):
            raise RequestError(
                "the state_names are in different orders, and the robot has no 'state' to "
                "reorder; give its state that key"
            )
        return seen | {key: _pick(seen[key], order, "state_names") for key in keys}

    def _affine(self, size: int, seen: Observation) -> tuple[Array, Array]:
        """Relative actions are anchored to the observation that produced them."""
        stated = self._actions
        offset = _each(stated.offset, size, "model.actions.offset")
        if stated.relative_to:
            origin = np.ravel(_find(flatten(seen), stated.relative_to, "model.actions.relative_to"))
            relative = np.flatnonzero(_each(stated.relative, size, "model.actions.relative"))
            offset[relative] += _pick(origin, relative.tolist(), "model.actions.relative_to")
        return _each(stated.scale, size, "model.actions.scale"), offset


def _make(flat: Observation, recipe: InputConfig, key: str) -> Any:
    values = [_find(flat, source, key) for source in recipe.source]
    if len(values) == 1 and is_image(values[0]):
        if recipe.axis_angle:
            raise RequestError(f"{key}: axis_angle is for numbers, not {form_of(values[0])}")
        try:
            return _image(values[0], recipe)
        except ValueError as error:
            raise RequestError(f"{key}: '{recipe.source[0]}' is no usable image: {error}") from None
    if recipe.size or recipe.layout:
        raise RequestError(f"{key}: size and layout are for an image, not {form_of(values[0])}")
    if recipe.rotate or recipe.mirror:
        raise RequestError(f"{key}: rotate and mirror are for an image, not {form_of(values[0])}")
    if recipe.model_fields_set == {"source"} and len(values) == 1:
        return values[0]
    if any(form_of(np.asarray(value)) == "text" for value in values):
        raise RequestError(f"{key}: text cannot be joined or scaled")
    vector = np.concatenate([np.ravel(value) for value in values], dtype=np.float32)
    if recipe.columns:
        vector = _pick(vector, recipe.columns, f"{key}.columns")
    for start in sorted(recipe.axis_angle, reverse=True):
        vector = _with_axis_angle(vector, start, f"{key}.axis_angle")
    vector = vector * _each(recipe.scale, len(vector), f"{key}.scale")
    vector = vector + _each(recipe.offset, len(vector), f"{key}.offset")
    return vector.astype(recipe.dtype or np.float32)


def _with_axis_angle(vector: Array, start: int, key: str) -> Array:
    """As robosuite does it, so -q gives an angle above pi. Models were trained on that."""
    quaternion = _pick(vector, range(start, start + 4), key).astype(np.float64)
    length = np.linalg.norm(quaternion)
    if length and abs(length - 1) > _UNIT_TOLERANCE:  # a warm-up request has zeros
        raise RequestError(
            f"{key}: columns {start} to {start + 3} have the length {length:.3g}, so they are no "
            "unit quaternion; give the column of its x"
        )
    axis = quaternion[:3]
    sine = np.linalg.norm(axis)
    if sine:
        axis = axis / sine * 2 * np.arctan2(sine, quaternion[3])
    return np.concatenate([vector[:start], axis, vector[start + 4 :]], dtype=np.float32)


def _image(image: images.Pixels, recipe: InputConfig) -> images.Pixels:
    chw = recipe.layout == "chw" if recipe.layout else images.is_chw(image)
    image = images.to_hwc(image)
    if recipe.mirror:
        image = np.fliplr(image)
    image = np.rot90(image, recipe.rotate // 90)
    if recipe.size:
        image = images.resize(image, recipe.size, recipe.pad)
    if recipe.dtype:
        image = images.to_uint8(image) if recipe.dtype == "uint8" else images.to_float(image)
    if recipe.scale != [1] or recipe.offset != [0]:
        image = (image * np.array(recipe.scale) + recipe.offset).astype(np.float32)
    return np.ascontiguousarray(image.transpose(2, 0, 1) if chw else image)


def _find(flat: Observation, source: str, key: str) -> Any:
    if source not in flat:
        raise RequestError(f"{key}: the observation has no '{source}'; it has {', '.join(flat)}")
    return flat[source]


def _pick(values: Any, columns: Sequence[int], key: str) -> Any:
    values = np.atleast_1d(values)
    size = values.shape[-1]
    if columns and max(columns) >= size:
        raise RequestError(f"{key} needs column {max(columns)}, but there are only {size}")
    return values[..., list(columns)]


def _each(values: Sequence[float], size: int, key: str) -> Array:
    if len(values) not in (1, size):
        raise RequestError(f"{key} has {len(values)} values; give 1 or {size}")
    return np.resize(np.array(values, np.float32), size)


def _order(kind: str, robot: Message, base: Message, of: Message, within: Message) -> list[int]:
    """Where each name that one side needs stands among the other's. Empty if either has none."""
    if not (robot.get(kind) and base.get(kind)):
        return []
    missing = [name for name in of[kind] if name not in within[kind]]
    if missing:
        fix = "rename them"
        if kind == "action_names":
            fix += ", or set model.actions.columns"
        raise InputError(
            f"the {kind} do not match at '{missing[0]}': the robot declares "
            f"{', '.join(robot[kind])} and the base {', '.join(base[kind])}; {fix}"
        )
    return [within[kind].index(name) for name in of[kind]]


def _compare_units(
    robot: Message, base: Message, columns: list[int], stated: ActionsConfig
) -> None:
    ours = robot.get("action_units")
    theirs = base.get("action_units")
    if not (ours and theirs):
        return
    for i in range(max(len(ours), len(columns) or len(theirs))):
        column = columns[i] if i < len(columns) else i
        # Each of these lists may have one value for all dimensions.
        mine = ours[i % len(ours)]
        other = theirs[column % len(theirs)]
        scale = stated.scale[i % len(stated.scale)]
        offset = stated.offset[i % len(stated.offset)]
        if mine != other and scale == 1 and offset == 0:
            raise InputError(
                f"action {i} is in '{mine}' for the robot and in '{other}' for the base; "
                "convert it with model.actions.scale and model.actions.offset"
            )
