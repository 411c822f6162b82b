from pathlib import Path

import gymnasium
import numpy as np
import pytest

import smoothrl
from helpers import fake_settings, files_in
from smoothrl.perception import token
from smoothrl.storage.run_folder import RunFolder


def test_the_token_keeps_what_varies_among_the_embeddings_of_unseen_samples():
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(300, 2))
    samples = (
        5
        + np.einsum("sc,cnd->snd", causes, rng.normal(size=(2, 10, 48)))
        + rng.normal(0, 0.1, (300, 10, 48))
    )
    encoder = token.fit(list(samples[:100]), 2)
    tokens = np.stack([token.encode(encoder, sample) for sample in samples[100:]])
    assert (
        np.abs(tokens @ np.linalg.lstsq(tokens, causes[100:], rcond=None)[0] - causes[100:]).max()
        < 0.5
    )
    assert {name: array.shape for name, array in encoder.items()} == {
        "token.channels": (48, 32),
        "token.weight": (2, 320),
        "token.bias": (2,),
    }


def test_embeddings_that_never_vary_give_a_token_of_zeros():
    assert not token.encode(token.fit([np.ones((4, 5))] * 3, 16), np.ones((4, 5))).any()


def test_many_embeddings_are_pooled_and_large_ones_stay_finite():
    assert token.compact(np.full((3, 100, 8), 1e6, np.float32)).tolist() == [[65504] * 8] * 128


@pytest.mark.parametrize("stop_after", [0, 1])
def test_a_resumed_run_has_the_same_token_and_the_same_weights(stop_after):
    smoothrl.improve(
        Dot,
        Showing,
        config=fake_settings(train={"warmup_episodes": 8}),
        out="whole",
        progress=False,
    )
    smoothrl.improve(
        Dot,
        Showing,
        config=fake_settings(train={"warmup_episodes": 8, "episodes": stop_after}),
        out="halves",
        progress=False,
    )
    smoothrl.improve(
        Dot, Showing, config={"train": {"episodes": 2}}, resume="halves", progress=False
    )
    assert files_in("halves/heads") == files_in("whole/heads")
    assert RunFolder(Path("whole")).registry().load(2).tensors["token.weight"].any()


class Dot(gymnasium.Env):
    """The last command must be on the side where the dot is, and only the image says which."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        self.side, self.frame = np.random.default_rng(seed).choice([-1, 1]), 0
        self.image = np.zeros((28, 28, 3), np.uint8)
        self.image[10:18, 10 + 9 * self.side : 18 + 9 * self.side] = 255
        return {"image": self.image}, {}

    def step(self, action):
        self.frame += 1
        info = {"is_success": action[0] * self.side > 0.002}
        return {"image": self.image}, 0.0, self.frame == 6, False, info


class Still:
    def infer(self, obs):
        return {"actions": np.zeros((8, 1))}


class Showing(Still):
    def infer(self, obs):
        return {**super().infer(obs), "embeddings": obs["image"].reshape(28, -1)}


@pytest.mark.parametrize(
    ("base", "encoder", "learns"),
    [
        (Showing, "none", True),
        (Still, "facebook/dinov2-small", True),
        (Still, "auto", True),
        (Still, "none", False),
    ],
    ids=["the base's embeddings", "a frozen encoder", "the head's own encoder", "blind"],
)
def test_what_only_the_image_shows_is_learned(base, encoder, learns):
    if "/" in encoder:
        pytest.importorskip("transformers")
    config = {
        "environment": {"sim": True},
        "model": {"encoder": encoder, "encoder_size": 28},
        "timing": {"budget": 3},
        "train": {"episodes": 50},
        "eval": {"episodes": 30},
    }
    assert (smoothrl.improve(Dot, base, config, progress=False)["final"]["success"] > 0.9) == learns
