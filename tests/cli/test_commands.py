import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import smoothrl
from helpers import cli, fake_settings, start, wait_until

RESULT_KEYS = {"success", "trials", "ci95", "return", "rms_accel", "rms_jerk"}


@pytest.fixture
def run():
    config = fake_settings(model={"path": "fakes:Chatty"})
    return smoothrl.improve(config=config, out="run", progress=False)["folder"]


def test_the_demo_fills_a_run_folder_and_shows_its_progress():
    short = ("train.warmup_episodes=3", "train.episodes=2", "eval.episodes=3")
    result = cli("demo", "--out", "run", *short)
    assert result.returncode == 0, result.stderr
    assert "Training, 2 of 2: recent success" in result.stderr
    assert "missed ticks 0" in result.stderr
    assert "run/report.html" in result.stdout
    summary = json.loads(Path("run/summary.json").read_text())
    assert {"ticks", "starved_ticks", "late_chunks", "wall_s"} <= set(summary)
    assert set(summary["base"]) == set(summary["final"]) >= RESULT_KEYS
    assert (summary["episodes"], summary["final"]["trials"]) == (5, 3)
    for pattern in ("config.yaml", "heads/*.safetensors", "recordings/*/*.mcap", "checkpoints/*"):
        assert list(Path("run").glob(pattern))


def test_the_train_module_finds_modules_here_and_eval_finds_them_from_elsewhere():
    Path("mine.py").write_text("from fakes import Counter as Robot")
    config = fake_settings(environment={"name": "mine:Robot"})
    Path("elsewhere").mkdir()
    Path("elsewhere/config.yaml").write_text(json.dumps(config))
    result = cli("--config", "elsewhere/config.yaml", module="smoothrl.train")
    assert result.returncode == 0, result.stderr
    (folder,) = Path("runs").iterdir()
    assert (
        "version 2: 0.0% success in 2 trials" in cli("eval", ".." / folder, cwd="elsewhere").stdout
    )


@pytest.mark.parametrize("command", ["eval", "run"])
def test_json_is_alone_on_standard_output_whatever_the_base_prints(run, command):
    result = cli(command, run, "--json", "--episodes", "1", "--version", "1")
    assert json.loads(result.stdout).items() >= {"trials": 1, "version": 1}.items()
    assert "from C" in result.stderr


def test_run_goes_on_until_interrupted_and_learns_nothing(run):
    process = start("run", run, "model.path=fakes:Labeller", "--accept-changes")
    wait_until(lambda: list(Path(run).glob("recordings/run-*/000001.mcap")))
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert len(list(Path(run, "heads").iterdir())) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("demo juggle", "no built-in task 'juggle'"),
        ("demo train.epsiodes=1", "did you mean train.episodes?"),
        ("demo timing.budget=20", "32 rows"),
        ("demo --out run", "never overwritten"),
        ("train", "--config"),
        ("train --config nothing.yaml", "nothing.yaml"),
        ("train environment.name=Pendulm-v1 model.path=throw", "Pendulum"),
        ("eval .", "not a run folder"),
        ("eval run --version 99", "no head version 99"),
        ("eval run --version best", "'best'"),
        ("eval run --episodes 0", "1 or more"),
        ("run run --seed -1", "seed must be"),
    ],
)
def test_bad_input_exits_2_with_one_message(run, arguments, message):
    result = cli(*arguments.split())
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert message in result.stderr


def test_a_trained_head_runs_without_torch_or_mujoco(run):
    code = (
        "import sys; sys.modules['torch'] = sys.modules['mujoco'] = None; import smoothrl; "
        f"assert smoothrl.evaluate({run!r})['version'] == 2"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("clock", ["virtual", "wall"])
def test_a_robot_that_fails_to_open_and_then_to_clean_up_gets_one_line(clock):
    stated = fake_settings(environment={"name": "fakes:HalfBuilt"}, timing={"clock": clock})
    Path("config.yaml").write_text(json.dumps(stated))
    result = cli("train", "--config", "config.yaml")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert "there is no library" in result.stderr
