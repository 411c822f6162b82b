import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from accelerate import Accelerator
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from verdict_fakes import Calibrated

import smoothrl
from helpers import REACH, SUPPORT, TESTS, cli, files_in, start, wait_until
from network import reserved_port
from servers import Server
from smoothrl.config.settings import merge, read_file
from smoothrl.monitoring import client
from smoothrl.robot.episodes import EpisodeRunner
from smoothrl.storage.run_folder import RunFolder
from smoothrl.training.examples import examples_of, weights_for
from smoothrl.training.fine_tuning import rate_share
from smoothrl.training.free_memory import free_bytes

HERE = {"python_path": [str(REACH.parent), str(SUPPORT)]}
SHORT = {"steps": 20, "batch_size": 8}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    train = {"warmup_episodes": 12, "episodes": 24, "algorithm": "smoothrl"}
    own = {"model": {"path": "trainable:Adaptable"}, "train": train, "eval": {"episodes": 0}}
    out = tmp_path_factory.mktemp("finetune") / "first round"
    smoothrl.improve(config=merge(read_file(REACH), HERE | own), out=out, progress=False)
    return out


def finetune(run, out="new", config=None, **options):
    return smoothrl.finetune(run, config=config, out=out, progress=False, **SHORT | options)


def weights(folder):
    return np.concatenate(
        [w.ravel() for w in load_file(f"{folder}/base/weights.safetensors").values()]
    )


def success(folder, **options):
    return smoothrl.evaluate(folder, episodes=30, progress=False, **options)["success"]


@pytest.mark.parametrize("lora", [0, 2])
def test_the_base_alone_does_better_and_can_be_rolled_back(run, lora):
    before = files_in(run)
    result = finetune(run, config={"eval": {"episodes": 30}}, steps=300, batch_size=32, lora=lora)
    earlier, new = result["earlier"]["success"], result["fine_tuned"]["success"]
    assert result["fine_tuned"]["return"] > result["earlier"]["return"]
    assert new > earlier + 0.2
    assert (result["fine_tuned"]["version"], result["current"]) == (1, 1)
    assert weights("new").any()
    assert len(weights("new")) == (6 if lora else 8)  # the adapters leave the bias alone
    assert files_in(run) == before
    os.rename("new", "moved")
    assert success("moved") == new
    RunFolder(Path("moved")).registry().roll_back("test")
    assert success("moved") == earlier


def test_a_worse_base_does_not_become_current(run):
    np.savez("demo.npz", observations=np.full((31, 5), 0.1), actions=np.full((30, 2), 0.9))
    misled = ["train.demos=[demo.npz]", "train.algorithm=residual", "--steps=20", "--lr=0.02"]
    result = cli("finetune", run, "--out", "new", *misled, "eval.episodes=40")
    assert "the earlier base is current" in result.stdout, result.stderr
    listing = json.loads(cli("versions", "new", "--json").stdout)
    assert (listing["current"], listing["history"][0]["reason"][:5]) == (0, "Worse")
    assert listing["versions"][1]["evaluation"]["trials"] == 40


def test_a_diverged_base_is_refused_and_cannot_be_deployed(run):
    with pytest.raises(smoothrl.SmoothRLError, match=r"diverged from a loss of .* --lr below 1"):
        finetune(run, steps=2, lr=1)
    with pytest.raises(smoothrl.InputError, match="has not finished"):
        smoothrl.deploy("new")
    with pytest.raises(smoothrl.InputError, match=r"base/weights\.safetensors"):
        smoothrl.improve(config="new/config.yaml", progress=False)


def test_one_whose_trials_fail_is_not_current_and_one_is_evaluated_only_once(run, monkeypatch):
    trials = {"eval": {"episodes": 40}}
    with monkeypatch.context() as patch, pytest.raises(smoothrl.SmoothRLError):
        patch.syspath_prepend(REACH.parent)
        patch.setattr("reach.Robot.step", lambda *_: 1 / 0)
        finetune(run, config=trials)
    assert RunFolder(Path("new")).registry().current == 0
    for _ in range(2):
        assert finetune(run, config=trials)["current"] == 1
    assert len(RunFolder(Path("new")).trials_of(1)) == 40


