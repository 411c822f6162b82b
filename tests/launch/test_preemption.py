"""SIGTERM saves, and the same command goes on. With real schedulers: tests/deploy."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest

from helpers import cli, fake_settings, files_in, start, wait_until
from network import Host, reserved_port
from smoothrl.algorithms.residual.learner import Residual
from smoothrl.config.settings import merge, read_arguments, validate
from smoothrl.core import interrupts
from smoothrl.core.errors import InputError
from smoothrl.monitoring.controller import RunController
from smoothrl.storage.mcap_writer import EpisodeWriter
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows.options import RunOptions
from smoothrl.workflows.train import train_run

RUN = RunFolder(Path("run"))


def train(*stated, out="run"):
    options = RunOptions(None, [fake_settings(), read_arguments(stated)], progress=False)
    return train_run(options, Path(out), None, auto_resume=True)[1]


def saved():
    return [int(path.stem[-9:]) for path in sorted(RUN.path.glob("checkpoints/episode-*"))]


def newest_head(folder):
    registry = RunFolder(Path(folder)).registry()
    return registry.load(registry.current).tensors


@pytest.fixture
def preempt(monkeypatch):
    """Train, with two SIGTERMs for this process in a method's nth call."""

    def run(owner, name, nth, *stated):
        method, calls = getattr(owner, name), []

        def signalled(*arguments, **options):
            calls.append(None)
            if len(calls) == nth:
                os.kill(os.getpid(), signal.SIGTERM)
                os.kill(os.getpid(), signal.SIGTERM)
            return method(*arguments, **options)

        handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGALRM)}
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, signalled)
            patch.setattr(interrupts, "_is_terminated", False)
            interrupts.on_sigterm()
            try:
                with pytest.raises(KeyboardInterrupt):
                    train(*stated)
            finally:
                signal.alarm(0)
                for number, handler in handlers.items():
                    signal.signal(number, handler)

    return run


def test_an_update_is_finished_and_saved_and_the_run_reaches_the_same_head(preempt):
    stated = ("environment.name=cluster_fakes:Finishing", "train.episodes=4")
    preempt(Residual, "update", 2, *stated)
    assert (saved(), len(RUN.training), RUN.result()["status"]) == ([3], 3, "interrupted")
    assert train(*stated)["status"] == "done"
    train(*stated, out="whole")
    np.testing.assert_equal(newest_head("run"), newest_head("whole"))


def test_many_simulations_save_too(preempt):
    stated = ("environment.num_envs=2", "train.episodes=6")
    preempt(Residual, "update", 2, *stated)
    assert saved() == [3]
    assert train(*stated)["episodes"] == 8


def test_an_episode_that_is_being_closed_counts(preempt):
    preempt(EpisodeWriter, "finish", 3)
    episode = RUN.training.read(0)
    assert (len(episode.frames), episode.damage, RUN.result()["episodes"]) == (20, None, 1)


def test_a_run_keeps_its_id_from_before_its_first_episode(preempt):
    preempt(RunController, "__enter__", 1)
    before = RUN.id
    assert (train()["status"], RUN.id) == ("done", before)


def test_a_finished_run_is_left_alone_unless_it_is_made_longer(preempt, capsys):
    summary, files = train(), files_in("run")
    assert train("environment.kwargs.fail_at=0") == summary
    assert "finished with another environment.kwargs" in capsys.readouterr().err
    assert files_in("run") == files
    with pytest.raises(InputError, match=r"train\.seed cannot change"):
        train("train.seed=5")
    with pytest.MonkeyPatch.context() as patch:  # as when it is killed outright
        patch.setattr("smoothrl.workflows.train._Outcome.write", lambda *_: None)
        preempt(Residual, "update", 1, "train.episodes=5")
    assert train("train.episodes=5")["episodes"] == 7


def test_a_setting_changed_during_the_run_outlasts_the_same_command(preempt, monkeypatch):
    log = RunController.log

    def changing(controller, event):
        log(controller, event)
        if type(event).__name__ == "EpisodeEnded":
            controller.change("the control API", {"train.lr": 0.002})

    with monkeypatch.context() as patch:
        patch.setattr(RunController, "log", changing)
        preempt(Residual, "update", 1, "train.lr=0.001")
    for episodes, stated, expected in ((2, 0.001, 0.002), (3, 0.003, 0.003), (4, 0.001, 0.001)):
        train(f"train.lr={stated}", f"train.episodes={episodes}")
        assert validate(RUN.read_settings()).train.lr == expected


