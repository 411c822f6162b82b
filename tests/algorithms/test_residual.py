"""The default algorithm's head, transitions and update, in the real loop around a fake robot."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fakes import BatchSampler, Camera, Counter, Embedder, Labeller
from helpers import Bench
from smoothrl.algorithms.learner import Counters
from smoothrl.algorithms.residual import choices, priors
from smoothrl.algorithms.residual.experience import marked
from smoothrl.algorithms.residual.head import ResidualHead
from smoothrl.algorithms.residual.learner import Residual
from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.algorithms.residual.transitions import transitions
from smoothrl.algorithms.residual.tuning import Tuning
from smoothrl.algorithms.smoothrl.head import ChunkHead
from smoothrl.control.head import Exploration, Proposal
from smoothrl.perception import token
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.records.spec import HeadVersion
from smoothrl.robot.preflight.trial import preflight


class Continuing:
    """Goes on from the committed actions at 0.1 a frame."""

    metadata = {"accepts_committed": True}  # noqa: RUF012

    def infer(self, obs):
        committed = obs.get("committed_actions", np.zeros((0, 3)))
        start = committed[-1] if len(committed) else np.zeros(3)
        return {"actions": np.vstack([committed, start + 0.1 * np.arange(1, 14)[:, None]])}


def succeeds(frame, action):
    return {"is_success": True}


def bench_for(env=None, base=None, seed=0, noise=0.3, train=(), **sections):
    """With noise, and no version."""
    train = {"algorithm": "residual", "residual_bound": 0.5, **dict(train)}
    bench = Bench(env or Counter(24, info=succeeds), base, train=train, **sections)
    bench.loop.reset(0)
    bench.spec = ResidualSpec.of(preflight(bench.loop, bench.config, {}, HeadInputs(), print)[0])
    bench.head = ResidualHead(
        bench.spec, None, Exploration(noise, 0.5, np.random.default_rng(seed))
    )
    bench.head.choices["exploration"] = 1.0
    return bench


def algorithm_for(bench, episodes=3):
    torch.manual_seed(0)
    algorithm = Residual(bench.spec, bench.config.train)
    for _ in range(episodes):
        algorithm.add_episode(bench.play())
    algorithm.fit_scales()
    return algorithm


def weights_of(bench):
    return Residual(bench.spec, bench.config.train).head_weights()


def randomised(algorithm, bench):
    """Gives the bench this algorithm's head, with an actor that is not zero."""
    with torch.no_grad():
        for weight in algorithm.actor.layers[-1].parameters():
            weight.normal_(0, 0.3)
    algorithm.trust.fill_(1)
    algorithm.average_actor.load_state_dict(algorithm.actor.state_dict())
    bench.head = ResidualHead(bench.spec, HeadVersion(1, 1, bench.spec, algorithm.head_weights()))


def whole(algorithm, episode, spec):
    columns = transitions(episode, spec, algorithm.config.reward, {})
    sample = algorithm._tensors(marked(columns, is_demo=False))
    return columns, algorithm.prepare(sample, np.random.default_rng(0))


def corrections(episode):
    return np.array([frame.proposed - frame.reference for frame in episode.frames])


def test_every_frame_is_corrected_from_its_own_state_as_the_learner_would_have():
    bench = bench_for(timing={"budget": 2}, environment={"action_mode": "delta"})
    randomised(algorithm := algorithm_for(bench), bench)
    episode = bench.play()
    assert [frame.state[1] for frame in episode.frames] == list(range(24))
    wanted = whole(algorithm, episode, bench.spec)[1]["u"][:-1].numpy()
    assert len(np.unique(wanted[:, 0].round(4))) == 24
    np.testing.assert_allclose(corrections(episode), 0.5 * wanted, atol=1e-4)  # too short to smooth


