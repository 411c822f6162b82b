"""GPUs on Ray. The cluster is real, and is only told that it has them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import SUPPORT, fake_settings
from network import Host
from smoothrl.config.settings import read_arguments
from smoothrl.launch.ray import gpus
from smoothrl.launch.resolve import resolve


def config(*stated):
    return resolve([fake_settings(), read_arguments(stated)])


@given(st.integers(1, 64), st.integers(1, 2000))
def test_shares_are_whole_where_they_can_be_and_always_fit(cards, processes):
    share = gpus.share(cards, processes)
    assert cards * (10_000 // round(share * 10_000)) >= processes
    assert (share == 1) == (cards >= processes)


@pytest.mark.parametrize(
    ("stated", "uses"),
    [
        ("", {"inference": "may"}),
        ("model.device=cpu", {}),
        ("model.path=ws://127.0.0.1:1", {"inference": "may"}),  # for the image encoder
        ("model.path=ws://127.0.0.1:1 model.encoder=none", {}),
        ("model.device=cuda:1 train.device=cuda", {"inference": "needs", "learner": "needs"}),
        ("model.device=cuda release.gate.episodes=5", {"inference": "needs", "learner": "needs"}),
        ("train.demos=[demos]", {"inference": "may", "learner": "may"}),
        ("model.kwargs.device=cuda:2", {"inference": "needs"}),
        ("model.device=cpu environment.kwargs.device=cuda", {"worker": "needs"}),
        ("model.device=cpu environment.kwargs.device=/dev/ttyUSB0", {}),
        ("model.device=cpu reward_model.path=some/vlm", {"reward": "may"}),
        ("model.device=cpu reward_model.path=judge.safetensors", {}),
    ],
)
def test_each_role_is_asked_about_every_device_that_it_opens(stated, uses):
    resolved = config(*stated.split())
    found = {role: gpus.use_of(resolved, role) for role in gpus.ROLES}
    assert found == dict.fromkeys(gpus.ROLES, "never") | uses


@pytest.mark.parametrize(("reserved", "device"), [(0.5, "cuda"), (1, "cuda"), (2, "cuda:1")])
def test_a_number_stays_only_if_the_process_sees_so_many(reserved, device):
    stated = config("model.device=cuda:1", "train.device=cuda:1")
    own = gpus.on_first_gpu(stated, gpus.beyond(stated, reserved, "inference"))
    assert (own.model.device, own.train.device) == (device, "cuda:1")


@pytest.fixture(scope="module")
def on_ray(tmp_path_factory):
    """Runs a command on two nodes. The second has three cards, whose numbers no machine has."""
    pytest.importorskip("ray")
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("Ray is tested in a network namespace, which takes root and iproute2")
    notes = tmp_path_factory.mktemp("gpus") / "notes"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    options["env"] = os.environ | {"CUDA_VISIBLE_DEVICES": "40,41,42", "GPU_NOTES": str(notes)}
    with Host("gpus") as host:
        address = host.start(SUPPORT / "ray_cluster.py", 3, **options).stdout.readline().strip()

        def run(*arguments):
            """Its errors, and by role what each process saw and was told to use."""
            parts = {"model": {"path": "cluster_fakes:NotingBase"}}
            parts["environment"] = {"name": "cluster_fakes:NotingRobot"}
            Path("config.yaml").write_text(json.dumps(fake_settings(**parts)))
            notes.write_text("")
            process = host.start("-m", "smoothrl", *arguments, "--ray", address, **options)
            err, given = process.communicate(timeout=240)[1], {}
            for role, *seen in map(json.loads, notes.read_text().splitlines()):
                given.setdefault(role, []).append(tuple(seen))
            return process.returncode, err, given

        yield run


TRAIN = ("train", "--config", "config.yaml")
CARDS = {"40", "41", "42"}


@pytest.mark.cluster
def test_each_numbered_device_becomes_a_card_of_its_own(on_ray):
    stated = ("model.device=cuda:1", "environment.kwargs.device=cuda:7", "release.gate.episodes=1")
    status, err, given = on_ray(*TRAIN, *stated)
    assert status == 0, err
    assert "Ray chooses the inference's GPU, whichever number model.device names" in err
    assert {role: len(set(seen)) for role, seen in given.items()} == dict.fromkeys(
        ("learner", "inference", "worker"), 1
    )
    assert {seen[0] for seen in given.values()} == {(card, "cuda") for card in CARDS}


@pytest.mark.cluster
def test_auto_shares_the_cards_that_are_left_and_other_roles_see_none(on_ray):
    stated = ("async.inference_workers=3", "fleet.resources.learner={GPU: 1}")
    status, err, given = on_ray(*TRAIN, *stated)
    assert status == 0, err
    learners = next(line[-2:] for line in err.splitlines() if "learner runs on" in line)
    assert len(given["inference"]) == 3
    assert set(given["inference"]) == {(card, "auto") for card in CARDS - {learners}}
    assert given["worker"] == [("", None)]


@pytest.mark.cluster
def test_the_learner_asks_pytorch_for_its_own_card(on_ray):
    """The card does not exist, so the refusal shows what it asked for."""
    status, err, _ = on_ray(*TRAIN, "train.device=cuda:2")
    assert (status, "train.device is cuda, but PyTorch finds 0" in err) == (2, True)


@pytest.mark.cluster
def test_a_sweep_reserves_cards_too(on_ray):
    Path("sweep.yaml").write_text("config: config.yaml\ngrid: {model.device: ['cuda:1', cpu]}")
    status, err, given = on_ray("sweep", "sweep.yaml")
    assert status == 0, err
    bases = {device: card for card, device in given[None] if device}
    assert (bases.pop("cuda") in CARDS, bases) == (True, {"cpu": ""})
    assert "0 to do" in on_ray("sweep", "sweep.yaml")[1]
