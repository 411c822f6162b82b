import copy

import numpy as np
import pytest
import torch

import smoothrl
from fakes import Counter
from helpers import REACH, Bench, Steady
from smoothrl.algorithms.optimiser import AdamW
from smoothrl.algorithms.smoothrl.learner import ACTION_GAIN, SmoothRL
from smoothrl.algorithms.smoothrl.transitions import transitions
from smoothrl.config.settings import merge, read_file


def succeeds(frame, action):
    return {"is_success": True}


def prepared(env=None, latencies=(), **train):
    bench = Bench(env or Counter(24, info=succeeds), head=Steady, train=train)
    episode = bench.script_latencies(latencies).play()
    columns = transitions(episode, bench.spec, 0.99, bench.config.train.reward)
    torch.manual_seed(0)
    algorithm = SmoothRL(bench.spec, bench.config.train)
    algorithm.fit_scales(columns)
    return algorithm, columns, episode, bench.spec


def value_slope(algorithm, u, batch):
    return torch.autograd.grad(algorithm.mean_value(u.requires_grad_(), batch), u)[0]


def test_only_rows_that_ran_in_the_execution_region_get_a_value_gradient():
    algorithm, columns, episode, _ = prepared(latencies=[0, 0, 5, 1, 8], residual="per_frame")
    batch = algorithm.prepare(columns)
    decisions = episode.decisions[: len(columns["own"])]
    slope = value_slope(algorithm, torch.zeros(len(decisions), 3, 3), batch)
    credited = {(decisions[i].frame, 3 + row) for i, row in slope.any(dim=2).nonzero().tolist()}
    ran = {(frame.chunk, frame.row) for frame in episode.frames}
    assert credited == {(chunk, row) for chunk, row in ran if 3 <= row < 6}
    assert min(row for _, row in ran) < 3 < 6 < max(row for _, row in ran)
    assert len(credited) < 3 * len(decisions)  # some rows were late


def test_a_ramp_gets_credit_in_proportion_to_the_frames_that_were_its_own():
    algorithm, columns, *_ = prepared(latencies=[0, 5])
    assert columns["own"][:2].tolist() == [[1, 1, 1], [0, 0, 1]]
    np.testing.assert_allclose(algorithm.prepare(columns)["reach"][:2].ravel(), [1, 9 / 14], 1e-5)


def test_the_critic_sees_the_committed_actions():
    algorithm, columns, _, spec = prepared()
    batch = algorithm.prepare(columns)
    before = algorithm.critics(batch["joined"])
    batch["joined"][:, spec.state_size : spec.state_size + 6] += 1
    assert (algorithm.critics(batch["joined"]) != before).all()


@pytest.mark.parametrize("reward", ["success", "env"])
@pytest.mark.parametrize("hidden", [[8], [8, 5, 1]])
def test_every_critic_weight_has_a_gradient_and_the_actors_is_that_of_the_value_as_run(
    hidden, reward
):
    algorithm, columns, *_ = prepared(latencies=[0, 5], critic_hidden=hidden, reward=reward)
    batch, critics = algorithm.prepare(columns), algorithm.critics
    slopes = torch.autograd.grad(critics(batch["joined"]).sum(), list(critics.parameters()))
    assert all(slope.isfinite().all() for slope in slopes) and slopes[0].any()

    u = torch.randn_like(batch["anchor"], requires_grad=True)
    as_run = ACTION_GAIN * (batch["fixed"] + batch["reach"] @ u).flatten(1)
    value = critics(torch.cat([batch["inputs"], as_run], dim=1))
    (value.sigmoid() if reward == "success" else value).mean().backward()
    assert u.grad.any()
    torch.testing.assert_close(value_slope(algorithm, u, batch), u.grad)


@pytest.mark.parametrize("residual", ["ramp", "per_frame"])
def test_the_critic_is_taught_the_u_that_the_robot_used(residual):
    algorithm, columns, _, spec = prepared(residual=residual)
    taught = algorithm.prepare(columns)["joined"][:, spec.input_size :]
    np.testing.assert_allclose(taught / ACTION_GAIN, 0.5, atol=1e-3)


def settle(algorithm, columns):
    batch = algorithm.prepare(columns)
    for _ in range(300):
        algorithm.update_actor(batch)
    return algorithm.actor(batch["inputs"]).detach()