def test_the_candidate_that_the_critics_value_most_is_the_one_that_runs(monkeypatch):
    monkeypatch.setattr(ResidualHead, "tuning", Tuning(coherence=0))
    base = BatchSampler(0.5)
    bench = bench_for(base=base, environment={"action_mode": "delta"})
    randomised(algorithm := algorithm_for(bench), bench)
    bench.head.choices["base_noise"] = 1.0
    base.calls.clear()
    episode = bench.play(for_learning=False)
    assert set(base.calls) == {8}
    prepared = whole(algorithm, episode, bench.spec)[1]
    outputs = algorithm.judge(prepared, prepared["u"]).detach().numpy()
    values = outputs.mean(axis=0) - 0.5 * outputs.std(axis=0)
    for decision in episode.decisions[1:]:
        assert np.ptp(decision.values) > 0.01
        assert values[decision.frame + 3] == pytest.approx(decision.values.max(), abs=1e-3)


class TwoWays:
    """Each sample goes left or right, whatever the robot has been doing."""

    metadata = {"accepts_committed": False}  # noqa: RUF012

    def __init__(self):
        self.ways = itertools.cycle([-0.5, 0.5, 0.5])

    def infer(self, obs):
        return {"actions": np.full((16, 3), next(self.ways))}

    def infer_batch(self, batch):
        return [self.infer(obs) for obs in batch]


def test_the_warm_up_keeps_to_the_way_that_the_robot_is_going_and_the_base_alone_does_not():
    bench = bench_for(Counter(40), TwoWays(), noise=0, environment={"action_mode": "delta"})
    bench.loop.candidates = 8
    assert len({frame.executed[0] for frame in bench.play().frames}) == 1
    bench.head = ResidualHead(bench.spec)
    assert len({frame.executed[0] for frame in bench.play().frames}) == 2


class Scattered:
    """Its samples lie around 0.3 or around -0.3, whatever the robot has been doing."""

    metadata = {"accepts_committed": False}  # noqa: RUF012

    def __init__(self):
        self.ways = itertools.cycle([0.3, -0.3])
        self.rng = np.random.default_rng(0)

    def infer(self, obs):
        return {"actions": self.rng.normal(next(self.ways), 0.02, (16, 3))}

    def infer_batch(self, batch):
        return [self.infer(obs) for obs in batch]


def scattered_bench():
    train = {"residual_bound": [0.001, 0.001, 0]}
    environment = {"action_mode": "delta"}
    bench = bench_for(Counter(90), Scattered(), noise=0, train=train, environment=environment)
    bench.spec = replace(bench.spec, base=replace(bench.spec.base, may_be_averaged=True))
    return bench


def test_a_head_averages_the_candidates_that_go_its_way_except_where_it_may_not_correct():
    bench = scattered_bench()
    bench.head = ResidualHead(bench.spec, HeadVersion(1, 0, bench.spec, weights_of(bench)))
    episode = bench.play()
    assert episode.choices["base_noise"] == 0
    commands = np.array([frame.executed for frame in episode.frames])
    assert abs(commands.mean()) == pytest.approx(0.3, abs=0.005)
    assert commands.std(axis=0) == pytest.approx([0.01, 0.01, 0.02], rel=0.25)


class WithANoisyGripper(Scattered):
    def infer(self, obs):
        actions = super().infer(obs)["actions"]
        return {"actions": actions * [1, 1, 0] + self.rng.normal(0, [0, 0, 1], actions.shape)}


def test_the_scatter_of_a_gripper_does_not_hide_the_two_ways_of_the_joints():
    train = {"residual_bound": [0.001, 0.001, 0.05]}
    environment = {"action_mode": "delta"}
    bench = bench_for(Counter(30), WithANoisyGripper(), 0, 0, train, environment=environment)
    bench.head.choices["base_noise"] = 0.0
    assert min(abs(frame.executed[0]) for frame in bench.play().frames) > 0.25


def test_a_head_that_was_trained_without_averaging_goes_on_choosing():
    bench = scattered_bench()
    stored = replace(bench.spec, base=replace(bench.spec.base, may_be_averaged=False))
    weights = Residual(stored, bench.config.train).head_weights()
    bench.head = ResidualHead(bench.spec, HeadVersion(1, 0, stored, weights))
    commands = np.array([frame.executed for frame in bench.play().frames])
    assert commands.std(axis=0) == pytest.approx([0.02, 0.02, 0.02], rel=0.25)


