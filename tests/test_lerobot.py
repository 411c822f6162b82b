"""Our commands in LeRobot's environment, and clients outside it. Run with `make test-lerobot`.

tests/in_lerobot has each of its policies, robots and teleoperators.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import smoothrl
from fakes import Counter
from helpers import ROOT, SUPPORT, cli, fake_settings
from servers import Server
from smoothrl.config.schema import AsyncConfig, ModelConfig
from smoothrl.core.errors import RequestError
from smoothrl.policies.servers.openpi import RemoteBase
from smoothrl.storage.run_folder import RunFolder

pytestmark = pytest.mark.lerobot

PYTHON = ROOT / os.environ.get("LEROBOT_VENV", ".venv-lerobot") / "bin" / "python"
EXAMPLE = ROOT / "examples" / "lerobot"
GIVEN = {
    "state": np.float32([2, -3, 5]),
    "image": np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8),
    "committed": np.float32([[20 + i, -5, 0] for i in range(6)]),
}

# A model folder that only seeds the noise before each chunk, as the reference does.
SEEDED = """
import torch
from smoothrl.policies.lerobot.base import LeRobotBase

class Seeded(LeRobotBase):
    def infer(self, obs):
        torch.manual_seed(0)
        return super().infer(obs)

def load(folder):
    return Seeded(str(folder))