def test_a_new_base_must_win_its_pairs_before_it_is_current_on_hardware(run, monkeypatch):
    limits = {"low": -1, "high": 1, "max_step": 2}
    hardware = {
        "environment": {"sim": False, "action_mode": "position"},
        "timing": {"clock": "wall"},
        "safety": limits,
        "train": {"residual_bound": list(RunFolder(run).spec().residual_bound)},
    }
    assert finetune(run, config=hardware, steps=2, lr=1e-2)["current"] == 0

    def succeeds_if_fine_tuned(self, plan, episode, *rest):
        episode.success = bool(episode.version)
        return finish(self, plan, episode, *rest)

    finish = EpisodeRunner._finish
    monkeypatch.setattr(EpisodeRunner, "_finish", succeeds_if_fine_tuned)
    simulated = {"environment": {"sim": True}, "timing": {"clock": "virtual"}}
    simulated["control"] = {"operator": False}
    ahead = smoothrl.compare("new", config=simulated, pairs=1, progress=False)
    assert (ahead["verdict"], ahead["deployed"]) == ("undecided", 0)
    won = smoothrl.compare("new", config=simulated, pairs=20, progress=False)
    assert (won["verdict"], won["pairs"], won["deployed"]) == ("better", 7, 1)


def test_a_version_is_held_to_its_weights(run):
    finetune(run), finetune(run, "other", steps=2)
    with pytest.raises(smoothrl.InputError, match="fine-tuned base itself"):
        success("new", config={"model": {"weights": None}})
    shutil.copy("other/base/weights.safetensors", "new/base")
    with pytest.raises(smoothrl.InputError, match="not those that were fine-tuned"):
        success("new")


def test_the_new_base_is_held_to_its_robot_wherever_it_runs(run, monkeypatch):
    folder = RunFolder(shutil.copytree(run, Path("named")))
    spec = folder.spec()
    folder.write_spec(
        replace(spec, robot=replace(spec.robot, declared={"action_names": ["x", "y"]}))
    )
    finetune("named")
    monkeypatch.setattr("reach.Robot.metadata", {"action_names": ["y", "x"]})
    swapped = r"fine-tuned with action_names \['x', 'y'\]"
    with pytest.raises(smoothrl.InputError, match=swapped):
        success("new")
    with pytest.raises(smoothrl.InputError, match=swapped):
        smoothrl.improve(config="new/config.yaml", progress=False)
    assert smoothrl.evaluate("new", episodes=1, accept_changes=True)["version"] == 1
    with Server("new") as server:
        served = merge(read_file(REACH), HERE | {"model": {"path": server.url}})
        with pytest.raises(smoothrl.InputError, match=r"served .* action_names \['x', 'y'\]"):
            smoothrl.improve(config=served, out="served", progress=False)


def test_a_second_round_is_held_to_the_first_ones_zeros(run, monkeypatch):
    folder = RunFolder(shutil.copytree(run, Path("calibrated")))
    spec = folder.spec()
    folder.write_spec(replace(spec, robot=replace(spec.robot, declared=Calibrated().metadata)))
    finetune("calibrated")
    monkeypatch.setattr("reach.Robot.metadata", Calibrated(zero_deg=17).metadata)
    with pytest.raises(smoothrl.InputError, match=r"fine-tuned with .*'elbow' has moved by 17"):
        smoothrl.improve(config="new/config.yaml", progress=False)


def test_demonstrations_count_and_cannot_be_added_halfway(run):
    np.savez("demo.npz", observations=np.full((31, 5), 0.1), actions=np.full((30, 2), 0.9))
    shown = {"train": {"demos": ["demo.npz"], "algorithm": "residual"}}
    finetune(run), finetune(run, "shown", shown)
    assert weights("shown").sum() > weights("new").sum() + 0.01
    with pytest.raises(smoothrl.InputError, match=r"begun with train\.demos"):
        finetune(run, "new", shown)