def test_only_a_run_or_the_start_of_one_is_taken_up():
    RUN.path.mkdir()
    for name in ("run.json", "notes.txt"):
        (RUN.path / name).touch()
    with pytest.raises(InputError, match="never overwritten"):
        train()
    (RUN.path / "notes.txt").unlink()
    assert train()["status"] == "done"
    with pytest.raises(InputError, match="never overwritten"):
        train_run(RunOptions(None, [fake_settings()]), RUN.path, None)
    for out, resume in ((None, None), (RUN.path, RUN.path)):
        with pytest.raises(InputError, match="--auto-resume needs --out"):
            train_run(RunOptions(), out, resume, auto_resume=True)


def test_files_are_locked_as_nfs_requires(monkeypatch):
    """flock(2): there, an exclusive lock needs a file that is open for writing."""
    flock, modes = fcntl.flock, []

    def noting(descriptor, operation):
        if operation & fcntl.LOCK_EX and stat.S_ISREG(os.fstat(descriptor).st_mode):
            modes.append(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE)
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", noting)
    train()
    RUN.training.open_path(4).touch()
    train("train.episodes=3", "logging.max_disk_gb=1e-6")
    assert modes
    assert os.O_RDONLY not in modes


WALL = {"timing": {"clock": "wall", "control_hz": 100}}
FLEET = {"async": {"rollout_workers": 2}}
DEPLOYMENTS = {
    "virtual": ({}, []),
    "wall": (WALL, []),
    "fleet": (FLEET, []),
    "ray": ({}, ["--ray"]),
}


def write_config(*layers):
    robot = {"journal": os.path.abspath("journal")}
    config = fake_settings(
        environment={"name": "cluster_fakes:Finishing", "kwargs": robot},
        model={"kwargs": {"sleep_sec": 0.01}},
        train={"episodes": 28},
        eval={"episodes": 8},
    )
    for layer in layers:
        config = merge(config, layer)
    Path("config.yaml").write_text(json.dumps(config))
    return ["train", "--config", "config.yaml", "--out", "run", "--auto-resume", "--json"]


def recorded():
    return {path: path.read_bytes() for path in RUN.path.glob("recordings/*/*.mcap")}


@pytest.mark.cluster
@pytest.mark.parametrize("deployment", DEPLOYMENTS)
@pytest.mark.parametrize("whom", ["the launcher", "every process"])
def test_a_job_is_preempted_in_every_phase_and_its_command_finishes_it(deployment, whom):
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("the job gets a network namespace, which takes root and iproute2")
    layer, flags = DEPLOYMENTS[deployment]
    command, kept = ["-m", "smoothrl", *write_config(layer), *flags], {}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    marks = ("config.yaml", "recordings/base/000001.mcap", "heads/v000003*", "recordings/final*/*")
    for mark in marks:
        with Host("job") as host:  # as a scheduler does, it kills what outlives the launcher
            process = host.start(*command, **pipes)
            wait_until(lambda: any(RUN.path.glob(mark)) or process.poll() is not None)  # noqa: B023
            pids = subprocess.check_output(["ip", "netns", "pids", host.name]).split()
            for pid in map(int, pids) if whom == "every process" else [process.pid]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            process.wait(interrupts.SAVE_SEC / 2)
        err = process.communicate()[1]
        assert (process.returncode, "Traceback" in err) == (130, False), err
        assert kept.items() <= recorded().items()
        kept = recorded()
        if mark.startswith("heads"):
            assert saved()[-1] >= 4, err
    with Host("job") as host:
        out, err = host.start(*command, **pipes).communicate(timeout=180)
        summary, files = json.loads(out or "{}"), files_in("run")
        assert summary.get("status") == "done", err
        again = host.start(*command, **pipes)
        assert (json.loads(again.communicate()[0]), again.returncode) == (summary, 0)
    assert files_in("run") == files
    assert kept.items() <= recorded().items()
    trials = sum(s.is_trial for one in RUN.all_recordings() for s in one.summaries())
    assert trials == len(Path("journal").read_text().splitlines()) >= 46


@pytest.mark.cluster
def test_an_agent_stays_for_a_learner_that_is_started_again():
    port = reserved_port()
    command = write_config({"async": {"rollout_workers": 0}, "control": {"port": port}})
    learner = start(*command)
    agent = start("agent", "--config", "config.yaml", "--learner", f"ws://127.0.0.1:{port}")
    try:
        wait_until(lambda: any(RUN.path.glob("heads/v000003*")))
        learner.terminate()
        assert (learner.wait(30), agent.poll()) == (130, None)
        assert json.loads(cli(*command).stdout)["status"] == "done"
        assert agent.wait(30) == 0
    finally:
        learner.kill()
        agent.kill()
    trials = sum(s.is_trial for one in RUN.all_recordings() for s in one.summaries())
    assert trials == len(Path("journal").read_text().splitlines())