def test_the_base_alone_is_asked_for_one_sample():
    bench = bench_for(base=BatchSampler())
    bench.head = ResidualHead(bench.spec)
    bench.base.calls.clear()
    bench.play()
    assert set(bench.base.calls) == {1}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    latencies=st.lists(st.integers(0, 8), max_size=6),
    kind=st.sampled_from(["delta", "position", "continuing", "smoothed"]),
    seed=st.integers(0, 100),
)
def test_no_correction_passes_its_bound_and_the_learner_reads_back_the_heads_u(
    latencies, kind, seed
):
    bench = bench_for(
        base=Labeller() if kind in ("delta", "position") else Continuing(),
        seed=seed,
        noise=5.0,
        train={"residual_bound": [0.5, 0.2, 0]},
        environment={"action_mode": "delta" if kind == "delta" else "position"},
        model={"seam_frames": 6 * (kind == "smoothed")},
        safety={"max_drift": None},
    )
    used, correct = {}, bench.head.correct

    def watched(decision, row, state):
        rows, used[int(state[1])] = correct(decision, row, state), bench.head._smoother.u
        return rows

    bench.head.correct = watched
    episode = bench.script_latencies(latencies).play()
    assert (np.abs(corrections(episode)) <= np.array([0.5, 0.2, 0]) + 1e-5).all()
    if all(frame.controller == "policy" for frame in episode.frames):
        wanted = bench.spec.ahead(np.array([used[t] for t in range(24)]))
        found = transitions(episode, bench.spec, "success", {})["action"][:-1]
        # The first chunk runs for longer than a stride, so a speed meets the bound in it.
        first = 6 * bench.spec.integrates.any()
        np.testing.assert_allclose(found[first:], wanted[first:], atol=1e-3)


@pytest.mark.parametrize("latencies", [(), (0, 0, 5, 1, 4)])
def test_a_base_that_continues_keeps_corrections_made_after_it_was_asked(latencies):
    bench = bench_for(base=Continuing(), noise=0)
    bench.head.exploration = type("Steady", (), {"sample": lambda *_: np.full((1, 3), 0.4, "f")})()
    steps = np.diff([f.executed[0] for f in bench.script_latencies(latencies).play().frames])
    assert (np.diff(steps) > -1e-5).all()  # no seam takes anything back
    assert steps[-1] == pytest.approx(0.1 + 0.4 * 0.5 / 3, abs=1e-4)


def test_a_late_chunk_is_not_moved_by_more_than_corrections_could_have_added():
    base = Continuing()
    base.infer = lambda obs: {"actions": np.outer(np.arange(16) >= 4, [obs["state"][1] > 0] * 3)}
    bench = bench_for(base=base, noise=0, train={"residual_bound": 0.001})
    frames = bench.script_latencies([0, 5, 5]).play().frames
    late = next(frame for frame in frames if frame.chunk)
    assert late.row == 5  # its step at row 4 was missed
    assert late.executed[0] == pytest.approx(1, abs=0.004)


@pytest.mark.parametrize(("visual_size", "may_be_served"), [(0, True), (4, False)])
def test_a_servers_inputs_are_kept_only_for_a_head_that_may_be_served(visual_size, may_be_served):
    bench = bench_for()
    spec = replace(bench.spec, visual_size=visual_size)
    columns = transitions(bench.play(), spec, "success", {})
    assert columns["is_start"].any() == may_be_served
    assert bool(columns["delayed"].size) == may_be_served


def test_what_the_gate_let_through_is_what_is_learned():
    bench = bench_for(noise=5.0, safety={"low": 1, "high": 100})
    episode = bench.play()
    assert corrections(episode)[:, 0].min() < -0.1  # the first dimension is 1 in every row
    assert transitions(episode, bench.spec, "success", {})["action"][:, 0].min() >= 0


def test_a_state_that_is_not_finite_never_reaches_the_head():
    env = Counter(24, info=succeeds)
    bench = bench_for(env)
    randomised(algorithm_for(bench), bench)
    env.observe = lambda: np.array([0, np.nan if env.frame == 7 else env.frame], np.float32)
    episode = bench.play()
    assert np.isfinite([frame.executed for frame in episode.frames]).all()
    columns = transitions(episode, bench.spec, "success", {})
    assert np.isfinite(columns["inputs"]).all()
    assert np.flatnonzero(columns["counts"] == 0).tolist() == [7, 24]


