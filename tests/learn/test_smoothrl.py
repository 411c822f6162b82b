import numpy as np
import pytest
import torch

import smoothrl
from fakes import Counter
from helpers import REACH, Bench, Steady
from smoothrl.core.settings import merge, read_file
from smoothrl.learn.smoothrl import SmoothRL
from smoothrl.learn.transitions import transitions


def prepared(env=None, latencies=(), **train):
    bench = Bench(env or Counter(24), head=Steady, train=train).script_latencies(latencies)
    episode = bench.play()
    columns = transitions(episode, bench.spec, 0.99, bench.config.train.reward)
    torch.manual_seed(0)
    algorithm = SmoothRL(bench.spec, bench.config.train)
    batch = {name: torch.from_numpy(values) for name, values in columns.items()}
    algorithm.fit_scales(batch)
    return algorithm, batch, episode, bench.spec


@pytest.mark.parametrize("residual", ["ramp", "per_frame"])
def test_only_rows_that_ran_in_the_execution_region_get_a_value_gradient(residual):
    algorithm, batch, episode, spec = prepared(latencies=[0, 0, 5, 1, 8], residual=residual)
    decisions = episode.decisions[: len(batch["own"])]
    # One leaf for the whole of each chunk, wired into every place where its rows reach the critic.
    chunks = torch.zeros(len(decisions), 16, 3, requires_grad=True)
    before, after = spec.state_size, spec.input_size - spec.state_size - 9
    committed = torch.nn.functional.pad(chunks[:, :3].flatten(1), (before, after))
    batch["inputs"] = batch["inputs"] + committed
    algorithm.value_of(batch["executed"] + chunks[:, 3:6], batch).sum().backward()

    credited = {(decisions[i].frame, row) for i, row in chunks.grad.any(dim=2).nonzero().tolist()}
    ran = {(frame.chunk, frame.row) for frame in episode.frames}
    assert credited == {(chunk, row) for chunk, row in ran if 3 <= row < 6}
    assert min(row for _, row in ran) < 3 < 6 < max(row for _, row in ran)
    assert len(credited) < 3 * len(decisions)  # some rows were late


def test_the_critic_sees_the_committed_actions():
    algorithm, batch, _, spec = prepared()
    before = algorithm.value_of(batch["executed"], batch)
    batch["inputs"][:, spec.state_size : spec.state_size + 9] += 1
    assert (algorithm.value_of(batch["executed"], batch) != before).all()


@pytest.mark.parametrize("residual", ["ramp", "per_frame"])
def test_the_critic_is_taught_the_u_that_the_robot_used(residual):
    algorithm, batch, *_ = prepared(residual=residual)
    np.testing.assert_allclose(algorithm._project(batch["executed"], batch), 0.5, atol=1e-3)


def settle(algorithm, batch):
    for _ in range(300):
        algorithm.update_actor(batch)
    return algorithm.actor(algorithm.normaliser(batch["inputs"])).detach()


def test_the_anchor_pulls_toward_the_reference_or_toward_what_a_person_did():
    algorithm, batch, *_ = prepared(anchor_weight=1000, lr=0.01)
    batch["human"][:3] = 1
    u = settle(algorithm, batch)
    np.testing.assert_allclose(u[:3], 0.5, atol=0.05)
    np.testing.assert_allclose(u[3:], 0, atol=0.05)


@pytest.mark.parametrize("penalty", ["velocity", "acceleration", "jerk"])
def test_a_smoothness_penalty_irons_out_a_jittery_reference(penalty):
    algorithm, batch, *_ = prepared(residual="per_frame", smoothness={penalty: 10}, lr=0.01)
    batch["path"] = torch.zeros_like(batch["path"])
    batch["path"][:, 3:] = torch.tensor([0.5, -0.5, 0.5])[:, None]
    before = algorithm.roughness(torch.zeros_like(batch["executed"]), batch)
    assert algorithm.roughness(settle(algorithm, batch), batch) < before / 10


@pytest.mark.parametrize(("judged", "value"), [(False, 0.99**2), (True, 0)])
def test_a_time_limit_is_bootstrapped_unless_it_is_where_the_task_is_judged(judged, value):
    algorithm, batch, *_ = prepared(Counter(24, truncate=True))
    algorithm.judged_at_limit = judged
    algorithm.target_critics.forward = lambda x, members: torch.full((2, len(x)), 20.0)
    targets = algorithm.target(batch, np.random.default_rng(0))
    np.testing.assert_allclose(targets[[0, -1]], [0.99**2, value], 1e-5)


def short_run(measure="success", **sections):
    short = {"train": {"warmup_episodes": 30, "episodes": 90}, "eval": {"episodes": 100}}
    config = merge(merge(read_file(REACH), short), {"python_path": [str(REACH.parent)], **sections})
    summary = smoothrl.improve(config=config, progress=False)
    return summary["base"][measure], summary["final"][measure]


@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"environment": {"max_frames": 29}},
        {"timing": {"latency_ms": {"mean": 150, "spike_rate": 0.2, "spike": 200}}},
    ],
    ids=["success", "judged at a time limit", "late chunks"],
)
def test_a_short_run_learns(sections):
    base, final = short_run(**sections)
    assert base < 0.5
    assert final > 0.8


def test_a_short_run_on_the_robots_own_reward_raises_its_return():
    base, final = short_run("return", train={"reward": "env"})
    assert final > base + 0.05  # from the same starts, where most of the return is the way there


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_short_run_learns_on_cuda():
    assert short_run(train={"device": "cuda"})[1] > 0.8


@pytest.mark.parametrize("truncate", [False, True])
def test_a_monte_carlo_target_is_the_real_return_and_a_time_limit_ends_it(truncate):
    env = Counter(24, truncate=truncate, info=lambda *_: {"is_success": not truncate})
    algorithm, batch, *_ = prepared(env, monte_carlo=1)
    target = algorithm.target(batch, np.random.default_rng(0))
    if truncate:
        assert not target.any()
    else:
        np.testing.assert_allclose(target, 0.99 ** ((23 - np.arange(0, 21, 3)) / 3), 1e-5)
