"""Reducing pictures, and the rule for those that are late or missing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smoothrl.perception.cameras import Cameras
from smoothrl.perception.reduced_pictures import reduced, reduced_size

BLACK = np.zeros((16, 16, 3), np.uint8)


def picture(seed, shape=(16, 16, 3)):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def cameras(names="a", hz=10, is_simulated=False, has_deadline=False):
    sizes = dict.fromkeys(names, (16, 16))
    return Cameras(sizes, hz, is_bgr=False, is_simulated=is_simulated, has_deadline=has_deadline)


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((480, 640, 3), [48, 64]),
        ((3, 96, 96), [48, 48]),
        ((48, 48), [48, 48]),
        ((4, 900, 3), [8, 60]),
    ],
)
def test_a_picture_is_reduced_by_a_whole_factor(shape, size):
    assert reduced_size(picture(0, shape)) == size
    assert reduced(picture(0, shape), size).shape == (*size, 3)


@settings(max_examples=20)
@given(st.integers(0, 1000), st.integers(1, 6))
def test_a_reduced_pixel_is_the_mean_of_its_block_in_any_layout_type_or_colour_order(seed, factor):
    rgb = picture(seed, (8 * factor, 10 * factor, 3))
    expected = rgb.reshape(8, factor, 10, factor, 3).mean(axis=(1, 3))
    forms = [
        (rgb, False),
        (rgb.transpose(2, 0, 1), False),
        (rgb / 255, False),
        (rgb[..., ::-1], True),
    ]
    for form, is_bgr in forms:
        np.testing.assert_allclose(reduced(form, (8, 10), is_bgr), expected, atol=1)


def test_a_picture_with_a_nan_is_still_a_picture():
    assert reduced(np.full((16, 16, 3), np.nan), (8, 8)).max() == 0


@pytest.mark.parametrize("instead", [picture(0), BLACK])
def test_the_last_good_picture_stands_in_for_half_a_second_and_the_camera_is_then_missing(instead):
    rig = cameras()
    sights = [rig.look({"a": seen}) for seen in (picture(0), *[instead] * 7, picture(1))]
    assert [sight.age for sight in sights] == [0, 1, 2, 3, 4, 5, 6, 7, 0]
    assert [bool(sight.missing) for sight in sights] == [False] * 6 + [True, True, False]
    assert all(np.array_equal(sight.pictures["a"], picture(0)) for sight in sights[:-1])


def test_a_camera_that_starts_black_is_missing_at_once_whatever_the_last_episode_saw():
    rig = cameras("ab")
    rig.look({"a": picture(0), "b": picture(1)})
    rig.reset()
    assert rig.look({"a": picture(2), "b": BLACK}).missing == {"b"}


def test_a_camera_that_froze_in_the_last_episode_is_missing_at_once():
    rig = cameras("ab")
    rig.look({"a": picture(0), "b": picture(1)})
    rig.reset()
    sight = rig.look({"a": picture(2), "b": picture(1)})
    assert (sight.missing, set(sight.pictures)) == ({"b"}, {"a", "b"})


def test_each_of_four_grey_frames_is_a_camera():
    stack = picture(0, (4, 16, 16))
    sight = cameras([f"a.{i}" for i in range(4)]).look({"a": stack})
    np.testing.assert_array_equal([sight.pictures[f"a.{i}"][..., 0] for i in range(4)], stack)


def test_a_simulation_at_rest_is_not_late():
    rig = cameras(is_simulated=True)
    assert {rig.look({"a": picture(0)}).age for _ in range(9)} == {0}


def test_a_camera_that_writes_over_its_array_is_not_taken_for_a_frozen_one():
    rig, shared = cameras(), picture(0)
    first = rig.look({"a": shared})
    shared[:] = picture(1)
    assert rig.look({"a": shared}).age == 0
    assert np.array_equal(first.pictures["a"], picture(0))


def test_a_fast_loop_takes_its_cameras_in_turn():
    rig, last, taken = cameras("abc", hz=250, has_deadline=True), {}, []
    for frame in range(7):
        sight = rig.look(dict.fromkeys("abc", picture(frame)))
        taken.append("".join(c for c in "abc" if sight.pictures[c] is not last.get(c)))
        last = sight.pictures
    assert taken == ["abc", *"abcabc"]
    assert sight.age == 2