def test_frames_after_the_outcome_is_fixed_are_left_out_and_the_last_one_is_paid():
    def info(frame, action):
        return {"is_success": frame == 23, "outcome_fixed": frame >= 9}

    bench = bench_for(Counter(24, info=info))
    columns = transitions(bench.play(), bench.spec, "success", {})
    np.testing.assert_allclose(columns["reward"], [0] * 7 + [1, 1, 1, 0], atol=1e-6)
    assert not columns["is_open"].any()


def chain(algorithm, bench, value):
    """Targets along every third row of one episode, with critics that give this output."""
    columns = transitions(bench.play(), bench.spec, algorithm.config.reward, {})
    sample = algorithm._tensors({name: column[::3].copy() for name, column in columns.items()})
    return algorithm.targets(sample, torch.full_like(sample["reward"], value)).numpy(), columns


@pytest.mark.parametrize(("judged", "kept"), [(False, 0.5), (True, 0)])
def test_a_time_limit_is_bootstrapped_from_the_true_last_state_at_a_loss(judged, kept):
    bench = bench_for(Counter(24, truncate=True), train={"trace": 0, "gamma": 0.9})
    algorithm = algorithm_for(bench)
    algorithm.judged_at_limit = judged
    targets, columns = chain(algorithm, bench, 0.8)
    assert columns["inputs"][-1, 1] == 24
    np.testing.assert_allclose(targets[[0, -2]], [0.72, kept * 0.72], atol=0.016)


@pytest.mark.parametrize("trace", [0, 0.6, 1])
def test_the_target_is_the_lambda_return(trace):
    bench = bench_for(train={"trace": trace, "gamma": 0.9, "reward": "env"})
    algorithm = algorithm_for(bench)
    reward, expected = 3 / algorithm.value_scale.item(), []
    for following in [0] + [7] * 7:
        expected.insert(0, 0.9 * (reward + (1 - trace) * following + trace * (expected or [0])[0]))
    np.testing.assert_allclose(chain(algorithm, bench, 7.0)[0][:-1], expected, 1e-4)


def test_a_long_task_discounts_by_a_share_of_its_length():
    bench = bench_for(Counter(360, info=succeeds), train={"trace": 1, "gamma": 0.97})
    assert chain(algorithm_for(bench, 1), bench, 0)[0][0] == pytest.approx(0.97**30, abs=0.02)


def settle(algorithm, prepared):
    for _ in range(200):
        algorithm.update_actor(prepared)
    return algorithm.actor(prepared["features"]).detach()


def test_the_head_stays_at_zero_until_something_has_paid():
    for env, moves in ((Counter(24), False), (Counter(24, info=succeeds), True)):
        algorithm = algorithm_for(bench := bench_for(env))
        assert settle(algorithm, whole(algorithm, bench.play(), bench.spec)[1]).any() == moves


def test_the_actor_stays_where_partners_among_the_critics_disagree():
    algorithm = algorithm_for(bench := bench_for())
    episode = bench.play()
    for sign, moves in ((-1, False), (1, True)):
        with torch.no_grad():
            for name, weight in algorithm.critics.named_parameters():
                weight[1:] = weight[0]
                if name == "weight2":
                    weight[1::2] *= sign * 0.5
        assert settle(algorithm, whole(algorithm, episode, bench.spec)[1]).any() == moves


def taught(bench, has_pictures):
    robot = replace(bench.spec.robot, has_pictures=has_pictures)
    bench.spec = replace(bench.spec, robot=robot, is_taught=True)
    return bench


def test_beside_a_clone_from_pictures_the_actor_follows_young_critics_less_than_older_ones():
    bench, reached = taught(bench_for(), has_pictures=True), []
    for episodes in (3, 300):
        algorithm = algorithm_for(bench)
        prepared = whole(algorithm, episode := bench.play(), bench.spec)[1]
        for _ in range(episodes - 3):
            algorithm.add_episode(episode)
        prepared["credit"][:] = 0.02
        reached.append(settle(algorithm, prepared).abs().mean())
    assert 0 < 3 * reached[0] < reached[1]


