"""A small app: open Settings, choose Wi-Fi, and turn it on. Each screen's buttons are shuffled."""

import random
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

_Box = tuple[float, float, float, float]


class _Screen(NamedTuple):
    title: str
    columns: int
    buttons: tuple[str, ...]  # the first leads on


_SCREENS = (
    _Screen("Home", 2, ("Settings", "Mail", "Photos", "Music", "Maps", "Clock", "Notes", "Shop")),
    _Screen("Settings", 1, ("Wi-Fi", "Display", "Sound", "Battery")),
    _Screen("Wi-Fi", 2, ("Turn on", "Forget")),
)
_COLOURS = ("#5f6b7a", "#d9534f", "#f0ad4e", "#9b59b6", "#3fa66b", "#2c3e50", "#e8d44d", "#e67fb3")
_STATUS_DP = 24  # the height of the status bar
_TITLE_DP = 48  # and of the title bar
_GAP_DP = 8  # around each button


class App:
    """Its bars have a fixed height in dp, and its buttons share the rest, as a real layout does."""

    def __init__(self) -> None:
        self.start(0)

    def start(self, seed: int) -> None:
        rng = random.Random(seed)
        self._orders = [rng.sample(range(len(names)), len(names)) for *_, names in _SCREENS]
        self.depth = 0
        self.stray: str | None = None  # the page that a wrong button opened
        self.typed = ""

    @property
    def progress(self) -> float:
        return self.depth / len(_SCREENS)

    def tap(self, x: float, y: float, size: tuple[int, int], density: int) -> None:
        for number, (left, top, right, bottom) in self._buttons(size, density):
            if not (left <= x < right and top <= y < bottom):
                continue
            if number == 0:
                self.depth += 1
            else:
                self.stray = _SCREENS[self.depth].buttons[number]

    def back(self) -> None:
        if self.stray is None:
            self.depth = max(0, self.depth - 1)
        self.stray = None

    def draw(self, size: tuple[int, int], density: int, clock: str) -> Image.Image:
        picture = Image.new("RGB", size, "#f4f4f4")
        dp = density / 160
        pen = ImageDraw.Draw(picture)
        font = ImageFont.load_default(16 * dp)
        title = self.stray or (_SCREENS[self.depth].title if self.progress < 1 else "Connected")
        pen.rectangle((0, 0, size[0], (_STATUS_DP + _TITLE_DP) * dp), "#1f5fa8")
        pen.text((size[0] - 8 * dp, _STATUS_DP * dp / 2), clock, "white", font, "rm")
        place = 16 * dp, (_STATUS_DP + _TITLE_DP / 2) * dp
        pen.text(place, f"{title} {self.typed}", "white", font, "lm")
        for number, box in self._buttons(size, density):
            pen.rounded_rectangle(box, 12 * dp, _COLOURS[(number + 3 * self.depth) % len(_COLOURS)])
            middle = ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2)
            pen.text(middle, _SCREENS[self.depth].buttons[number], "white", font, "mm")
        return picture

    def _buttons(self, size: tuple[int, int], density: int) -> list[tuple[int, _Box]]:
        if self.stray or self.progress >= 1:
            return []
        columns = _SCREENS[self.depth].columns
        order = self._orders[self.depth]
        dp = density / 160
        top = (_STATUS_DP + _TITLE_DP) * dp
        gap = _GAP_DP * dp
        width = size[0] / columns
        height = (size[1] - top) / (len(order) // columns)
        corners = [(i % columns * width, top + i // columns * height) for i in range(len(order))]
        return [
            (number, (x + gap, y + gap, x + width - gap, y + height - gap))
            for number, (x, y) in zip(order, corners, strict=True)
        ]
