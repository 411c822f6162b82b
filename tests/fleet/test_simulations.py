"""Many simulations, in one process or in several."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import smoothrl
from fakes import Counter
from helpers import REACH, SUPPORT, cli, fake_settings, start, wait_until
from live import Live
from network import Host
from servers import Server
from smoothrl.config.settings import merge, read_file
from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.storage.run_folder import RunFolder


def improve(out, **sections):
    return smoothrl.improve(config=fake_settings(**sections), out=out, progress=False)


def batch_sizes(folder):
    base = RunFolder(Path(folder)).evaluation(0)
    return [int(d.features[0]) for i in range(len(base)) for d in base.read(i).decisions]


@pytest.mark.parametrize(
    ("algorithm", "warmup", "episodes"), [("smoothrl", 12, 36), ("residual", 20, 70)]
)
def test_several_environments_learn_and_the_same_seed_gives_the_same_head(
    algorithm, warmup, episodes
):
    train = {"algorithm": algorithm, "warmup_episodes": warmup, "episodes": episodes}
    short = {"train": train, "eval": {"episodes": 12}}
    config = merge(read_file(REACH), {**short, "environment": {"num_envs": 4}})
    config["python_path"] = [str(REACH.parent)]
    first, _ = (smoothrl.improve(config=config, out=out, progress=False) for out in "ab")
    assert (first["episodes"], first["final"]["trials"]) == (warmup + episodes, 12)
    assert first["final"]["success"] > first["base"]["success"] + 0.3
    heads = [sorted(Path(out, "heads").iterdir())[-1].read_bytes() for out in "ab"]
    assert heads[0] == heads[1]
    assert {d.robot for d in RunFolder(Path("a")).training.summaries()} == {
        f"sim/{i}" for i in range(4)
    }
    assert not Path("a/spool").exists()


def test_their_requests_are_one_batch_here_and_at_a_server():
    many = {"environment": {"num_envs": 5}, "eval": {"episodes": 5}}
    improve("here", model={"path": "fakes:Batching"}, **many)
    assert set(batch_sizes("here")) == {5}
    with Server("fakes:Batching") as server:
        improve("there", model={"path": server.url}, **many)
    assert max(batch_sizes("there")) == 5


def test_one_simulations_failure_ends_them_all_and_keeps_what_ran():
    with pytest.raises(SmoothRLError, match="the bus is down"):
        improve("run", environment={"num_envs": 3, "kwargs": {"fail_at": 7}}, eval={"episodes": 3})
    assert [d.ending for d in RunFolder(Path("run")).evaluation(0).summaries()] == ["cut_short"] * 3


@pytest.mark.parametrize(
    ("sections", "text"),
    [
        ({"environment": {"num_envs": 2, "sim": False}}, "for simulations"),
        ({"async_": {"rollout_workers": 2}, "intervention": {"source": "keyboard"}}, "one person"),
        ({"fleet": {"redis_url": "redis://:secret@127.0.0.1"}}, "SMOOTHRL_REDIS_PASSWORD"),
        ({"fleet": {"follow": "a"}}, "fleet.redis_url"),
    ],
)
def test_what_cannot_be_multiplied_is_refused(sections, text):
    with pytest.raises(InputError, match=text):
        improve("run", **sections)
    assert not Path("run").exists()


def test_one_object_cannot_be_several_environments():
    with pytest.raises(InputError, match="class"):
        smoothrl.improve(Counter(), config=fake_settings(environment={"num_envs": 2}))


def roles(live, name):
    listing = subprocess.check_output(
        ["ps", "-ww", "--ppid", str(live.process.pid), "-o", "pid=,args="], text=True
    )
    return [int(line.split()[0]) for line in listing.splitlines() if f"role_main {name}" in line]


def test_a_run_from_one_process_goes_on_with_workers_and_every_kind_of_role_is_replaced():
    judged = {"environment": {"name": "fakes:Lamp"}, "reward_model": {"path": "fakes:sees_light"}}
    improve("run", eval={"episodes": 0}, **judged)
    config = fake_settings(
        **{**judged, "environment": {"name": "fakes:Lamp", "num_envs": 2}},
        async_={"rollout_workers": 2, "inference_workers": 2},
        train={"episodes": 10**6},
        eval={"episodes": 0},
    )
    live = Live(command="--version")
    live.process.wait()
    Path("config.yaml").write_text(json.dumps(config))
    live.process = start(
        "train", "--resume", "run", "--config", "config.yaml", stderr=subprocess.DEVNULL
    )
    with live:
        live.post("/pause")  # a simulation at rest must let the others of its worker come to rest
        wait_until(lambda: [r["state"] for r in live.status()["robots"]] == ["paused"] * 2)
        live.post("/resume")
        wait_until(lambda: len(live.run.training) > 12)
        for _ in range(5):
            live.post("/pause", {"now": True})
            live.wait_for("paused")
            live.post("/resume")
        killed = {
            name: roles(live, name)[0] for name in ("worker", "inference", "reward", "learner")
        }
        for pid in killed.values():
            os.kill(pid, signal.SIGKILL)
        wait_until(
            lambda: (
                "worker-0 is back" in (log := Path("run/logs/run.log").read_text())
                or "worker-1 is back" in log
            )
        )
        latest = live.run.registry().latest
        wait_until(lambda: live.run.registry().latest > latest + 2)
        assert [len(set(roles(live, name)) - {pid}) for name, pid in killed.items()] == [2, 2, 1, 1]
        live.post("/stop")
        assert live.end()[0] == 0
    origins = [summary.origin for summary in live.run.training.summaries()[4:]]
    assert len(set(origins)) == len(origins)


def test_ray_places_every_role_and_runs_a_sweep():
    pytest.importorskip("ray")
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("Ray is tested in a network namespace, which takes root and iproute2")
    Path("config.yaml").write_text(json.dumps(fake_settings()))
    Path("sweep.yaml").write_text("config: config.yaml")
    with Host("ray") as host:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        ray = host.start(SUPPORT / "ray_cluster.py", **options)
        address = ray.stdout.readline().strip()

        def run(*arguments):
            process = host.start(
                "-m", "smoothrl", *arguments, "--ray", address, "--json", **options
            )
            return (*process.communicate(timeout=120), process.returncode)

        out, err, status = run(
            "train", "--config", "config.yaml", "fleet.resources.worker={sim: 1}"
        )
        assert status == 0, err
        assert json.loads(out)["episodes"] == 4
        second = ray.stdout.readline()[:8]
        assert f"worker-0 runs on {os.uname().nodename}, node {second}" in err
        assert "learner runs on" in err
        assert (
            "has 0.25 CPU, 1 GPU" in run("train", "--config", "config.yaml", "train.device=cuda")[1]
        )
        assert json.loads(run("sweep", "sweep.yaml")[0])["rows"][0]["done"] == 1


def test_a_sweep_retries_resumes_and_compares():
    Path("config.yaml").write_text(json.dumps(fake_settings(train={"episodes": 60})))
    Path("lr.yaml").write_text(
        "config: config.yaml\ngrid: {train.lr: [1e-3]}\n"
        "list: [{environment.kwargs.frames: 8}, {model: {kwargs: {width: 2}}}]\nseeds: [3]\n"
    )
    sweep = start("sweep", "lr.yaml", "--json")
    wait_until(lambda: list(Path().glob("runs/lr/environment*/recordings/train/000003.mcap")))
    listing = subprocess.check_output(
        ["ps", "-ww", "--ppid", str(sweep.pid), "-o", "pid=,args="], text=True
    )
    os.kill(
        next(int(row.split()[0]) for row in listing.splitlines() if "frames=8" in row),
        signal.SIGKILL,
    )
    out, err = sweep.communicate(timeout=120)
    good, bad = json.loads(out)["rows"]
    assert (sweep.returncode, err.count("trying again")) == (1, 1)
    assert (good["runs"][0]["seed"], good["runs"][0]["summary"]["episodes"]) == (3, 62)
    assert "have size 2" in bad["runs"][0]["error"]
    again = cli("sweep", "lr.yaml")
    assert "1 to do" in again.stderr
    assert again.stdout.startswith(Path("runs/lr/comparison.md").read_text())
    assert "another train.gamma" in cli("sweep", "lr.yaml", "train.gamma=0.5").stderr


def test_a_sweep_with_one_bad_run_starts_none():
    Path("s.yaml").write_text("settings: {environment.name: throw}\ngrid: {train.lr: [1e-3, -1]}")
    result = cli("sweep", "s.yaml")
    assert (result.returncode, "train.lr=-1: train.lr must" in result.stderr) == (2, True)
    assert "train.lr is in two of" in cli("sweep", "s.yaml", "train.lr=0.5").stderr
    assert not Path("runs").exists()
