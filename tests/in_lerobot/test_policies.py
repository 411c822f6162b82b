"""Each of LeRobot's policies that can be built small, against LeRobot's own loop."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from in_lerobot.checkpoints import CAMERA, STATE, TASK, Reference, frame
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import make_policy_config
from safetensors.torch import load_file, save_file

from helpers import ROOT
from smoothrl.config.schema import ModelConfig
from smoothrl.core.errors import InputError, RequestError
from smoothrl.policies.lerobot.base import LeRobotBase
from smoothrl.policies.pipeline import Pipeline
from smoothrl.policies.query import Query

pytestmark = [pytest.mark.lerobot, pytest.mark.filterwarnings("ignore:To evaluate in the env")]

# The frames that each reads, and the rows of its chunk.
POLICIES = {
    "act": (1, 8),
    "diffusion": (2, 8),
    "eo1": (1, 8),
    "evo1": (1, 16),
    "gaussian_actor": (1, 1),
    "groot": (1, 40),
    "multi_task_dit": (2, 8),
    "pi0": (1, 16),
    "pi05": (1, 16),
    "smolvla": (1, 16),
    "tdmpc": (1, 4),
    "vla_jepa": (1, 7),
    "vqbet": (5, 5),
    "xvla": (1, 8),
}


def chunks(base, frames, copies=1, committed=None):
    """(copies, H, A) for the last of these frames, with the noise seeded with 0."""
    *history, newest = (seen | {"prompt": TASK} for seen in frames)
    torch.manual_seed(0)
    query = Query(newest, committed, history=history)
    outcomes = Pipeline(base, ModelConfig(encoder="none")).infer([query] * copies)
    assert all(isinstance(outcome, dict) for outcome in outcomes), outcomes
    return np.stack([outcome["actions"] for outcome in outcomes])


def test_the_manual_lists_every_policy_that_lerobot_ships():
    manual = (ROOT / "docs" / "models.md").read_text()
    assert [k for k in PreTrainedConfig.get_known_choices() if f"`{k}`" not in manual] == []


@pytest.mark.parametrize("kind", POLICIES)
def test_a_policy_gives_the_chunk_that_lerobot_executes(checkpoints, kind):
    (reads, rows), path = POLICIES[kind], checkpoints.saved(kind)
    # LeRobot's own loop runs TD-MPC only with a camera of this name.
    named = checkpoints.saved(kind, camera="observation.image") if kind == "tdmpc" else path
    base, reference = LeRobotBase(path), Reference(named)
    assert base.metadata.get("observation_delta_indices", [0]) == list(range(1 - reads, 1))
    frames = [frame(i) for i in range(reads)]
    for copies in (1, 3):
        expected = reference.chunk(frames, rows, copies)
        np.testing.assert_allclose(chunks(base, frames, copies), expected, atol=1e-4)
    for changed in range(reads):
        others = [frame(9) if i == changed else seen for i, seen in enumerate(frames)]
        assert not np.array_equal(chunks(base, others), chunks(base, frames))


@pytest.mark.parametrize("kind", ["smolvla", "pi0", "pi05"])
def test_a_flow_policy_starts_from_the_noise_that_it_is_given(checkpoints, kind):
    pipeline = Pipeline(LeRobotBase(checkpoints.saved(kind)), ModelConfig(encoder="none"))

    def pair(scale):
        query = Query(frame(0) | {"prompt": TASK}, noise_scale=scale)
        return [outcome["actions"] for outcome in pipeline.infer([query] * 2)]

    np.testing.assert_allclose(*pair(0), atol=1e-4)
    assert not np.allclose(*pair(1), atol=1e-2)


@pytest.mark.parametrize("kind", ["smolvla", "pi05", "groot"])
def test_a_fine_tuned_checkpoint_takes_the_state_of_its_dataset_and_not_its_bases(
    checkpoints, kind
):
    path = shutil.copytree(checkpoints.saved(kind), "tuned")
    config = json.loads(Path(path, "config.json").read_text())
    config["input_features"][STATE]["shape"] = [32]
    Path(path, "config.json").write_text(json.dumps(config))
    base = LeRobotBase(path)
    expected = Reference(path).chunk([frame(0)], POLICIES[kind][1])
    np.testing.assert_allclose(chunks(base, [frame(0)]), expected, atol=1e-4)
    assert base.metadata["inputs"][STATE] == {"shape": [3]}
    with pytest.raises(RequestError, match=r"the checkpoint takes \(3,\)"):
        base.conform(frame(0, size=32))


def test_tdmpc_repeats_its_action_as_it_does_in_lerobot(checkpoints):
    path = checkpoints.saved(
        "tdmpc", camera="observation.image", n_action_repeats=2, n_action_steps=1
    )
    ours = chunks(LeRobotBase(path), [frame(0) | {"image": frame(0)[CAMERA]}])
    np.testing.assert_allclose(ours, Reference(path).chunk([frame(0)], 2), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "size", "options"),
    [
        *((kind, 3, {}) for kind in ("smolvla", "pi0", "pi05", "evo1", "groot")),
        ("pi05", 3, {"use_relative_actions": True}),
        ("smolvla", 14, {"adapt_to_pi_aloha": True}),
    ],
)
def test_a_chunk_continues_every_committed_row(checkpoints, kind, size, options):
    """There are more of them than LeRobot's RTC reads by default."""
    base = LeRobotBase(checkpoints.saved(kind, size, **options))
    committed = np.linspace(np.full(size, 5), np.full(size, 16), 12, dtype=np.float32)
    plain, guided = (
        np.abs(chunks(base, [frame(0, size)], 2, rows)[:, :12] - committed)
        for rows in (None, committed)
    )
    assert (guided.mean(axis=(0, 2)) < 0.4 * plain.mean()).all()
    assert (guided.mean(axis=(0, 1)) < 0.4 * plain.mean()).all()


