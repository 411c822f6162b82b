"""What is timed, in the order of the table.

Whatever learns does so on examples/reach with two updates an episode, so that the time is that of
the commands and not of the networks. The rest has three cameras.
"""

import compileall
import json
import os
import shutil
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.harness.environments import ROOT
from benchmarks.harness.experiment import Figures
from benchmarks.speed.commands import sizes
from benchmarks.speed.commands.meter import Cost, Meter, Server, serving, wait_for
from benchmarks.speed.commands.sizes import LARGE, ONE_EPISODE, SMALL, Size

_REACH = ROOT / "examples" / "reach" / "config.yaml"
_WARMUP = 5  # episodes
_TURNS = 5  # of `status` and `estop`, whose medians have limits to keep
_STEPS = 5  # of fine-tuning
_BATCH = 4  # examples in each of those steps
_MOST_BATCHED = 256  # observations in one request, which is a server's whole queue


def run() -> Figures:
    compileall.compile_dir(ROOT / "src", quiet=1)  # as an installed package is
    rows: dict[str, Figures] = {}
    for size in (SMALL, LARGE):
        meter = Meter()
        for part in (control, folders, pictures, learning):
            with tempfile.TemporaryDirectory(dir=sizes.CACHE) as scratch:
                part(meter, size, Path(scratch))
        for name, cost in meter.medians().items():
            figures = {f"{size.name}_{key}": round(value, 4) for key, value in asdict(cost).items()}
            rows.setdefault(name, {"name": name}).update(figures)
    return {"rows": list(rows.values())}


def control(meter: Meter, size: Size, scratch: Path) -> None:
    """Of a deployment in real time, with an operator."""
    folder = _camera_run(size, scratch)
    stops = scratch / "stops"
    stated = ("control.operator=true", "environment.kwargs.frames=100000")
    with serving("run", folder, *stated, STOPS_FILE=str(stops)) as live:
        for _ in range(_TURNS):
            _await_state(live, "waiting")
            meter.command("ready", folder)
            _await_state(live, "running")
            meter.command("status", folder, name="`status`, live")
            _estop(meter, folder, stops)
            live.ask("/estop/reset", {})
            meter.command("resume", folder)
        _await_state(live, "waiting")
        live.ask("/ready", {})
        _await_state(live, "running")
        for path in ("/status", "/metrics"):
            meter.request(live, path)
        for page in ("overview", "operator", "cameras"):
            meter.request(live, f"/dashboard/{page}?page=0")
        meter.command("set", folder, "monitors.window=30")
        meter.command("mark", "success", folder)
        meter.command("pause", folder)
        meter.command("stop", folder)


def _estop(meter: Meter, folder: Path, stops: Path) -> None:
    stops.write_text("")
    typed_at = time.monotonic()
    cost = meter.command("estop", folder)
    stopped_at = float(wait_for(stops.read_text).split()[0])
    meter.add("`estop`, until `safe_stop()`", replace(cost, sec=stopped_at - typed_at))


def _await_state(live: Server, state: str) -> None:
    wait_for(lambda: json.loads(live.ask("/status"))["state"] == state)


def folders(meter: Meter, size: Size, scratch: Path) -> None:
    """Of a run that has ended."""
    folder = _camera_run(size, scratch)
    for _ in range(_TURNS):
        meter.command("status", folder, name="`status`, ended")
    meter.command("versions", folder)
    meter.command("promote", folder, "2")
    meter.command("pin", folder, "3")
    meter.command("unpin", folder)
    meter.command("rollback", folder)
    meter.command("mark", "failure", folder, "--episode", "0", name="`mark --episode`")
    meter.command("export", folder, "--version", "2", "--out", scratch / "head")
    meter.command("run", folder, "--episodes", "1")
    meter.call("deploy", folder=folder, episodes=1)
    meter.command("init", scratch / "project")