@pytest.mark.parametrize(("has_pictures", "critics_a_row"), [(False, 4), (True, 2)])
def test_only_with_pictures_do_partners_split_the_episodes(has_pictures, critics_a_row):
    learner = algorithm_for(taught(bench_for(), has_pictures))
    assert set(learner.lessons(np.arange(50.0)).sum(axis=0)) == {critics_a_row}


def test_the_actor_follows_critics_by_their_successes_and_not_by_their_failures():
    bench, reached = bench_for(), {}
    success = bench.play()
    for successes, failures in ((2, 0), (2, 40), (20, 0)):
        algorithm = algorithm_for(bench, episodes=1)
        prepared = whole(algorithm, success, bench.spec)[1]
        for episode in [success] * (successes - 1) + [replace(success, success=False)] * failures:
            algorithm.add_episode(episode)
        prepared["credit"][:] = 0.02
        reached[successes, failures] = settle(algorithm, prepared).abs().mean()
    assert 0 < 10 * max(reached[2, 0], reached[2, 40]) < reached[20, 0]


@pytest.mark.parametrize(
    ("env", "base", "is_missed"),
    [
        (Counter, BatchSampler, True),
        (Counter, Labeller, False),
        (Counter, Continuing, False),
        (Camera, Embedder, False),
        (Camera, BatchSampler, False),
    ],
)
def test_a_miss_is_made_up_only_for_a_base_that_samples_and_sees_no_more(env, base, is_missed):
    bench = bench_for(env(frames=24, info=succeeds), base(), model={"encoder": "none"})
    algorithm, episode = Residual(bench.spec, bench.config.train), bench.play()
    embeddings = [decision.embeddings for decision in episode.decisions]
    encoder = token.fit(embeddings, bench.spec.token_size) if base is Embedder else {}
    columns = transitions(episode, bench.spec, "success", encoder)
    sample = algorithm._tensors(marked(columns, is_demo=True, is_exemplary=True))

    def anchors(seed):
        return algorithm.prepare(sample, np.random.default_rng(seed))["anchor"]

    assert torch.equal(anchors(0), anchors(1)) != is_missed


@pytest.mark.parametrize("base", [BatchSampler, Labeller])
@pytest.mark.parametrize("has_pictures", [False, True])
def test_with_demos_the_actor_imitates_only_where_it_has_misses_to_undo(base, has_pictures):
    bench = taught(bench_for(base=base()), has_pictures)
    algorithm, rng = algorithm_for(bench, episodes=12), np.random.default_rng(0)
    sample, _ = algorithm.experience.sample(500, rng)
    assert sample["is_exemplary"].any() == (base is BatchSampler and not has_pictures)


def test_an_episode_of_a_version_that_was_rolled_back_to_says_nothing_of_the_actor():
    bench, tallies = bench_for(), []
    for version, actor in itertools.product((4, 9), (0.0, 1.0)):
        algorithm, episode = Residual(bench.spec, bench.config.train), bench.play()
        algorithm.add_episode(replace(episode, version=8))
        algorithm.add_episode(replace(episode, version=version, choices={"actor": actor}))
        tallies.append(algorithm.head_weights()["tally"])
    assert np.array_equal(*tallies[:2])
    assert not np.array_equal(*tallies[2:])


@pytest.mark.parametrize("has_pictures", [False, True])
def test_only_beside_a_clone_from_pictures_do_critics_lose_credit_to_a_harmful_actor(has_pictures):
    bench, credits = taught(bench_for(), has_pictures), []
    for helpful in (1.0, 0.0):
        algorithm = algorithm_for(bench)
        won = bench.play()
        lost = replace(won, success=False)
        for _ in range(20):
            algorithm.add_episode(replace(won, choices={"actor": helpful}))
            algorithm.add_episode(replace(lost, choices={"actor": 1 - helpful}))
        credits.append(whole(algorithm, won, bench.spec)[1]["credit"].mean())
    assert credits[0] > 0.1
    assert credits[1] < 0.01 if has_pictures else credits[1] > 0.1