def test_a_second_round_starts_from_the_new_base_and_its_head_belongs_to_that(run):
    finetune(run)
    with pytest.raises(smoothrl.InputError, match="train --config new/config"):
        smoothrl.improve(resume="new")
    short = {"train": {"warmup_episodes": 12, "episodes": 1, "algorithm": "residual"}}
    smoothrl.improve(config=merge(read_file(Path("new/config.yaml")), short), out="second")
    with pytest.raises(smoothrl.InputError, match="was trained with a base"):
        smoothrl.evaluate("second", config={"model": {"weights": None}})
    with pytest.raises(smoothrl.InputError, match="was trained with a base"):
        smoothrl.evaluate(run, config={"model": {"weights": "new/base/weights.safetensors"}})
    with pytest.raises(smoothrl.InputError, match="a base of the"):
        finetune([run, "second"], "mixed")
    finetune("second", "newer", lora=1, lr=1e-9)
    np.testing.assert_allclose(weights("newer"), weights("new"), atol=1e-6)

    examples, shares = examples_of([second := RunFolder(Path("second"))], second.spec(), [], print)
    successes = sum(s.success for s in RunFolder(Path("second")).training.summaries())
    assert len({id(example.executed) for example in examples}) == successes
    assert shares.max() > 2 * shares.min()  # which only the critic can have told apart


def test_an_interrupted_one_goes_on_to_the_same_weights(run, monkeypatch):
    finetune(run, "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("INTERRUPT_AT_CALL", "32")
        finetune(run)
    with pytest.raises(smoothrl.InputError, match="has not finished"):
        smoothrl.evaluate("new")
    with pytest.raises(smoothrl.InputError, match="begun with steps 20, and here that is 21"):
        finetune(run, steps=21)
    monkeypatch.setenv("INTERRUPT_AT_CALL", "32")  # which a start from the beginning would reach
    finetune(run)
    np.testing.assert_array_equal(weights("new"), weights("whole"))
    assert not Path("new/checkpoint.safetensors").exists()


def use_loss_scale(monkeypatch, scale):
    """accelerate makes a scaler only for a GPU, so this gives it PyTorch's for the CPU."""
    make = Accelerator.__init__

    def make_with_scaler(self, **options):
        make(self, **options)
        self.scaler = torch.GradScaler("cpu", init_scale=scale, backoff_factor=2.0**-8)

    monkeypatch.setattr(Accelerator, "__init__", make_with_scaler)


def test_a_scaled_loss_gives_the_same_weights_though_it_overflows_at_first(run, monkeypatch):
    loss = import_module("trainable").Network.loss

    def with_half_gradients(*arguments):
        return loss(*arguments).half().float()

    monkeypatch.setattr("trainable.Network.loss", with_half_gradients)
    finetune(run, "plain")
    use_loss_scale(monkeypatch, 2.0**20)  # fp16 ends below 2^16
    finetune(run, "scaled")
    np.testing.assert_allclose(weights("scaled"), weights("plain"), atol=1e-6)


def test_a_gradient_that_no_scale_mends_has_diverged(run, monkeypatch):
    monkeypatch.setattr("trainable.Network.loss", lambda self, *_: self.offset.bias.sqrt().sum())
    use_loss_scale(monkeypatch, 2.0**16)
    with pytest.raises(smoothrl.SmoothRLError, match="diverged at step 0"):
        finetune(run)


def test_two_processes_give_the_result_of_one(run):
    finetune(run, "one")
    launch = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node=2"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={reserved_port()}", "-m", "smoothrl"]
    flags = ["--out=two", "--steps=20", "--batch-size=8", "--json", "model.device=cpu"]
    local = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run([*launch, "finetune", run, *flags], capture_output=True, env=local)
    assert result.returncode == 0, result.stderr.decode()
    assert json.loads(result.stdout)["processes"] == 2
    np.testing.assert_allclose(weights("two"), weights("one"), atol=1e-6)


