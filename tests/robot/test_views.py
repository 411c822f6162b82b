"""Cameras that have traded places or been moved are noticed, and light and scenes are not."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import smoothrl
from camera_fakes import Guesser, Spotter, spot, spotting
from helpers import cli
from smoothrl.config.settings import merge
from smoothrl.core.errors import InputError
from smoothrl.perception.viewpoints import change_of_view, glimpse
from smoothrl.tasks.push_puck_pixels.env import CAMERAS, PushPuckPixelsEnv
from smoothrl.workflows.recorded import recorded_runs

CONFIG = spotting(
    model={"encoder": "none"}, train={"episodes": 2, "warmup_episodes": 2}, eval={"episodes": 1}
)


def relit(picture, rng):
    """Another day: other brightness, contrast and tint, a shadow across it, and noise."""
    down, across = np.mgrid[-1 : 1 : picture.shape[0] * 1j, -1 : 1 : picture.shape[1] * 1j]
    angle = rng.uniform(0, 2 * np.pi)
    depth = across * np.cos(angle) + down * np.sin(angle) - rng.uniform(-0.5, 0.8)
    shade = 1 - rng.uniform(0, 0.5) / (1 + np.exp(-12 * depth))
    gain = rng.uniform(0.5, 1.4) * shade[..., None] * rng.uniform(0.85, 1.15, 3)
    lit = 255 * (picture / 255) ** rng.uniform(0.8, 1.25) * gain
    return np.uint8((lit + rng.normal(0, 2, picture.shape)).clip(0, 255))


class Room(Spotter):
    """Each camera has a backdrop of its own. `places` says which, and `shift` moves `top`."""

    def __init__(self, places=(0, 1), shift=0):
        super().__init__(top="top", side="side")
        self.places = dict(zip(self.cameras, places, strict=True))
        self.shift = shift

    def picture(self, camera):
        tiles = np.random.default_rng(self.places[camera]).uniform(40, 160, (8, 8, 3))
        backdrop = tiles.repeat(6, axis=0).repeat(6, axis=1)
        backdrop[..., 0] += 90 * spot(self.goal, 48)
        if camera == "top":
            backdrop = np.roll(backdrop, self.shift, axis=1)
        return relit(backdrop, self.np_random)


def test_a_run_and_its_export_refuse_cameras_that_are_not_where_they_were():
    smoothrl.improve(Room(), Guesser(), CONFIG, out="run", progress=False)
    assert cli("export", "run", "--version", 1, "--out", "head").returncode == 0
    for folder in ("run", "head"):
        assert smoothrl.evaluate(folder, Room(), Guesser(), seed=7, progress=False)["trials"] == 1
        for env, message in (
            (Room(places=(1, 0)), "'side', which 'top' shows now"),
            (Room(shift=6), "'top', which has moved by 12% of its width"),
        ):
            with pytest.raises(InputError, match=f"{message}.*--accept-changes"):
                smoothrl.evaluate(folder, env, Guesser(), progress=False)
            assert env.frame == 0


def test_what_is_taken_over_from_other_runs_needs_their_cameras():
    smoothrl.improve(Room(), Guesser(), CONFIG, out="run", progress=False)
    onward = merge(CONFIG, {"train": {"start_from": "run"}})
    with pytest.raises(InputError, match=r"run was trained with .*traded places"):
        smoothrl.improve(Room(places=(1, 0)), Guesser(), onward, out="next", progress=False)
    smoothrl.improve(Room(places=(1, 0)), Guesser(), CONFIG, out="swapped", progress=False)
    with pytest.raises(InputError, match=r"traded places; leave one of them out"):
        recorded_runs([Path("run"), Path("swapped")], accepts_changes=False)


def test_a_resumed_run_keeps_the_views_that_were_accepted(capsys):
    def resume(env, episodes, **options):
        more = {"train": {"episodes": episodes}}
        return smoothrl.improve(env, Guesser(), more, resume="run", progress=False, **options)

    smoothrl.improve(Room(), Guesser(), CONFIG, out="run", progress=False)
    before = Path("run/views.safetensors").read_bytes()
    with pytest.raises(InputError, match="has moved"):
        resume(Room(shift=6), 5)
    assert Path("run/views.safetensors").read_bytes() == before
    resume(Room(shift=6), 5, accept_changes=True)
    assert "that change was accepted" in capsys.readouterr().err
    assert resume(Room(shift=6), 6)["status"] == "done"
    with pytest.raises(InputError, match="has moved"):
        resume(Room(), 7)


def test_twenty_healthy_starts_raise_no_alarm_and_every_swap_does():
    """The puck and its goal are nearly all that these cameras see, and both move."""
    with PushPuckPixelsEnv() as env:
        starts = [env.reset(seed=seed)[0] for seed in range(40)]
    earlier = {c: np.array([glimpse(seen[c], False) for seen in starts[:20]]) for c in CAMERAS}
    rng = np.random.default_rng(0)
    for seen in starts[20:]:
        top, wrist = (glimpse(relit(seen[camera], rng), False) for camera in CAMERAS)
        assert change_of_view(earlier, {"top": top, "wrist": wrist}) is None
        assert change_of_view(earlier, {"top": wrist, "wrist": top})


@pytest.mark.parametrize(
    ("move", "message"),
    [
        (lambda image: image.rotate(7, Image.BILINEAR), "has turned"),
        (lambda image: image.rotate(-20, Image.BILINEAR, translate=(3, 0)), "has turned"),
        (lambda image: image.resize(image.size, box=(4, 4, 44, 44)), "nearer"),
        (lambda image: image.rotate(0, translate=(2, 0)), "has moved"),
    ],
)
def test_a_camera_that_has_turned_or_come_nearer_is_noticed(move, message):
    starts = [Room().reset(seed=seed)[0]["top"] for seed in range(11)]
    earlier = {"top": np.array([glimpse(start, False) for start in starts[:10]])}
    moved = np.array(move(Image.fromarray(starts[10])))
    assert message in change_of_view(earlier, {"top": glimpse(moved, False)})


def test_a_camera_that_shows_another_place_is_noticed():
    def start(places, seed):
        return glimpse(Room(places).reset(seed=seed)[0]["top"], False)

    earlier = {"top": np.array([start((0, 1), seed) for seed in range(10)])}
    assert change_of_view(earlier, {"top": start((0, 1), 10)}) is None
    assert "another view from 'top'" in change_of_view(earlier, {"top": start((2, 1), 10)})
