"""A phone as a Gymnasium environment with discrete actions."""

import math
import time
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from PIL import Image
from pydantic import Field, ValidationError

from smoothrl.adapters.android.phone import ADB_PORT, Phone, typing_commands
from smoothrl.config.schema.fields import Name, NonNegative, Section, Share, Side, Whole
from smoothrl.core.errors import InputError, SmoothRLError

_Point = tuple[Share, Share]
_Box = tuple[Share, Share, Share, Share]  # left, top, right, bottom
_Action = tuple[str, tuple[Any, ...]]  # a method of Phone, and its arguments
_Cells = Annotated[Whole, Field(ge=0, le=64)]


class _Settings(Section):
    reward_command: Name
    reset_command: Name = "input keyevent KEYCODE_HOME"
    serial: Name | None = None
    host: Name = "127.0.0.1"
    port: Annotated[Whole, Field(ge=1, le=65_535)] = ADB_PORT
    grid: tuple[_Cells, _Cells] = (3, 6)
    area: _Box = (0, 0, 1, 1)
    taps: list[_Point] = []
    swipes: list[_Box] = []
    texts: list[str] = []
    back: bool = True
    masked: list[_Box] = []
    size: tuple[Side, Side] = (128, 128)
    settle_sec: Annotated[NonNegative, Field(le=10)] = 0.5
    steps: Annotated[Whole, Field(ge=1)] = 20
    render_mode: Literal["rgb_array"] | None = None


class AndroidEnv(gymnasium.Env[Any, Any]):
    """The actions are the grid's cells row by row, the taps, the swipes, the texts, and back."""

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, **settings: Any) -> None:
        try:
            stated = _Settings.model_validate(settings)
        except ValidationError as failure:
            error = failure.errors()[0]
            raise InputError(
                f"environment.kwargs.{error['loc'][0]}: {error['msg'].lower()}; a phone's "
                f"settings are {', '.join(_Settings.model_fields)}"
            ) from None
        if any(box[0] >= box[2] or box[1] >= box[3] for box in (stated.area, *stated.masked)):
            raise InputError(
                "a phone's area and masked regions are each [left, top, right, bottom]"
            )
        for text in stated.texts:
            typing_commands(text)
        self._settings = stated
        self._actions = _actions_of(stated)
        self._legal = np.array([self._is_allowed(*action) for action in self._actions], np.int8)
        if not self._legal.any():
            raise InputError("the phone has no action left; widen its grid, or mask less")
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))
        self.observation_space = gymnasium.spaces.Dict(
            {"screen": gymnasium.spaces.Box(0, 255, (*stated.size, 3), np.uint8)}
        )
        self.render_mode = stated.render_mode
        self.phone = Phone(stated.serial, stated.host, stated.port)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.phone.check()
        self.phone.shell(self._settings.reset_command.replace("{seed}", str(int(seed or 0))))
        self._steps = 0
        observation, self._progress = self._look()
        return observation, {"action_mask": self._legal.copy(), "display": vars(self.phone.display)}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not (self.action_space.contains(int(action)) and self._legal[int(action)]):
            raise SmoothRLError(f"the action {action} is masked, or is none of the phone's")
        name, arguments = self._actions[int(action)]
        getattr(self.phone, name)(*arguments)
        before = self._progress
        self._steps += 1
        observation, self._progress = self._look()
        info = {"action_mask": self._legal.copy(), "is_success": self._progress >= 1}
        is_late = self._steps >= self._settings.steps
        return observation, self._progress - before, self._progress >= 1, is_late, info

    def get_observation(self) -> Any:
        return self._observe(self.phone.look()[0])

    def render(self) -> Any:
        return self.get_observation()["screen"]

    def close(self) -> None:
        self.phone.close()

    def _look(self) -> tuple[Any, float]:
        time.sleep(self._settings.settle_sec)
        picture, said = self.phone.look(self._settings.reward_command)
        self.phone.require_light(picture)
        try:
            progress = float(said)
        except ValueError:
            progress = math.nan
        if not math.isfinite(progress):
            raise InputError(f"reward_command must print one number, and printed {said[:200]!r}")
        return self._observe(picture), progress

    def _observe(self, picture: Image.Image) -> Any:
        """Masked regions are blacked out before anything is made of them."""
        for left, top, right, bottom in self._settings.masked:
            box = (
                math.floor(left * picture.width),
                math.floor(top * picture.height),
                math.ceil(right * picture.width),
                math.ceil(bottom * picture.height),
            )
            picture.paste(0, box)
        return {"screen": np.array(picture.resize(self._settings.size[::-1], Image.Resampling.BOX))}

    def _is_allowed(self, name: str, arguments: tuple[Any, ...]) -> bool:
        """No touch may begin in a masked region, end there, or cross it."""
        if name not in ("tap", "swipe"):
            return True
        path = np.linspace(arguments[:2], arguments[-2:], 4096)
        return not any(
            ((path >= box[:2]) & (path <= box[2:])).all(axis=1).any()
            for box in self._settings.masked
        )


def _actions_of(stated: _Settings) -> list[_Action]:
    columns, rows = stated.grid
    left, top, right, bottom = stated.area
    cells = [
        (left + (right - left) * (i + 0.5) / columns, top + (bottom - top) * (j + 0.5) / rows)
        for j in range(rows)
        for i in range(columns)
    ]
    actions: list[_Action] = [("tap", point) for point in cells + stated.taps]
    actions += [("swipe", path) for path in stated.swipes]
    actions += [("type", (text,)) for text in stated.texts]
    if stated.back:
        actions.append(("back", ()))
    return actions
