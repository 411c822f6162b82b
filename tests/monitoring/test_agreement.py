"""The terminal, the status and `ui` tell of a run as it is now, and tell the same."""

import contextlib
import json
import re
import shutil
import urllib.request
from pathlib import Path

import pytest

import smoothrl
from fakes import Counter
from helpers import fake_settings
from live import HARDWARE
from smoothrl.config.settings import validate
from smoothrl.fleet.agent.assignments import AssignmentQueue
from smoothrl.monitoring import control_api
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.dashboard.runs import Runs
from smoothrl.monitoring.snapshot import status_on_disk
from smoothrl.records.signals import EpisodeStarted
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport.endpoint import Endpoint
from smoothrl.workflows import viewing

QUIET = {"eval": {"episodes": 0}, "logging": {"backends": []}}


def train(out="run", env=None, progress=False, **sections):
    config = fake_settings(**QUIET | sections)
    return smoothrl.improve(env, config=config, out=out, progress=progress)


def always(is_success):
    return Counter(4, info=lambda *_: {"is_success": is_success})


@contextlib.contextmanager
def showing(make_app, folder):
    """Yields a function that asks for the overview."""
    endpoint = Endpoint("127.0.0.1", 0, None, None, False)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    app = make_app(Path(folder), endpoint)
    with endpoint.listen() as listener, control_api.serving(app, endpoint, listener):
        url = f"{endpoint.url('http', listener)}/dashboard/overview"
        yield lambda query="": json.load(opener.open(url + query))


def test_ui_follows_a_run_that_is_resumed_or_made_again():
    train("runs/a", always(True))
    train("runs/b", always(True))
    with showing(viewing._Following, "runs/a") as alone, showing(viewing._of_many, "runs") as many:
        first = alone()
        assert first["status"]["recent_success"] == many("?run=a")["status"]["recent_success"] == 1
        assert "train.episodes" not in many()["settings"]

        longer = {"train": {"episodes": 3}, "eval": {"episodes": 1}}
        smoothrl.improve(always(True), config=longer, resume="runs/a", progress=False)
        assert alone()["plan"]["trials"] == 1
        assert many()["settings"]["train.episodes"]["a"] == 3

        shutil.rmtree("runs/a")
        Path("runs/a").mkdir()
        train("runs/a", always(False))
        assert alone()["id"] != first["id"]
        for status in (alone()["status"], many("?run=a")["status"], many()["runs"][0]["status"]):
            assert status["recent_success"] == 0
            assert status["episodes"] == first["status"]["episodes"]


def test_an_agents_spool_is_not_listed_as_a_run():
    config = validate(fake_settings())
    RunFolder.own(Path("runs/a"), config, None)
    AssignmentQueue(RunFolder.own(Path("runs/agents/arm/a-1"), config, None).path, 1, True)
    assert list(Runs(Path("runs")).paths()) == ["a"]


def test_after_a_resume_the_terminals_recent_success_is_the_pages(capsys):
    train(env=always(True))
    smoothrl.improve(always(False), config={"train": {"episodes": 3}}, resume="run")
    shown = re.findall(r"recent success ([\d.]+%)", capsys.readouterr().err)[-1]
    assert shown == f"{status_on_disk(RunFolder(Path('run')))['recent_success']:.1%}" == "80.0%"


def test_a_run_that_fails_in_its_base_evaluation_has_no_final_figure():
    class Breaks(Counter):
        def reset(self, **options):
            if any(Path("run/recordings/base").glob("*.mcap")):
                raise OSError("the bus is down")
            return super().reset(**options)

    with pytest.raises(smoothrl.SmoothRLError, match="the bus is down"):
        train(env=Breaks(), eval={"episodes": 3})
    run = RunFolder(Path("run"))
    assert (run.result()["base"]["trials"], run.result()["final"]["trials"]) == (1, 0)
    assert status_on_disk(run)["final"] is None


def test_a_promotion_that_training_undoes_is_told(capsys):
    class Promotes(Counter):
        def reset(self, **options):
            if len(list(Path("run/recordings/train").glob("*.mcap"))) == 4:
                RunFolder(Path("run")).registry().promote(1, "a test")
            return super().reset(**options)

    train(env=Promotes(4), train={"episodes": 4})
    (alert,) = re.findall(r"alert: (.*)", capsys.readouterr().err)
    assert alert.startswith("version 3 has replaced version 1, which was promoted")
    assert "smoothrl pin run 1" in alert


def test_the_status_names_the_running_head_unless_the_trial_is_blind():
    hardware = validate(fake_settings(**HARDWARE, timing={"clock": "wall"}))
    controller = RunController(hardware, RunFolder.own(Path("run"), hardware, None), learns=True)
    controller.log(EpisodeStarted("train", 9, 4))
    assert controller.status()["head"] == 4
    controller.log(EpisodeStarted("final-pairs-v4", 0, 4))
    assert controller.status()["head"] is None
