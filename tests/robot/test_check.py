"""`check`, an automatic budget and shadow mode."""

import json
from pathlib import Path

import gymnasium
import pytest

import smoothrl
from fakes import Camera, Counter, Labeller, Watchable
from helpers import cli, fake_settings
from smoothrl.storage.run_folder import RunFolder

HARDWARE = {
    "environment": {"sim": False, "action_mode": "position"},
    "model": {"encoder": "none"},
    "safety": {"low": -100, "high": 100, "max_step": 0.5},
}


def on_hardware(**sections):
    return fake_settings(**HARDWARE, train={"residual_bound": 0.1}, **sections)


def verdicts(report):
    return {finding["topic"]: finding["verdict"] for finding in report["findings"]}


@pytest.mark.parametrize(
    ("robot", "calls", "ranges"),
    [(Watchable, {"get_observation"}, "ok"), (Camera, set(), "unknown")],
)
def test_check_neither_resets_nor_steps_nor_stops_hardware(robot, calls, ranges):
    env = robot()
    report = smoothrl.check(env, config=on_hardware())
    assert set(env.calls) == calls
    assert (verdicts(report)["ranges"], verdicts(report)["action names"]) == (ranges, "unknown")


def test_the_budget_covers_the_latency_and_leaves_out_a_slow_first_call():
    class SlowAtFirst(Labeller):
        def infer(self, obs):
            self.sleep_sec = 0.25 if self.seen else 3
            return super().infer(obs)

    config = fake_settings(timing={"control_hz": 5})
    report = smoothrl.check(Counter(), SlowAtFirst(), config)
    assert report["latency_ms"]["first"] >= 3000 > report["latency_ms"]["max"] >= 250
    assert 2 <= report["budget"] <= 8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("timing.latency_ms=1700 timing.control_hz=10", "use a base with"),
        ("model.kwargs.horizon=5 timing.control_hz=2", "chunks have 5 rows; timing.budget="),
        ("safety.low=-1 safety.high=1", "action 2 is 4, far outside -1 to 1"),
    ],
)
def test_a_problem_is_listed_and_exits_2(settings, message):
    Path("config.yaml").write_text(json.dumps(fake_settings()))
    result = cli("check", "--config", "config.yaml", *settings.split())
    assert (result.returncode, "problem " in result.stdout) == (2, True)
    assert message in result.stderr


def test_a_state_far_from_what_the_base_knows_is_refused_on_hardware():
    env, base = Watchable(), Labeller()
    base.metadata |= {"state_low": [-1, 50], "state_high": [1, 60]}
    with pytest.raises(smoothrl.InputError, match="the robot's state 1 is 1, far outside 50 to 60"):
        smoothrl.improve(env, base, on_hardware())
    assert not env.sent


def test_an_automatic_budget_is_measured_once_and_kept_with_the_run():
    config = fake_settings(timing={"budget": "auto", "latency_ms": 120, "control_hz": 10})
    assert smoothrl.improve(config=config, out="run", progress=False)["late_chunks"] == 0
    assert RunFolder(Path("run")).read_settings()["timing"]["budget"] >= 2
    assert smoothrl.improve(config=config, resume="run", progress=False)["episodes"] == 4


def test_shadow_runs_the_head_and_the_gate_and_sends_nothing():
    paying = Camera(info=lambda *_: {"is_success": True})  # or the head stays at zero
    smoothrl.improve(
        paying, config=fake_settings(model={"encoder": "none"}), out="run", progress=False
    )
    env, config = Watchable(), {**HARDWARE, "train": {"residual_bound": 0.05}}
    config["environment"] = {**config["environment"], "max_frames": 12}
    result = smoothrl.deploy("run", env, config=config, episodes=2, shadow=True, progress=False)
    assert set(env.calls) == {"get_observation"}
    assert (result["trials"], result["ticks"], result["clipped_ticks"] > 0) == (0, 24, True)
    episode = RunFolder(Path("run")).recordings(Path(result["recordings"]).name).read(1)
    assert (episode.ending, episode.version) == ("shadow", 2)
    assert (episode.frames[0].proposed - episode.frames[0].reference).any()
    with pytest.raises(smoothrl.InputError, match=r"get_observation\(\)"):
        smoothrl.deploy("run", Camera(), config=config, shadow=True)


def test_shadow_needs_no_training_run():
    Path("config.yaml").write_text(
        json.dumps(fake_settings(environment={"max_frames": 9, "kwargs": {"journal": "journal"}}))
    )
    result = cli("run", "--shadow", "--config", "config.yaml", "--episodes", 1)
    assert "nothing was sent" in result.stdout, result.stderr
    assert "step" not in Path("journal").read_text()
    assert len(list(Path("runs").glob("*/recordings/shadow-*/*.mcap"))) == 1


def test_the_base_is_shown_the_observation_through_its_wrappers():
    base, watched = Labeller(), Watchable()
    env = gymnasium.wrappers.TransformObservation(
        watched, lambda obs: {"state": obs["state"] + 7}, None
    )
    smoothrl.check(env, base, on_hardware())
    assert base.seen[0]["state"].tolist() == [6, 8]
