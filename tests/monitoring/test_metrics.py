import json
import re
import urllib.request
from dataclasses import replace
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import smoothrl
from helpers import ROOT, cli, fake_settings, start, wait_until
from live import Live
from servers import Server
from smoothrl.launch.resolve import resolve
from smoothrl.monitoring.analysis.diagnosis import diagnose
from smoothrl.monitoring.analysis.run_stats import RunStats
from smoothrl.monitoring.loggers.tensorboard import TensorBoard
from smoothrl.records.events import EpisodeEnded, Metrics, RunInfo
from smoothrl.storage.mcap_writer import write_episode
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.tail import Tail

SLOWED = {
    "inference": {"model": {"kwargs": {"sleep_sec": 0.11}}},
    "environment": {"environment": {"name": "fakes:Sluggish", "kwargs": {"step_sec": 0.03}}},
    "learner": {"train": {"updates_per_episode": 500}},
}


def scrape(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"{url}/metrics"
    ) as reply:
        families = list(text_string_to_metric_families(reply.read().decode()))
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert all(
        f"`{s.name.removeprefix('smoothrl_')}`" in manual for f in families for s in f.samples
    )
    assert all(family.name.startswith("smoothrl_") for family in families)
    return {
        (s.name[9:], *s.labels.values()): s.value for family in families for s in family.samples
    }


@pytest.mark.parametrize("stage", SLOWED)
def test_the_stage_that_is_slowed_is_named_on_the_wall_clock(stage):
    with Live(SLOWED[stage]) as live:
        wait_until(lambda: scrape(live.url)["episodes_total",] >= (12 if stage == "learner" else 4))
        diagnosis, figures = live.status()["diagnosis"], scrape(live.url)
        assert diagnosis["stage"] == stage
        assert re.search(r"(timing|train)\.\w+", diagnosis["text"])
    assert figures["episodes_total",] >= 4
    assert figures["ticks_total",] >= 40
    assert figures["collection_frames_per_second",] > 0
    slow = {
        "inference": figures["inference_seconds", "0.5"] >= 0.11,
        "environment": figures["step_seconds", "0.99"] >= 0.03,
        "learner": figures["queue_depth",] >= 3 and figures["learner_idle_ratio",] == 0,
    }
    assert slow[stage]


@pytest.mark.parametrize("stage", SLOWED)
def test_and_on_the_virtual_clock_in_the_report_and_the_status(stage):
    short = {"kwargs": {"frames": 7, **SLOWED[stage].get("environment", {}).get("kwargs", {})}}
    sections = {**SLOWED[stage], "environment": {**SLOWED[stage].get("environment", {}), **short}}
    diagnosis = smoothrl.improve(config=fake_settings(**sections), out="run", progress=False)[
        "diagnosis"
    ]
    assert diagnosis["stage"] == stage
    assert diagnosis["text"] in Path("run/report.html").read_text()
    assert diagnosis["text"] in cli("status", "run").stdout


def test_a_run_on_the_virtual_clock_is_followed_through_its_folder():
    def status():
        return json.loads(cli("status", "run", "--json").stdout)

    short = {"environment": {"kwargs": {"frames": 7}}, "eval": {"episodes": 0}}
    config = fake_settings(**SLOWED["inference"], **short)
    smoothrl.improve(config=config, out="run", progress=False)
    assert (status()["state"], status()["outcome"]) == ("ended", "done")
    resumed = start("train", "--resume", "run", "train.episodes=10000")
    try:
        wait_until(lambda: status()["state"] == "running")
        wait_until(lambda: status()["diagnosis"])  # there is none before its first episode
        wait_until(lambda: status()["diagnosis"]["stage"] == "inference")
    finally:
        resumed.kill()
        resumed.communicate()
    assert status()["state"] == "ended"


def test_a_fleet_is_diagnosed_by_its_robots_clock():
    smoothrl.improve(config=(stated := fake_settings()), out="run", progress=False)
    stats = RunStats()
    for summary in RunFolder(Path("run")).training.summaries():
        slow = replace(summary, is_wall=True, step_us={"90000": summary.ticks})
        stats.log(EpisodeEnded("train", slow))
    assert "a step takes up to 90 ms" in diagnose(stats.figures(), resolve([stated]))["text"]


def test_tensorboard_reads_the_event_file():
    config = fake_settings(
        logging={"backends": ["tensorboard"]},
        train={"episodes": 130, "updates_per_episode": 1},
        environment={"kwargs": {"frames": 9}},
    )
    smoothrl.improve(config=config, out="run", progress=False)
    events = EventAccumulator("run/logs").Reload()
    assert [(e.step, e.value) for e in events.Scalars("episode/return")] == [
        (i, 9) for i in range(132)
    ]
    assert events.Scalars("smoothrl/inference_seconds_p99")[-1].value == pytest.approx(0.1)
    assert events.Scalars("smoothrl/replay_size")[-1].value == 10 * 132


def test_tensorboard_gets_nan_and_infinity_as_they_are():
    scalars = {"nan": float("nan"), "inf": 1e39, "-inf": -float("inf")}
    with TensorBoard(RunInfo("run", Path(), Path(), {})) as board:
        board.log(Metrics(0, scalars))
    events = EventAccumulator(".").Reload()
    assert [str(events.Scalars(name)[0].value) for name in scalars] == list(scalars)


def test_the_server_counts_its_requests_and_batches():
    with Server("fakes:Doubler") as server:
        url = server.url.replace("ws", "http")
        assert scrape(url)["requests_total",] == 0
        server.http("/infer_batch", {"obs": [[1, 2, 3], [1, 2, 3], [-2, 0, 0]]})
        figures = scrape(url)
    assert [figures[name,] for name in ("requests_total", "batch_size", "queue_depth")] == [3, 3, 0]
    assert 0 < figures["inference_seconds", "0.5"] <= figures["inference_seconds", "0.99"]


def test_a_recording_is_followed_however_it_is_cut():
    smoothrl.improve(config=fake_settings(), out="run", progress=False)
    write_episode(Path("whole"), RunFolder(Path("run")).training.read(0))  # a block for each chunk
    whole, tail, counts = Path("whole").read_bytes(), Tail(100), []
    for end in range(0, len(whole) + 97, 97):
        Path("growing").write_bytes(whole[:end])
        tail.read(Path("growing"))
        counts.append(len(tail.frames))
    assert [frame["seq"] for frame in tail.frames] == list(range(20))
    assert len(set(counts)) > 5