def test_no_prefix_goes_to_a_policy_that_would_read_it_in_other_terms(checkpoints):
    base = LeRobotBase(checkpoints.saved("evo1", binarize_gripper=True, gripper_index=2))
    assert base.metadata["accepts_committed"] is False


def test_a_policy_that_masks_cameras_still_needs_those_it_was_trained_with(checkpoints):
    wrist = "observation.images.wrist"
    folder = Path(shutil.copytree(checkpoints.saved("pi05", empty_cameras=1), "two"))
    config = json.loads((folder / "config.json").read_text())
    config["input_features"][wrist] = config["input_features"][CAMERA]
    (folder / "config.json").write_text(json.dumps(config))
    seen = frame(0) | {"observation.images.hand": frame(1)[CAMERA]}
    with pytest.raises(RequestError, match=f"needs '{wrist}'.*hand.*model.inputs"):
        LeRobotBase(str(folder)).conform(seen)
    assert wrist not in LeRobotBase(str(folder), absent_cameras=["wrist"]).conform(seen)


def test_a_camera_that_one_robot_lacks_is_not_taken_from_the_others_in_its_batch(checkpoints):
    base = LeRobotBase(checkpoints.saved("pi05", empty_cameras=1))
    both = frame(0) | {"empty_camera_0": frame(1)[CAMERA]}
    results = base.infer_batch([base.conform(frame(0)), base.conform(both)])
    assert torch.equal(results[1]["embeddings"], base.infer(base.conform(both))["embeddings"])


@pytest.mark.parametrize("kind", ["act", "pi05"])
def test_a_checkpoint_with_weights_missing_is_refused(checkpoints, kind):
    shutil.copytree(checkpoints.saved(kind), "broken")
    weights = load_file("broken/model.safetensors")
    del weights[name := next(name for name in weights if "action" in name)]
    save_file(weights, "broken/model.safetensors")
    with pytest.raises(InputError, match=f"no weights for 1 of .* '{name}'"):
        LeRobotBase("broken")
    assert np.isfinite(chunks(LeRobotBase("broken", allow_missing=True), [frame(0)])).all()


def test_pi05_is_not_left_random_by_a_file_that_was_cut_short(checkpoints):
    shutil.copytree(checkpoints.saved("pi05"), "broken")
    Path("broken/model.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"no weights for (\d+) of its policy's \1 tensors"):
        LeRobotBase("broken")


def test_an_adapter_is_applied_to_the_checkpoint_that_it_names(checkpoints):
    reference = Reference(path := checkpoints.saved("pi05"))
    reference.policy.config.pretrained_path = path
    adapted = reference.policy.wrap_with_peft(peft_cli_overrides={"init_lora_weights": False})
    for part in (adapted, adapted.config, reference.pre, reference.post):
        part.save_pretrained("adapter")
    ours = chunks(LeRobotBase("adapter"), [frame(0)])
    np.testing.assert_allclose(ours, reference.chunk([frame(0)], 16), atol=1e-3)
    assert np.abs(ours - chunks(LeRobotBase(path), [frame(0)])).max() > 1


def test_a_policy_that_remembers_its_own_chunks_is_refused():
    make_policy_config("lingbot_va", device="cpu").save_pretrained("video")
    with pytest.raises(InputError, match="lingbot_va remembers the episode"):
        LeRobotBase("video")