"""


def there(*arguments, status=0):
    command = [PYTHON, *arguments]
    environment = {**os.environ, "HF_LEROBOT_CALIBRATION": "calibration"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def act(tmp_path_factory):
    folder = tmp_path_factory.mktemp("act")
    there(EXAMPLE / "make_checkpoint.py", folder)
    return folder


def reference(checkpoint):
    np.savez("given.npz", **GIVEN)
    there(SUPPORT / "lerobot_reference.py", checkpoint, "given.npz", "chunks.npz")
    return np.load("chunks.npz")


def client(server):
    return RemoteBase(ModelConfig(path=server.url), AsyncConfig(sample_timeout_sec=120), print)


def test_a_served_act_checkpoint_gives_the_chunk_that_lerobot_gives(act):
    expected = reference(act)["plain"]
    with Server(act, python=PYTHON) as server:
        base = client(server)
        result = base.infer(
            {"observation.state": GIVEN["state"], "observation.images.front": GIVEN["image"]}
        )
        np.testing.assert_allclose(result["actions"], expected, atol=1e-4)
        assert (result["embeddings"].shape, base.metadata["accepts_committed"]) == (
            (11, 512),
            False,
        )

        obs = {
            "state": GIVEN["state"].tolist(),
            "front": (GIVEN["image"].transpose(2, 0, 1) / 255).tolist(),
        }
        _, answer = server.http("/infer_batch", {"obs": [{**obs, "state": [9, 9, 9]}, obs]})
        np.testing.assert_allclose(answer["actions"][1], expected, atol=1e-3)
        assert np.abs(answer["actions"][0] - expected).max() > 1e-2
        with pytest.raises(RequestError, match=r"observation.images.front.* size: \[96, 96\]"):
            base.infer({"state": GIVEN["state"], "front": GIVEN["image"][:50]})


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_act_runs_at_a_lower_precision(act, precision):
    chunks = []
    for option in ("fp32", precision):
        with Server(act, "--precision", option, python=PYTHON) as server:
            chunks.append(
                client(server).infer({"state": GIVEN["state"], "front": GIVEN["image"]})["actions"]
            )
    assert 0 < np.abs(chunks[1] - chunks[0]).max() < 1  # where actions have a std of 4 to 8


@pytest.mark.parametrize("kind", ["diffusion", "smolvla"])
def test_a_policy_that_samples_gives_lerobots_chunk_for_the_same_noise(kind):
    there(EXAMPLE / "make_checkpoint.py", "checkpoint", kind)
    expected = reference("checkpoint")
    Path("checkpoint/policy.py").write_text(SEEDED)
    with Server("checkpoint", python=PYTHON) as server:
        base, obs = (
            client(server),
            {"state": GIVEN["state"], "front": GIVEN["image"], "prompt": "lift the arm"},
        )
        np.testing.assert_allclose(base.infer(obs)["actions"], expected["plain"], atol=1e-3)
        assert base.metadata["accepts_committed"] == (kind == "smolvla")
        if kind == "smolvla":
            guided = base.infer(obs | {"committed_actions": GIVEN["committed"]})
            np.testing.assert_allclose(guided["actions"], expected["guided"], atol=1e-3)
            assert np.abs(expected["guided"] - expected["plain"]).max() > 1
            assert len(guided["embeddings"]) > 1


def test_missing_statistics_are_an_error_at_load(act):
    shutil.copytree(act, "broken")
    file = next(Path("broken").glob("policy_preprocessor*.safetensors"))
    save_file({k: v for k, v in load_file(file).items() if "state" not in k}, file)
    result = there("-m", "smoothrl", "serve", "--model", "broken", "--port", "0", status=2)
    assert "no normalisation statistics (mean and std) for 'observation.state'" in result.stderr


def test_the_example_trains_a_lerobot_robot_under_a_lerobot_policy(act):
    short = ("train.warmup_episodes=2", "train.episodes=2", "eval.episodes=1", f"model.path={act}")
    narrow = "environment.kwargs.robot.max_relative_target=0.1"
    result = there(
        "-m",
        "smoothrl",
        "train",
        "--config",
        EXAMPLE / "config.yaml",
        "--out",
        "run",
        "--json",
        *short,
        narrow,
    )
    assert json.loads(result.stdout)["final"]["version"] == 2
    run = RunFolder(Path("run"))
    assert run.spec().token_size == 16
    executed = [frame.executed for frame in run.training.read(0).frames]
    assert np.abs(np.diff(executed, axis=0)).max() == pytest.approx(
        0.1, 1e-3
    )  # what LeRobot really sent


LOAD = """
import json, torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
data = LeRobotDataset("local/run", root="dataset", delta_timestamps={"action": [0, 1 / 30]})
item, batch = data[25], next(iter(torch.utils.data.DataLoader(data, 4)))
found = [len(data), data.num_episodes, item["task"], item["observation.state"].tolist()]
found += [item["action"].tolist(), list(batch["observation.images.image"].shape)]
orange = (item["observation.images.image"].movedim(0, 2) - torch.tensor([1, 0.39, 0])).abs().amax(2)
found += [(orange[12] < 0.25).nonzero().float().mean().item(), data.meta.video_keys]
found += [sorted(data.meta.stats["action"])]
print(json.dumps([*found, data.meta.stats["observation.images.image"]["mean"].shape]))
"""


LOAD_DEPTH = """
from lerobot.datasets.lerobot_dataset import LeRobotDataset
data = LeRobotDataset("local/run", root="dataset", depth_output_unit="m")
print([[data[i][key].mean().item() for i in range(9)] for key in sorted(data.meta.depth_keys)])
"""


def test_lerobot_reads_exported_depth_in_its_unit():
    class Wall(Counter):
        def observe(self):
            metres = np.full((20, 30), 1.1 + self.frame / 10, np.float32)
            depths = {"far": metres, "depth": np.rint(1000 * metres).astype(np.uint16)}
            return {"state": super().observe(), **depths}

    smoothrl.improve(Wall(), config=fake_settings(), out="run", progress=False)
    assert cli("export", "run", "--to", "lerobot", "--out", "dataset").returncode == 0
    read = json.loads(there("-c", LOAD_DEPTH).stdout.splitlines()[-1])
    np.testing.assert_allclose(read, [np.linspace(1.1, 1.9, 9)] * 2, 1e-5)


@pytest.mark.parametrize("options", [[], ["--images"]])
def test_lerobot_loads_an_exported_dataset(options):
    config = fake_settings(
        environment={"name": "fakes:Camera", "prompt": "tidy <up>"},
        model={"encoder": "none"},
        logging={"all_observations": True},
    )
    smoothrl.improve(config=config, out="run", progress=False)
    assert cli("export", "run", "--to", "lerobot", "--out", "dataset", *options).returncode == 0
    frames = RunFolder(Path("run")).training.read(1).frames[5:7]
    assert json.loads(there("-c", LOAD).stdout.splitlines()[-1]) == [
        *(80, 4, "tidy <up>", frames[0].observation["state"].tolist()),
        *([frame.executed.tolist() for frame in frames], [4, 3, 24, 32]),
        pytest.approx(RunFolder(Path("run")).training.read(1).seed % 20 + 3.5, abs=1),
        [] if options else ["observation.images.image"],
        ["count", "max", "mean", "min", "q01", "q10", "q50", "q90", "q99", "std"],
        [3, 1, 1],
    ]