def with_a_clone(bench):
    """Its one demonstration commands 1.2 at every frame."""
    bench.spec = replace(bench.spec, has_room_to_imitate=True, is_taught=True)
    algorithm, shown = Residual(bench.spec, bench.config.train), bench.play()
    for frame in shown.frames:
        frame.executed = np.full(3, 1.2, np.float32)
    algorithm.add_demos([shown])
    updates = algorithm.settle(np.random.default_rng(0))
    bench.head = ResidualHead(bench.spec, HeadVersion(1, 0, bench.spec, algorithm.head_weights()))
    return updates


class Jittery:
    metadata = {"accepts_committed": False}  # noqa: RUF012

    def infer(self, obs):
        return {"actions": 1 + np.outer(np.arange(16) % 2, [0.3, 0.3, 5])}


@pytest.mark.parametrize("mode", ["delta", "position"])
def test_the_pull_cancels_the_bases_jitter_as_far_as_the_bound_allows(mode):
    bench = bench_for(base=Jittery(), environment={"action_mode": mode})
    assert with_a_clone(bench)
    episode = bench.play()
    np.testing.assert_allclose([frame.executed[0] for frame in episode.frames], 1.2, atol=1e-3)
    assert np.abs(corrections(episode)).max() == pytest.approx(0.5)


def test_a_whole_pull_leads_a_base_that_goes_on_from_its_corrections_without_filters_or_noise():
    base, rng = Jittery(), np.random.default_rng(0)
    base.infer = lambda obs: {"actions": 1 + rng.normal(0, 0.005, 3) * np.arange(16)[:, None]}
    bench = bench_for(base=base, model={"seam_frames": 18})
    assert bench.spec.has_speeds and with_a_clone(bench)
    version = HeadVersion(1, 0, bench.spec, bench.head.weights)
    noise = Exploration(0.3, 0.5, np.random.default_rng(0))
    heads = (ResidualHead(bench.spec, version, noise) for _ in range(50))
    heads = {(head.choices["imitation"], head.choices["exploration"]): head for head in heads}
    assert (0.5, 1) in heads and (1, 1) not in heads  # noise comes only where it can act
    bench.head = heads[1, 0]
    episode = bench.play()
    np.testing.assert_allclose([frame.executed[:2] for frame in episode.frames], 1.2, atol=1e-3)
    columns = transitions(episode, bench.spec, "success", {})
    np.testing.assert_allclose(columns["action"], 0, atol=1e-3)


class Still:
    metadata = {"accepts_committed": False}  # noqa: RUF012

    def infer(self, obs):
        return {"actions": np.ones((40, 3))}


def pulled_to(target, seam_frames, **sections):
    """A base that stays at 1, with a stride of 10 and a clone that always commands the target."""
    model = {"seam_frames": seam_frames}
    timing = {"stride": 10, "budget": 3}
    bench = bench_for(Counter(60, info=succeeds), Still(), model=model, timing=timing, **sections)
    clone = {
        "clone_linear": np.zeros((2, 3), np.float32),
        "clone_mean": np.zeros(2, np.float32),
        "clone_scale": np.ones(2, np.float32),
        "clone.0.weight": np.zeros((3, 2), np.float32),
        "clone.0.bias": np.full(3, target / 0.5, np.float32),
    }
    weights = weights_of(bench) | clone | choices.as_weights({"imitation": 1.0})
    bench.head = ResidualHead(bench.spec, HeadVersion(1, 0, bench.spec, weights))
    return bench


def test_a_clone_leads_the_robot_at_no_more_than_two_bounds_a_stride():
    bench = pulled_to(3, seam_frames=18, safety={"max_drift": 10})
    path = [1, *(frame.executed[0] for frame in bench.play().frames)]
    assert np.diff(path).max() == pytest.approx(2 * 0.5 / 10, abs=1e-3)
    assert path[-1] > 2


@pytest.mark.parametrize("seam_frames", [0, 18])
def test_the_pull_fades_in_after_a_takeover(seam_frames):
    bench = pulled_to(1, seam_frames)
    steered = {"intervene_action": np.full(3, 2.5, np.float32)}
    bench.env.info = lambda frame, action: steered if 10 <= frame < 22 else {}
    path = [frame.executed[0] for frame in bench.play().frames[21:]]
    assert (path[0], path[-1]) == pytest.approx((2.5, 1), abs=0.05)
    assert np.abs(np.diff(path)).max() < 0.2


