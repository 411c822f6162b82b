"""An algorithm, a logger and a task from outside the package: examples/extending."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import smoothrl
from fakes import Counter
from helpers import ROOT, SUPPORT, TESTS, Bench, cli, fake_settings
from servers import Server
from smoothrl.config.settings import merge, read_arguments, read_file
from smoothrl.storage.run_folder import RunFolder

EXAMPLE = ROOT / "examples" / "extending"
HERE = {"python_path": [str(EXAMPLE), str(ROOT / "examples" / "reach")]}
SHORT = ("train.warmup_episodes=8", "train.episodes=4", "eval.episodes=1", "control.port=0")


def improve(*stated, out="run"):
    config = merge(merge(read_file(EXAMPLE / "config.yaml"), HERE), read_arguments(stated))
    return smoothrl.improve(config=config, out=out, progress=False)


def logged(tag):
    with Path("run/logs/metrics.csv").open(newline="") as file:
        return [(int(step), float(value)) for step, name, value in csv.reader(file) if name == tag]


def test_the_example_learns_on_the_virtual_clock_and_its_logger_has_every_episode():
    summary = improve("eval.episodes=40")
    assert summary["base"]["success"] < 0.5 < 0.8 < summary["final"]["success"]
    recorded = [(s.index, s.success) for s in RunFolder(Path("run")).training.summaries()]
    assert logged("episode/success") == recorded
    assert logged("learner/imitation_loss")[-1][1] > 0


@pytest.mark.parametrize(
    "where",
    [("timing.clock=wall", "timing.control_hz=300"), ("async.rollout_workers=2",)],
    ids=["wall clock", "fleet"],
)
def test_the_example_runs_in_processes_of_its_own(where):
    arguments = ("--config", EXAMPLE / "config.yaml", "--out", "run", "--json", *SHORT, *where)
    result = cli("train", *arguments, "train.noise.start=0.1")
    assert result.returncode == 0, result.stderr
    version, run = json.loads(result.stdout)["final"]["version"], RunFolder(Path("run"))
    assert version > 0
    assert run.evaluation(version).read(0).decisions[0].correction.any()
    assert len(logged("episode/return")) == 12


def test_a_resumed_run_has_its_torch_optimiser_back_and_a_server_applies_its_head():
    improve(*SHORT[:1], "train.episodes=8", "eval.episodes=1", out="whole")
    improve(*SHORT)
    smoothrl.improve(config={"train": {"episodes": 8}}, resume="run", progress=False)
    whole, resumed = (RunFolder(Path(name)) for name in ("whole", "run"))
    heads = [run.registry().load(run.registry().current) for run in (whole, resumed)]
    np.testing.assert_equal(heads[0].tensors, heads[1].tensors)
    ran = resumed.evaluation(heads[1].version).read(0).decisions[0]
    resumed.registry().promote(heads[1].version, "test")  # so few trials may not put it ahead
    with Server(Path("run").resolve()) as server:
        actions = server.http("/infer", {"obs": ran.state.tolist()})[1]["actions"]
    np.testing.assert_allclose(actions[6:12], ran.reference[6:12] + ran.correction, atol=1e-6)


def test_a_stored_run_of_the_example_evaluates_the_same_and_resumes():
    run = RunFolder.open(shutil.copytree(TESTS / "samples" / "extension-2", Path("run")))
    again = smoothrl.evaluate("run", config=HERE, progress=False)
    assert again["return"] == pytest.approx(run.evaluation(1).summaries()[0].env_return, rel=1e-5)
    more = {**HERE, "train": {"episodes": 2}}
    assert smoothrl.improve(config=more, resume="run", progress=False)["final"]["version"] == 2


class Greedy(smoothrl.Head):
    def correct(self, decision, row, state):
        return [100, -100, state[1]]


class Reactive(Greedy):
    is_reactive = True


@pytest.mark.parametrize(("head", "seen"), [(Greedy, [3, 3, 3]), (Reactive, [6, 7, 8])])
def test_a_head_is_held_to_the_bound_and_a_reactive_one_sees_every_frame(head, seen):
    frames = Bench(Counter(9), head=head, train={"residual_bound": [0.5, 0, 50]}).play().frames
    added = [frame.proposed - frame.reference for frame in frames[6:]]
    np.testing.assert_allclose(added, [[0.5, 0, frame] for frame in seen], atol=1e-5)


def test_a_correction_of_the_wrong_size_is_named():
    head = type("Short", (smoothrl.Head,), {"correct": lambda *_: [1.0]})
    with pytest.raises(smoothrl.SmoothRLError, match=r"Short.correct gave shape \(1, 1\)"):
        Bench(head=head).play()


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ("train.algorithm=sac", "must be residual, smoothrl, ppo, dqn or module:attribute"),
        ("train.algorithm=nowhere:ALGORITHM", "there is no module 'nowhere'"),
        ("train.algorithm=imitation:Imitation", r"name a smoothrl.Algorithm\(head"),
        ("train.kwargs.memry=3", "train.kwargs: .* unexpected keyword argument 'memry'"),
        ("train.memory=3", "write train.kwargs.memory"),
        ("train.demos=[somewhere]", "train.demos needs"),
        ("logging.backends=wandbb", "takes tensorboard, wandb or module:attribute, not 'wandbb'"),
        ("logging.backends=builtins:str", "gave a str; subclass smoothrl.Logger"),
    ],
)
def test_a_name_that_cannot_work_is_refused_before_any_episode(stated, message):
    with pytest.raises(smoothrl.InputError, match=message):
        improve(stated)
    assert not Path("run").exists()


def test_a_logger_that_fails_or_hangs_stops_neither_the_run_nor_the_others(capsys, monkeypatch):
    Path("loggers.py").write_text(
        "import smoothrl, time\n"
        "class Broken(smoothrl.Logger):\n    def log(self, event): 1 / 0\n"
        "class Slow(smoothrl.Logger):\n    def log(self, event): time.sleep(1000)\n"
    )
    monkeypatch.setattr("smoothrl.monitoring.loggers.backends._CLOSE_SEC", 0.5)
    backends = ["loggers:Broken", "loggers:Slow", "csv_logger:CsvLogger"]
    config = fake_settings(logging={"backends": backends}, python_path=[str(EXAMPLE), str(SUPPORT)])
    assert smoothrl.improve(config=config, out="run", progress=False)["status"] == "done"
    said = capsys.readouterr().err
    assert said.count("loggers:Broken gets no more events: ZeroDivisionError") == 1
    assert "loggers:Slow gets no more events: it has not finished" in said
    assert len(logged("episode/return")) == 4


LIBRARIES = """
import sys, smoothrl
from smoothrl.records import events

