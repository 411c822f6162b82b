"""The clone's chunks, and the mean over them that the robot runs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import Bench
from smoothrl.algorithms.learner import as_arrays
from smoothrl.algorithms.residual.clone import Clone
from smoothrl.algorithms.residual.ensemble import Ensemble
from smoothrl.algorithms.residual.experience import Examples
from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.algorithms.residual.tuning import Tuning

FRAMES = 60
NO_KEYPOINTS = np.zeros(0, np.float32)
# It goes to 1, waits there for five frames, and goes on to 2.
PATH = np.interp(np.arange(FRAMES + 1), [0, 20, 25, 45], [0, 1, 1, 2]).astype(np.float32)


def examples_of(inputs, commands):
    """Demonstrations of FRAMES rows each."""
    count = len(inputs)
    return Examples(
        inputs=inputs,
        commands=commands,
        odds=np.ones(count, np.float32),
        last_rows=np.arange(FRAMES - 1, count, FRAMES).repeat(FRAMES),
        is_whole=np.ones(count, bool),
        typical_frames=FRAMES,
        reach=np.zeros(3, np.float32),
        demos=count // FRAMES,
    )


def clone_of(path, copies=4, is_taught=True):
    """Its robot reports its last command."""
    spec = ResidualSpec.of(Bench(environment={"action_mode": "position"}).spec)
    spec = replace(spec, is_taught=is_taught)
    examples = examples_of(
        inputs=np.tile(path[:-1, None], (copies, 2)),
        commands=np.tile(path[1:, None], (copies, 3)),
    )
    clone = Clone(spec, Tuning())
    clone.fit(examples, np.random.default_rng(0))
    return clone, spec


@pytest.fixture(scope="module")
def fitted():
    return clone_of(PATH)


def test_it_goes_on_where_a_demonstration_pauses_and_stands_where_that_ends(fitted):
    ensemble = Ensemble(as_arrays(fitted[0].tensors()), 3, 2)
    place = 0.0
    for frame in range(2 * FRAMES):
        place = ensemble.command(frame, np.full(2, place, np.float32), NO_KEYPOINTS)[0]
    assert place == pytest.approx(2, abs=0.1)


def test_a_clone_of_a_bases_own_successes_heeds_its_newest_chunk_more(fitted):
    def followed(clone):
        """The share of a sudden move that its command has taken up at once."""
        ensemble = Ensemble(as_arrays(clone.tensors()), 3, 2)
        for frame in range(10):
            ensemble.command(frame, np.full(2, PATH[frame]), NO_KEYPOINTS)
        return ensemble.command(10, np.full(2, PATH[10] + 1), NO_KEYPOINTS)[0] - PATH[11]

    assert followed(clone_of(PATH, is_taught=False)[0]) > 1.5 * followed(fitted[0]) > 0


def test_a_checkpoint_restores_it_with_its_horizon(fitted):
    clone, spec = fitted
    restored = Clone(spec, Tuning())
    restored.load_state_dict(clone.state_dict())
    assert restored.linear.shape == (2, 3 * FRAMES // 5)
    np.testing.assert_equal(as_arrays(restored.tensors()), as_arrays(clone.tensors()))


@settings(max_examples=30)
@given(st.integers(1, 8), st.lists(st.integers(1, 12), min_size=1, max_size=12))
def test_chunks_that_agree_on_a_frame_give_its_command_whichever_frames_are_left_out(horizon, gaps):
    # Each chunk counts on from the frame that is perceived.
    weights = {
        "clone_mean": np.zeros(1),
        "clone_scale": np.full(1, 100.0),
        "clone_linear": np.full((1, horizon), 100.0),
        "clone.0.weight": np.zeros((horizon, 1)),
        "clone.0.bias": np.arange(horizon, dtype=float),
    }
    ensemble = Ensemble(weights, 1, 1)
    for frame in np.cumsum(gaps):
        assert ensemble.command(frame, np.array([frame]), NO_KEYPOINTS)[0] == pytest.approx(frame)


def approaches(mode, reach=0.3):
    """A hand goes down to objects that a wrist camera shows. It is over them before it arrives."""
    spec = ResidualSpec.of(Bench(environment={"action_mode": mode}).spec)
    time = np.arange(FRAMES + 1)
    inputs, commands = [], []
    for place in np.linspace(-1, 1, 12):
        hand = np.stack([place * np.minimum(time / (reach * FRAMES), 1), 1 - time / FRAMES], 1)
        inputs.append(np.hstack([hand, keypoints_of(hand, place)])[:-1])
        moves = hand[1:] if mode == "position" else np.diff(hand, axis=0)
        commands.append(np.pad(moves, ((0, 0), (0, 1))))
    return spec, examples_of(
        inputs=np.vstack(inputs, dtype=np.float32),
        commands=np.vstack(commands, dtype=np.float32),
    )


def keypoints_of(hand, place):
    return np.tile(np.stack([place - hand[..., 0], hand[..., 1]], axis=-1), 8)


@pytest.mark.parametrize("mode", ["position", "delta"])
def test_it_undoes_a_late_miss_that_no_demonstration_shows(mode):
    spec, examples = approaches(mode)
    clone = Clone(spec, Tuning())
    clone.fit(examples, np.random.default_rng(0))
    ensemble = Ensemble(as_arrays(clone.tensors()), 3, 2)
    place, miss = 0.4, 0.08
    hand = np.array([place + miss, 0.4], np.float32)
    for frame in range(FRAMES // 3):
        command = ensemble.command(frame, hand, keypoints_of(hand, place))[:2]
        hand = command if mode == "position" else hand + command
    assert abs(hand[0] - place) < miss / 3
    assert hand[1] < 0.15

    restored = Clone(spec, Tuning())
    restored.load_state_dict(clone.state_dict())
    np.testing.assert_equal(as_arrays(restored.tensors()), as_arrays(clone.tensors()))


def test_with_hundreds_of_demonstrations_it_goes_on_the_way_that_the_robot_is_moving():
    """Both ways pass the same places, and look the same there."""
    spec = ResidualSpec.of(Bench(environment={"action_mode": "position"}).spec)
    spec = replace(spec, is_taught=True)
    ways = [sign * np.linspace(-1, 1, FRAMES + 1, dtype=np.float32) for sign in (1, -1, 1, -1)]
    examples = examples_of(
        inputs=np.vstack([np.tile(way[:-1, None], 4) for way in ways]),
        commands=np.vstack([np.tile(way[1:, None], 3) for way in ways]),
    )
    clone = Clone(spec, Tuning())
    clone.fit(replace(examples, demos=200), np.random.default_rng(0))
    ensemble = Ensemble(as_arrays(clone.tensors()), 3, 2)
    for way in ways[:2]:
        ensemble.forget()
        command = way[0]
        for frame in range(FRAMES - 15):
            seen = np.full(2, way[frame] if frame < 15 else command, np.float32)  # led at first
            command = ensemble.command(frame, seen, seen)[0]
        assert command == pytest.approx(way[-16], abs=0.15)


def test_hundreds_of_demonstrations_get_a_larger_network_that_a_checkpoint_restores():
    spec, examples = approaches("position")
    spec = replace(spec, is_taught=True)
    odds = np.zeros_like(examples.odds)
    odds[:2] = 1  # so that a fit is short
    sizes = []
    for demos in (50, 200):
        clone = Clone(spec, Tuning())
        clone.fit(replace(examples, odds=odds, demos=demos), np.random.default_rng(0))
        restored = Clone(spec, Tuning())
        restored.load_state_dict(clone.state_dict())
        sizes.append(sum(weight.numel() for weight in restored.parameters()))
    assert sizes[1] > 4 * sizes[0]
