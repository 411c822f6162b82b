from pathlib import Path

import numpy as np

import smoothrl
from smoothrl.storage.run_folder import RunFolder
from smoothrl.tasks.quadruped.env import QuadrupedEnv
from smoothrl.tasks.quadruped.local import STANCE, Attitude


def test_the_pushes_topple_the_local_controller_some_of_the_time():
    env, falls = QuadrupedEnv(), 0
    assert 12 < env.model.body_subtreemass[1] < 13.5
    for seed in range(20):
        env.reset(seed=seed)
        while not any(ending := env.step(STANCE)[2:4]):
            pass
        falls += ending[0]
    assert 3 <= falls <= 14


def test_the_controller_does_in_the_hybrid_loop_what_it_did_inside_the_simulation():
    short = {"train": {"episodes": 1, "rollout_steps": 8}, "eval": {"episodes": 1}}
    inside = smoothrl.improve("quadruped", config=short, out="run", progress=False)["final"]
    hybrid = {
        "environment": {"kwargs": {"controller": "outside"}},
        "local": {"policy": "smoothrl.tasks.quadruped.local:Attitude", "control_hz": 500},
    }
    assert (
        smoothrl.evaluate("run", config=hybrid, progress=False)["version"] == inside["version"] == 1
    )
    _, outside, trained, _ = (
        s.read(0).frames[:30] for s in RunFolder(Path("run")).all_recordings()
    )
    assert outside[0].steps.shape == (25, 12)
    np.testing.assert_allclose(
        [f.executed for f in outside], [f.executed for f in trained], atol=1e-3
    )


def test_cartpoles_actors_share_the_calls_of_one_model():
    config = {
        "model": {"kwargs": {"call_ms": 1}},
        "train": {"episodes": 64},
        "eval": {"episodes": 0},
    }
    assert smoothrl.improve("cartpole", config=config, out="run", progress=False)["final"][
        "version"
    ]
    run = RunFolder(Path("run"))
    assert len({summary.robot for summary in run.training.summaries()}) == 32
    assert run.spec().feature_size == 8


def test_on_the_deck_the_attitude_law_keeps_it_level_only_at_its_own_rate():
    def successes(controller, choose):
        env, count = QuadrupedEnv(controller, disturbance="deck"), 0
        for seed in range(3):
            (seen, _), action, is_over = env.reset(seed=seed), STANCE, False
            while not is_over:  # what is chosen now runs a frame later
                chosen = choose(seen).clip(env.action_space.low, env.action_space.high)
                seen, _, has_fallen, is_late, info = env.step(action)
                action, is_over = chosen, has_fallen or is_late
            count += info["is_success"]
        return count

    assert successes("inside", lambda _: STANCE) == 3
    assert successes("none", lambda seen: Attitude().act(seen, None)) == 0
    assert successes("none", lambda _: STANCE + [0, 0.15, -0.3] * 4) == 0