def test_a_server_stops_pulling_once_its_corrections_have_added_up_to_the_clones_command():
    bench = pulled_to(1.3, seam_frames=18)
    seen = bench.play().decisions[0].observation
    answer = {"actions": np.ones((40, 3), np.float32), "features": np.zeros(0, np.float32)}
    answer["embeddings"] = np.zeros((0, 0))
    for place, is_pulled in ((1.0, True), (1.3, False)):
        committed = np.full((3, 3), place, np.float32)
        decision = bench.head.decide(Proposal(answer, seen, 1, committed, None, None))
        assert (decision.correction[-1, 0] > 0.01) == is_pulled


def test_a_version_deploys_the_choices_that_it_was_published_with(monkeypatch):
    bench = bench_for(base=Jittery())
    with_a_clone(bench)
    version = HeadVersion(1, 0, bench.spec, bench.head.weights)
    monkeypatch.setattr(priors, "TAUGHT", priors.TAUGHT.expecting(imitation=(-9, -9, 0)))
    assert ResidualHead(bench.spec, version).choices["imitation"] == 1
    with_a_clone(bench)
    assert bench.head.choices["imitation"] == 0


@pytest.mark.parametrize(("base", "has_clone"), [(BatchSampler(0.5), True), (Jittery(), False)])
def test_from_states_alone_only_a_base_that_samples_has_its_successes_cloned(base, has_clone):
    bench = bench_for(Counter(6, info=succeeds), base, train={"residual_bound": "auto"})
    algorithm = algorithm_for(bench, episodes=40)
    assert bool(algorithm.fit_clone(np.random.default_rng(0))) == has_clone


def test_a_fit_of_the_clone_that_a_lagging_learner_left_out_comes_with_its_next_update():
    bench = bench_for(train={"warmup_episodes": 1})
    algorithm, fits = algorithm_for(bench), []
    algorithm.fit_clone = fits.append
    algorithm.update(Counters(episodes=10), np.random.default_rng(0))
    assert algorithm.skip_update(Counters(episodes=11)) and not fits
    algorithm.update(Counters(episodes=12), np.random.default_rng(0))
    assert len(fits) == 1


def test_the_critics_take_the_pull_for_part_of_the_plan_and_not_for_a_correction():
    bench = bench_for(base=Jittery(), environment={"action_mode": "delta"})
    with_a_clone(bench)
    columns = transitions(bench.play(), bench.spec, "success", {})
    np.testing.assert_allclose(columns["action"], 0, atol=1e-4)
    np.testing.assert_allclose(columns["ran"][:-1, 0], 1.2 / 0.5, atol=1e-2)


def test_a_clone_that_sees_less_than_the_base_is_tried_but_not_deployed_without_evidence():
    bench = bench_for(Camera(frames=24, info=succeeds), model={"encoder": "none"})
    assert with_a_clone(bench)
    assert bench.head.choices["imitation"] == 0
    version, rng = HeadVersion(1, 0, bench.spec, bench.head.weights), np.random.default_rng(0)
    heads = [ResidualHead(bench.spec, version, Exploration(0.1, 0.5, rng)) for _ in range(200)]
    assert 0.05 < np.mean([head.choices["imitation"] > 0 for head in heads]) < 0.2


def test_an_episode_that_tries_another_choice_is_marked_as_an_experiment():
    bench = bench_for(Camera(frames=24, info=succeeds), model={"encoder": "none"})
    with_a_clone(bench)
    version, rng = HeadVersion(1, 0, bench.spec, bench.head.weights), np.random.default_rng(0)
    heads = [ResidualHead(bench.spec, version, Exploration(0.1, 0.5, rng)) for _ in range(50)]
    assert {(head.choices["imitation"] > 0, head.is_experiment) for head in heads} == {
        (False, False),
        (True, True),
    }
    assert not bench.head.is_experiment