def loaded():
    modules = sys.modules.copy().items()
    return {name for name, m in modules if str(vars(m).get("__file__")).endswith(".so")}

class Watch(smoothrl.Logger):
    before = None

    def log(self, event):
        if isinstance(event, events.StateChanged) and event.state == "running":
            self.before = self.before or loaded()

    def close(self):
        print("loaded since:", sorted(loaded() - self.before), file=sys.stderr)
"""


def test_the_launcher_loads_no_library_once_the_robot_moves():
    """Loading one holds the GIL, and so holds up a stop from the keyboard or the control API."""
    Path("libraries.py").write_text(LIBRARIES)
    stated = ("logging.backends=[tensorboard, libraries:Watch]", "timing.clock=wall")
    arguments = ("--config", EXAMPLE / "config.yaml", "--out", "run", *SHORT, *stated)
    result = cli("train", *arguments, "timing.control_hz=300")
    assert "loaded since: []" in result.stderr


MISTAKES = """
import smoothrl, torch
from imitation import ALGORITHM

def variant(**new):
    head = type("H", (ALGORITHM.head,), {})
    return smoothrl.Algorithm(head, type("L", (ALGORITHM.learner,), new))

def noisy(self, counters, rng):
    self.metrics = {"loss": torch.tensor([1.0, 3.0], requires_grad=True) * 1}
    return 0

IDLE = smoothrl.Algorithm(type("H", (smoothrl.Head,), {}), ALGORITHM.learner)
NO_COUNT = variant(update=lambda *_: {"loss": 1})
NO_UPDATE = variant(update=noisy)
OTHER_NAMES = variant(update=lambda *_: 1, head_weights=lambda _: {"w": torch.ones(2)})
NAN = variant(update=lambda *_: 1, head_weights=lambda _: {"w": torch.tensor(torch.nan)})
BUG = variant(add_episode=lambda *_: 1 / 0)
"""


def mistaken(name):
    Path("mistakes.py").write_text(MISTAKES)
    return f"train.algorithm=mistakes:{name}", *SHORT


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("IDLE", "H would never act; give it a method correct"),
        ("NO_COUNT", "L.update must return the number of updates, not {'loss': 1}"),
        ("OTHER_NAMES", "H cannot run the weights w, so they are not published: KeyError"),
        ("NAN", "version 1 is not finite in 'w'"),
    ],
)
def test_a_mistake_in_an_algorithm_is_named_and_nothing_is_published(name, message):
    with pytest.raises(smoothrl.SmoothRLError, match=message):
        improve(*mistaken(name))
    assert not list(Path().glob("run/heads/*.safetensors"))


def test_a_learner_that_never_updates_is_pointed_out_and_a_metric_may_be_a_tensor(capsys):
    improve(*mistaken("NO_UPDATE"))
    assert "the learner has made no update" in capsys.readouterr().err
    assert logged("learner/loss")[-1][1] == 2


def test_a_bug_in_a_learner_is_one_line_that_says_where():
    result = cli("train", "--config", EXAMPLE / "config.yaml", *mistaken("BUG"))
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "ZeroDivisionError" in result.stderr and "mistakes.py:" in result.stderr