def test_the_anchor_pulls_toward_the_reference_or_toward_what_a_person_did():
    algorithm, columns, *_ = prepared(anchor_weight=1000, clone_weight=1000, lr=0.01)
    columns["human"][:3] = 1
    u = settle(algorithm, columns)
    np.testing.assert_allclose(u[:3], 0.5, atol=0.1)
    np.testing.assert_allclose(u[3:], 0, atol=0.1)


def test_the_head_stays_at_zero_until_something_has_paid():
    assert not settle(*prepared(Counter(24), steadiness=0)[:2]).any()
    assert settle(*prepared(steadiness=0)[:2]).any()


@pytest.mark.parametrize("penalty", ["velocity", "acceleration", "jerk"])
def test_a_smoothness_penalty_irons_out_a_jittery_reference(penalty):
    settings = {"smoothness": {penalty: 10}, "lr": 0.01, "steadiness": 0}
    algorithm, columns, *_ = prepared(residual="per_frame", **settings)
    columns["path"][:] = np.array([0, 0, 0, 0.5, -0.5, 0.5])[:, None]
    batch = algorithm.prepare(columns)
    before = algorithm.roughness(batch["anchor"], batch)
    assert algorithm.roughness(settle(algorithm, columns), batch) < before / 10


def targets_of(algorithm, columns, value):
    algorithm.critics.forward = lambda x: torch.full((2, len(x)), value)
    return algorithm.prepare(columns)["target"].numpy()


@pytest.mark.parametrize(("judged", "kept"), [(False, 0.5), (True, 0)])
def test_a_time_limit_is_bootstrapped_at_a_loss_unless_it_is_where_the_task_is_judged(judged, kept):
    algorithm, columns, *_ = prepared(Counter(24, truncate=True), trace=0)
    algorithm.judged_at_limit = judged
    targets = targets_of(algorithm, columns, 20.0)
    np.testing.assert_allclose(targets[[0, -1]], [0.99, kept * 0.99**2], atol=0.016)


@pytest.mark.parametrize("trace", [0, 0.6, 1])
def test_the_target_is_the_lambda_return_of_each_episode_by_itself(trace):
    algorithm, columns, *_ = prepared(Counter(40), reward="env", trace=trace)
    expected, later = [], 0.0
    for reward, discount in zip(columns["reward"][::-1], columns["discount"][::-1], strict=True):
        later = reward / algorithm.value_scale.item() + discount * ((1 - trace) * 7 + trace * later)
        expected.insert(0, later)
    twice = {name: np.concatenate([column, column]) for name, column in columns.items()}
    np.testing.assert_allclose(targets_of(algorithm, twice, 7.0), 2 * expected, 1e-4)


def test_the_optimiser_takes_the_steps_that_pytorchs_does():
    ours = torch.nn.Linear(3, 2)
    theirs, x = copy.deepcopy(ours), torch.randn(5, 3)
    optimiser, peer = (
        AdamW(ours, 0.5),
        torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=0.5),
    )
    for _ in range(20):
        optimiser.descend(ours(x).square().mean(), 0.01)
        peer.zero_grad()
        theirs(x).square().mean().backward()
        peer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def short_run(measure="success", algorithm="residual", **sections):
    # `residual` is slower to cancel a steady error, and gets a longer warm-up.
    warmup = 50 if algorithm == "residual" else 20
    train = {"algorithm": algorithm, "warmup_episodes": warmup, "episodes": 70}
    short = {"train": train, "eval": {"episodes": 40}}
    config = merge(merge(read_file(REACH), short), {"python_path": [str(REACH.parent)], **sections})
    summary = smoothrl.improve(config=config, progress=False)
    return summary["base"][measure], summary["final"][measure]


@pytest.mark.parametrize(
    "sections",
    [
        {"algorithm": "smoothrl"},
        {"timing": {"latency_ms": {"mean": 150, "spike_rate": 0.2, "spike": 200}}},
    ],
    ids=["the paper's method", "late chunks"],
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
@pytest.mark.parametrize("algorithm", ["residual", "smoothrl"])
def test_a_short_run_learns_on_cuda(algorithm):
    assert short_run(algorithm=algorithm, train={"device": "cuda"})[1] > 0.8
