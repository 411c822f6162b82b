"""Finding a checkpoint's inputs. tests/in_lerobot has real checkpoints."""

import pytest

from smoothrl.core.errors import RequestError
from smoothrl.policies.lerobot.inputs import sources, unused_cameras


@pytest.mark.parametrize(
    ("cameras", "renamed", "statistics", "unused"),
    [
        (["front", "wrist"], {}, ["state"], set()),
        (["front", "wrist"], {}, ["front", "wrist"], set()),
        (["front", "images.empty_camera_0"], {}, [], {"images.empty_camera_0"}),
        (["front", "wrist"], {}, ["front"], set()),
        (["one", "wrist"], {"one": "front"}, ["wrist"], set()),
        (["one", "two", "three"], {"one": "front", "two": "wrist"}, [], {"three"}),
    ],
)
def test_only_a_camera_that_training_lacked_may_be_absent(cameras, renamed, statistics, unused):
    assert unused_cameras(cameras, renamed, statistics) == unused


def test_one_camera_never_supplies_two_inputs():
    assert sources(["images.front", "images.wrist"], ["front", "hand"]) == {"images.front": "front"}
    with pytest.raises(RequestError, match=r"'left\.wrist' or 'right\.wrist'"):
        sources(["left.wrist", "right.wrist"], ["wrist"])