def test_a_robot_that_waits_to_start_does_not_run_a_base_that_was_rolled_back(run):
    finetune(run)
    robot = start("run", "new", "control.operator=true", "control.port=0")
    wait_until(lambda: Path("new/control.json").exists() or robot.poll())
    folder = RunFolder(Path("new"))
    for count in range(2):
        wait_until(lambda: client.call("new", "/status")["state"] == "waiting")
        if count:
            folder.registry().roll_back("test")
        client.call("new", "/ready", {})
        wait_until(lambda: folder.trials_of(1))
    assert "version base has become current" in robot.communicate(timeout=60)[1]
    assert (robot.returncode, len(folder.trials_of(1))) == (3, 1)


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (None, "cannot be fine-tuned"),
        (lambda *_: 1 / 0, "loss failed on a batch: ZeroDivisionError"),
        (lambda self, seen, _: self(seen).sum() + 1e7, "1e.07 before any training"),
        (lambda *_: torch.ones(()), "one finite number with a gradient"),
        (lambda self, seen, _: self(seen), "one finite number with a gradient"),
    ],
)
def test_a_base_that_cannot_be_trained_is_refused(run, monkeypatch, loss, cause):
    sys.path.append(str(REACH.parent))
    if loss:
        monkeypatch.setattr("trainable.Network.loss", loss)
    else:
        monkeypatch.delattr("trainable.Network.loss")
    with pytest.raises(smoothrl.InputError, match=cause):
        finetune(run)
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": 0}, "--steps must be"),
        ({"lora": -1}, "--lora must be"),
        ({"lora": 10**9}, "give --lora a smaller one"),
        ({"config": {"environment": {"name": "throw"}}}, "recorded with environment.name"),
        ({"lr": float("nan")}, "--lr must be"),
        ({"micro_batches": 3}, "must be a multiple"),
        ({"batch_size": 10**9}, "GB are free on cpu; raise --micro-batches"),
        ({"config": {"timing": {"budget": 5}}}, "recorded with timing.budget 6"),
        ({"config": {"model": {"path": "ws://127.0.0.1:1"}}}, "for a server's"),
        ({"config": {"model": {"path": "reach:Policy"}}}, "recorded with a base of the"),
        ({"config": {"train": {"reward": "env"}}}, "relearn with it first"),
        ({"base": SimpleNamespace(infer=print)}, "pass its class"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(run, options, cause):
    with pytest.raises(smoothrl.InputError, match=cause):
        finetune(run, **options)
    assert not Path("new").exists()


def test_a_base_too_large_for_its_optimiser_is_told_to_use_adapters(run, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=50))
    with pytest.raises(smoothrl.InputError, match="add --lora"):
        finetune(run)


def test_the_tightest_limit_of_a_jobs_cgroups_is_what_is_free():
    for group, limit, used in (("", "max", 9), ("job", 5000, 1200), ("job/step", 4500, 500)):
        (folder := Path("cgroup", group)).mkdir()
        (folder / "memory.max").write_text(f"{limit}\n")
        (folder / "memory.stat").write_text(f"anon {used}\nfile 3000\n")
    own = Path("own")
    assert free_bytes(own, Path("cgroup")) > 10**6
    own.write_text("1:name=systemd:/other\n0::/job/step\n")
    assert free_bytes(own, Path("cgroup")) == 3800


def test_no_folder_is_overwritten(run):
    with pytest.raises(smoothrl.InputError, match="never overwritten"):
        finetune(run, out=run)


def test_a_stored_fine_tuning_opens():
    shutil.copytree(TESTS / "samples" / "finetune-1", "stored")
    (recorded,) = RunFolder(Path("stored")).trials_of(1)
    again = smoothrl.evaluate("stored", config=HERE, progress=False)["return"]
    assert again == pytest.approx(recorded.env_return, rel=1e-5)
    assert (
        again != smoothrl.evaluate("stored", config=HERE, version="base", progress=False)["return"]
    )


@given(st.lists(st.integers(-100, 100), min_size=1), st.integers(1, 100), st.integers(-9, 9))
def test_weights_follow_the_advantages_whatever_their_scale(values, gain, shift):
    advantages = np.sort(values).astype(float)
    found = weights_for(advantages)
    assert (np.diff(found) >= 0).all()
    assert 0 < found.min() <= found.max() <= 5 + 1e-9
    np.testing.assert_allclose(weights_for(gain * advantages + shift), found, rtol=1e-6)


@given(st.integers(1, 1000))
def test_every_step_has_a_rate(steps):
    assert all(0 < rate_share(step, steps) <= 1 for step in range(steps))