def pictures(meter: Meter, size: Size, scratch: Path) -> None:
    folder = _camera_run(size, scratch)
    began = time.monotonic()
    with serving("ui", folder, "--port", "0") as ui:
        ui.ask("/status")
        meter.add("`ui`", Cost(time.monotonic() - began, ui.cpu_sec(), ui.peak_mb()))
        episode = f"set={ONE_EPISODE}&index=0"
        meter.request(ui, "/dashboard/episodes?set=train")
        meter.request(ui, f"/dashboard/episode?{episode}")
        meter.request(ui, f"/dashboard/plots?a={ONE_EPISODE}/0")
        meter.request(ui, f"/dashboard/picture?{episode}&camera=images.left&number=5")
    meter.command("replay", folder, "--set", ONE_EPISODE, "--out", scratch / "replay.mp4")
    meter.command("export --to lerobot", folder, "--set", ONE_EPISODE, "--out", scratch / "data")
    judge = scratch / "judge.safetensors"
    meter.command("reward train", folder, "--out", judge, "--encoder", sizes.ENCODER, "--size", 56)
    meter.command("reward test", folder, f"reward_model.path={judge}")
    briefly = ("--steps", _STEPS, "--batch-size", _BATCH)
    meter.command("finetune", folder, "--out", scratch / "tuned", *briefly)
    if size is SMALL:  # see `_repeats`
        meter.call(
            "finetune", folders=folder, out=scratch / "again", steps=_STEPS, batch_size=_BATCH
        )


def learning(meter: Meter, size: Size, scratch: Path) -> None:
    folder = scratch / "run"
    stated = [
        f"train.warmup_episodes={_WARMUP}",
        f"train.episodes={size.episodes - _WARMUP}",
        "train.updates_per_episode=2",
        "eval.episodes=5",
        "control.port=0",
    ]
    meter.command("train", "--config", _REACH, "--out", folder, *stated)
    config = shutil.copy(folder / "config.yaml", scratch)
    meter.command("train --resume", folder)
    meter.command("relearn", folder, "--out", scratch / "relearned")
    meter.command("eval", folder, "--episodes", size.trials)
    meter.call("evaluate", folder=folder, episodes=size.trials)
    uncompared = shutil.copytree(folder, scratch / "uncompared")
    meter.command("compare", folder, "--pairs", size.trials)
    meter.call("compare", folder=uncompared, pairs=size.trials)
    _check(meter, folder, scratch)
    _serve(meter, size, folder)
    _agent(meter, size, config, scratch)
    if size is SMALL:
        _repeats(meter, folder, stated, scratch)


def _repeats(meter: Meter, folder: Path, stated: list[str], scratch: Path) -> None:
    """Each does the work of an earlier row, so on the large input it would only take time."""
    config = scratch / "config.yaml"
    meter.call("improve", config=config, out=scratch / "improved")
    meter.call("relearn", folders=folder, out=scratch / "relearned-too")
    meter.command("demo", "--out", scratch / "demo", *stated)
    plan = scratch / "sweep.yaml"
    plan.write_text(f"config: {config}")
    meter.command("sweep", plan, "--out", scratch / "sweep")


def _check(meter: Meter, folder: Path, scratch: Path) -> None:
    """With the run's episodes as demonstrations."""
    demos = scratch / "demos"
    name = "`export --to lerobot`, states"
    meter.command("export --to lerobot", folder, "--out", demos, name=name)
    meter.command("check", "--config", _REACH, f"train.demos={demos}")
    config = scratch / "with-demos.yaml"
    config.write_text(f"{_REACH.read_text()}  demos: {demos}\npython_path: [{_REACH.parent}]\n")
    meter.call("check", config=config)


def _serve(meter: Meter, size: Size, folder: Path) -> None:
    state = [0.0] * 5
    began = time.monotonic()
    with serving("serve", "--model", folder, "--port", "0") as server:
        wait_for(lambda: server.ask("/health"))
        meter.add("`serve`", Cost(time.monotonic() - began, server.cpu_sec(), server.peak_mb()))
        meter.request(server, "/infer", {"obs": state, "deadline_ms": 10_000})
        batch = [state] * min(size.episodes, _MOST_BATCHED)
        meter.request(server, "/infer_batch", {"obs": batch, "deadline_ms": 10_000})


def _agent(meter: Meter, size: Size, config: str, scratch: Path) -> None:
    stated = ("async.rollout_workers=0", f"train.episodes={size.trials}")
    with serving("train", "--config", config, "--out", scratch / "learner", *stated) as learner:
        url = learner.url.replace("http", "ws")
        meter.command("agent", "--learner", url, "--config", config, "--spool", scratch / "spool")


def _camera_run(size: Size, scratch: Path) -> Path:
    """A copy that may be changed. Recordings and heads never are, so they are only linked."""

    def copy(source: str, target: str) -> None:
        if source.endswith(".mcap") or Path(source).parent.name == "heads":
            os.link(source, target)
        else:
            shutil.copy2(source, target)

    return Path(shutil.copytree(size.camera_run, scratch / "run", copy_function=copy))
