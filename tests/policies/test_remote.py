"""The client, against a server that speaks only the stock protocol, and against ours."""

import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import smoothrl
from fakes import Counter, Labeller
from helpers import ROOT, cli, fake_settings, wait_until
from network import reserved_port
from servers import Server, stock_server
from smoothrl.config.schema import AsyncConfig, ModelConfig
from smoothrl.core.errors import Unavailable
from smoothrl.policies.query import Query
from smoothrl.policies.servers.openpi import RemoteBase
from smoothrl.storage.run_folder import RunFolder


def remote(url, say=print, **model):
    return RemoteBase(ModelConfig(path=url, **model), AsyncConfig(sample_timeout_sec=0.5), say)


def label(obs, _):
    return Labeller().infer(obs)


@pytest.mark.parametrize("clock", ["virtual", "wall"])
def test_a_stock_server_is_sent_only_what_it_knows_on_either_clock(clock):
    seen = []
    with stock_server(lambda obs, _: seen.append(set(obs)) or label(obs, _)) as url:
        config = fake_settings(
            environment={"prompt": "go"}, timing={"clock": clock}, eval={"episodes": 0}
        )
        assert (
            smoothrl.improve(None, url.replace("ws", "http"), config, progress=False)["episodes"]
            == 4
        )
    assert all(keys == {"state", "prompt"} for keys in seen)


def test_a_served_base_gives_the_run_that_it_gives_in_process():
    config = fake_settings(model={"kwargs": {"accepts_committed": True}})
    smoothrl.improve(config=config, out="run", progress=False)
    local = smoothrl.evaluate("run", progress=False)
    with Server("fakes:Labeller", "model.kwargs.accepts_committed=true") as server:
        result = cli("eval", "run", "--json", "--inference-url", server.url.replace("ws", "http"))
    assert f'"rms_jerk": {local["rms_jerk"]}' in result.stdout, result.stderr


@pytest.mark.parametrize("ours", [False, True])
def test_a_reply_that_comes_after_its_deadline_is_never_taken_for_the_next(ours):
    def answer(obs, _):
        if obs["state"][0] == -1:
            wait_until(Path("go").exists)
        return {"actions": 2 * obs["state"][None]}

    with Server("fakes:Doubler") if ours else stock_server(answer) as server:
        base = remote(server.url if ours else server)
        with pytest.raises(Unavailable, match=r"did not answer within 0\.5 s"):
            base.infer({"state": np.array([-1.0, 0, 0])})
        Path("go").touch()
        obs = {"state": np.array([4.0, 0, 0])}
        assert base.infer(obs, Query(obs, patient=True))["actions"][0, 0] == 8


def test_a_server_that_is_not_up_yet_is_waited_for_with_a_message():
    port = reserved_port()
    said, bases = [], []
    thread = threading.Thread(
        target=lambda: bases.append(remote(f"ws://127.0.0.1:{port}", said.append))
    )
    thread.start()
    wait_until(lambda: said)
    with stock_server(label, port):
        thread.join()
        assert bases[0].infer({"state": np.zeros(2)})["actions"].shape == (16, 3)
    assert "Connection refused); waiting up to 120 s" in said[0]


@pytest.mark.parametrize("clock", ["virtual", "wall"])
def test_one_that_never_comes_is_bad_input(capsys, clock):
    model = {"path": f"ws://127.0.0.1:{reserved_port()}", "connect_timeout_sec": 1}
    with pytest.raises(smoothrl.InputError, match=r"cannot reach .* start the server"):
        smoothrl.improve(config=fake_settings(model=model, timing={"clock": clock}))
    assert "waiting up to 1 s" in capsys.readouterr().err


def test_a_dropped_connection_costs_one_chunk_and_the_robot_goes_on():
    def answer(obs, connection):
        return connection.close() if obs["state"].tolist() == [1, 6] else label(obs, connection)

    with stock_server(answer) as url:
        summary = smoothrl.improve(
            None,
            url,
            fake_settings(
                timing={"clock": "wall", "control_hz": 15},
                train={"episodes": 0},
                eval={"episodes": 0},
            ),
            progress=False,
        )
    assert (summary["episodes"], summary["refused_chunks"]) == (2, 1)


def test_a_server_that_keeps_failing_ends_in_a_safe_stop_with_its_reason():
    def answer(obs, connection):
        return (
            connection.send("Traceback\nMemoryError: full")
            if obs["state"][1]
            else label(obs, connection)
        )

    env = Counter(200)
    with stock_server(answer) as url, pytest.raises(smoothrl.SafetyStop, match="MemoryError: full"):
        smoothrl.improve(env, url, fake_settings(), progress=False)
    assert env.calls[-1] == "safe_stop"


def test_a_first_answer_may_take_longer_than_a_moving_robot_would_wait():
    delays = [1.0]
    with stock_server(
        lambda obs, _: time.sleep(delays.pop() if delays else 0) or label(obs, _)
    ) as url:
        config = fake_settings(async_={"sample_timeout_sec": 0.3})
        assert smoothrl.improve(None, url, config, progress=False)["refused_chunks"] == 0


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({}, "KeyError: 'observation/state'; it was sent state, which model.inputs can map"),
        ({"jpeg_quality": 90}, "reads no JPEG"),
        ({"precision": "bf16"}, "precision is its own"),
        ({"path": "ftp://127.0.0.1"}, "not a server's address"),
    ],
)
def test_a_mismatch_with_the_server_is_refused_before_motion(model, message):
    env = Counter()
    with stock_server(
        lambda _, connection: connection.send("KeyError: 'observation/state'")
    ) as url:
        config = fake_settings(model={"path": url, **model})
        with pytest.raises(smoothrl.InputError, match=message):
            smoothrl.improve(env, config=config)
    assert not env.sent


def test_jpeg_reaches_our_server_as_the_same_image():
    with Server("fakes:Doubler") as server:
        base = remote(server.url, jpeg_quality=90)
        for shape in ((48, 64, 3), (3, 48, 64)):
            obs = {"state": np.zeros(3), "image": np.full(shape, 120, np.uint8)}
            assert base.infer(obs, Query(obs, patient=True))["features"][2] == pytest.approx(
                120, abs=1
            )


def test_the_openpi_example_runs_and_smoothing_takes_most_of_the_jerk_out_of_its_seams():
    pytest.importorskip("openpi_client")
    example = ROOT / "examples" / "openpi"
    command = [sys.executable, example / "stock_server.py", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, jerks = server.stdout.readline().split()[-1], []
            for name, frames in (("smooth", "null"), ("raw", 0)):
                short = ("train.warmup_episodes=1", "train.episodes=0", "eval.episodes=8")
                result = cli(
                    "train",
                    "--config",
                    example / "config.yaml",
                    "--inference-url",
                    url,
                    "--out",
                    name,
                    *short,
                    f"model.seam_frames={frames}",
                )
                assert result.returncode == 0, result.stderr
                jerks.append(
                    np.mean(
                        [
                            d.mean_square_jerk
                            for d in RunFolder(Path(name)).evaluation(0).summaries()
                        ]
                    )
                    ** 0.5
                )
        finally:
            server.kill()
    assert jerks[0] < jerks[1] / 2