@pytest.mark.parametrize("bound", [0.25, 1.0, [0.5, 0, 0]])
def test_a_recorded_pull_is_no_correction_under_another_bound_either(bound):
    bench = bench_for(base=Jittery(), environment={"action_mode": "delta"})
    with_a_clone(bench)
    other = replace(bench.spec, residual_bound=tuple(np.broadcast_to(bound, 3).tolist()))
    columns = transitions(bench.play(), other, "success", {})
    np.testing.assert_allclose(columns["action"], 0, atol=1e-4)


@pytest.mark.parametrize("imitation", [1.0, 0.0])
def test_a_server_pulls_toward_the_clone_if_the_head_has_chosen_to(imitation):
    bench = bench_for(base=Jittery(), environment={"action_mode": "delta"})
    with_a_clone(bench)
    chosen = choices.as_weights({"imitation": imitation})
    version = HeadVersion(1, 0, bench.spec, {**bench.head.weights, **chosen})
    answer = {"actions": np.ones((16, 3), np.float32), "features": np.zeros(0, np.float32)}
    seen = bench.play().decisions[0].observation
    proposal = Proposal(answer | {"embeddings": np.zeros((0, 0))}, seen, 0, None, None, None)
    correction = ResidualHead(bench.spec, version).decide(proposal).correction
    np.testing.assert_allclose(correction[-1], 0.2 * imitation, atol=0.02)


@pytest.mark.parametrize("head", [ResidualHead, ChunkHead])
def test_the_base_alone_is_blended_quickly_though_a_head_learns_with_a_slow_seam(head):
    def frames_to_arrive(exploration):
        base = Labeller()
        base.infer = lambda obs: {"actions": np.full((16, 3), float(obs["state"][1] > 0))}
        bench = bench_for(base=base, noise=0, timing={"budget": 6})
        spec = replace(bench.spec, seam_frames=18, blends_base=True)
        bench.head = head(spec, None, exploration)
        path = np.array([frame.executed[0] for frame in bench.play().frames])
        return ((path > 0) & (path < 0.9)).sum()

    assert 2 <= frames_to_arrive(None) <= 6
    assert frames_to_arrive(Exploration(0.0, 0.5, np.random.default_rng(0))) == 12


def test_a_jump_between_two_chunks_targets_is_spread_over_several_frames():
    base = Labeller()
    base.infer = lambda obs: {"actions": np.full((16, 3), float(obs["state"][1] > 0))}
    bench = bench_for(base=base, noise=0, timing={"budget": 6})
    path = [frame.executed[0] for frame in bench.play().frames]
    assert 0 < np.diff(path).max() < 0.4
    assert path[-1] == pytest.approx(1, abs=0.05)


class Flow:
    """Its chunk is its input noise."""

    metadata = {"accepts_committed": False, "noise_shape": [16, 3]}  # noqa: RUF012

    def infer(self, obs):
        return {"actions": obs.get("noise", np.ones((16, 3)))}


def test_a_base_that_takes_its_noise_starts_from_zero_under_a_head_but_not_alone():
    bench = bench_for(base=Flow(), noise=0)
    randomised(algorithm_for(bench), bench)
    episode = bench.play()
    assert episode.choices["base_noise"] == 0
    assert not any(frame.reference.any() for frame in episode.frames)
    bench.head = ResidualHead(bench.spec)
    assert all(frame.reference.all() for frame in bench.play().frames)


def test_the_head_copies_what_a_person_added():
    env = Counter(24)
    env.get_intervention = lambda: np.full(3, 0.25)
    sections = {"intervention": {"mode": "residual"}, "environment": {"action_mode": "delta"}}
    bench = bench_for(env, noise=0, train={"lr": 0.01}, **sections)
    algorithm = algorithm_for(bench)
    u = settle(algorithm, whole(algorithm, bench.play(), bench.spec)[1])
    np.testing.assert_allclose(u[:-1], 0.25 / 0.5, atol=0.05)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.floats(-100, 100), min_size=1, max_size=20), st.integers(1, 8))
def test_looking_ahead_is_the_mean_over_a_stride_or_to_the_end(values, stride):
    spec = ResidualSpec(0, 0, 30, 0, stride, "ramp", (1.0,), False, robot=None)
    expected = [np.mean(values[i : i + stride]) for i in range(len(values))]
    np.testing.assert_allclose(spec.ahead(np.float32(values)[:, None])[:, 0], expected, atol=1e-3)
