"""A run folder as the model."""

import signal
from pathlib import Path

import numpy as np
import pytest

import smoothrl
from helpers import fake_settings, wait_until
from servers import Server, connect
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.codec import decode, encode


def improve(algorithm="residual", **model):
    config = fake_settings(
        environment={"name": "fakes:Camera"},
        model={"path": "fakes:Embedder", "encoder": "none", **model},
        train={"lr": 0.05, "algorithm": algorithm},
        safety={"max_drift": None},  # this base jumps back at every seam
    )
    smoothrl.improve(config=config, out="run", progress=False)
    run = RunFolder(Path("run"))
    run.registry().promote(2, "test")  # it only ties with its base
    return run


@pytest.mark.parametrize("model", [{}, {"seam_frames": 4}, {"kwargs": {"accepts_committed": True}}])
def test_it_returns_the_chunks_that_the_robot_ran_with_a_memory_for_each_connection(model):
    episodes = [
        improve("smoothrl", **model).evaluation(2).read(0),
        RunFolder(Path("run")).evaluation(2).read(1),
    ]
    with Server("run") as server:
        sockets = [connect(server.url) for _ in episodes]
        assert all(decode(socket.recv())["corrected"] for socket in sockets)
        assert "no trial measured" not in server.log
        for decisions in zip(*(episode.decisions for episode in episodes), strict=True):
            for socket, decision in zip(sockets, decisions, strict=True):
                committed = {"committed_actions": decision.committed} if decision.frame else {}
                socket.send(encode(decision.observation | committed))
                reply = decode(socket.recv())
                assert (reply["version"], np.abs(decision.correction).max() > 1e-4) == (2, True)
                ran = np.vstack([decision.committed, decision.reference[3:6] + decision.correction])
                np.testing.assert_allclose(reply["actions"][:6], ran, atol=1e-5)


def test_it_follows_new_versions_without_dropping_a_request_and_skips_a_damaged_one():
    obs = improve().training.read(0).decisions[0].observation
    body = {"obs": {key: value.tolist() for key, value in obs.items()}}
    registry = RunFolder(Path("run")).registry()
    registry.promote(1, "test")

    with Server("run") as server:

        def version():
            status, answer = server.http("/infer", body)
            assert status == 200, answer
            return answer["version"]

        assert version() == 1
        registry.promote(2, "test")
        wait_until(lambda: version() == 2)
        for number in (1, 2):
            server.wait_for(f"version {number} is served in a form that no trial measured")
        server.process.send_signal(signal.SIGSTOP)
        registry.promote(1, "test")
        Path("run/heads/v000001.safetensors").unlink()
        server.process.send_signal(signal.SIGCONT)
        server.wait_for("still serving version 2")
        assert version() == 2


def test_its_chunks_are_never_corrected_twice():
    improve()
    with Server("run") as server:
        remote = {"model": {"path": server.url}}
        with pytest.raises(smoothrl.InputError, match="applies a head already"):
            smoothrl.evaluate("run", config=remote)
        served = smoothrl.evaluate(
            "run",
            config={"model": {"path": server.url, "encoder": "none"}},
            version="base",
            progress=False,
        )
    assert served["rms_jerk"] == pytest.approx(
        smoothrl.evaluate("run", progress=False)["rms_jerk"], 1e-4
    )


def test_the_server_and_the_robot_agree_on_the_reserve_that_runs_while_a_chunk_is_late():
    improve("smoothrl", kwargs={"accepts_committed": True})
    late = {"timing": {"latency_ms": 150}}  # of a budget of 100
    smoothrl.evaluate("run", config=late, episodes=1, progress=False)
    with Server("run") as server:
        remote = {"model": {"path": server.url, "encoder": "none"}, **late}
        smoothrl.evaluate("run", config=remote, version="base", episodes=1, progress=False)
    sets = [s for s in RunFolder(Path("run")).all_recordings() if "eval" in s.folder.name]
    own, served = (recordings.read(0).frames[:8] for recordings in sets)
    assert [frame.controller for frame in own[6:]] == ["reserve"] * 2
    steps = np.diff([frame.proposed - frame.reference for frame in own[5:]], axis=0)
    assert np.abs(steps).min() > 1e-5  # the correction keeps its speed, and is not just held
    np.testing.assert_allclose(*([f.executed for f in run] for run in (own, served)), atol=1e-5)
