from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from helpers import Bench
from smoothrl.config.schema import TimingConfig, TrainConfig
from smoothrl.records.episode_summary import summarise_episode
from smoothrl.run.schedule import Schedule

BENCH = Bench()
SUMMARY = summarise_episode(
    BENCH.play(), TimingConfig(), BENCH.spec.space, ~BENCH.spec.space.is_delta
)
COUNTS = st.integers(0, 4)


def run(schedule, history, cut_short=(), limit=1000):
    """Follow it as one robot would, adding to the history."""
    schedule.start()
    while schedule.phase != "done" and len(history) < limit:
        if schedule.phase == "learning":
            schedule.finish_learning(3)
            continue
        assignment = schedule.assignment(schedule.tallies[schedule.recordings].count)
        ending = "cut_short" if len(history) in cut_short else "terminated"
        history.append((assignment, replace(SUMMARY, index=assignment.number, ending=ending)))
        schedule.add(assignment.recordings, history[-1][1])
    return history


@given(COUNTS, COUNTS, COUNTS, st.sets(st.integers(0, 20)), st.integers(0, 20))
def test_each_phase_gets_its_trials_in_order_however_the_run_is_cut_and_resumed(
    trials, warmup, episodes, cut_short, stopped_after
):
    train = TrainConfig(warmup_episodes=warmup + 1, episodes=episodes)
    whole = run(Schedule(train, trials), [], cut_short)
    counted = [(a.recordings, a.version) for a, summary in whole if summary.is_trial]
    training = [("train", None)] * (warmup + 1 + episodes)
    assert counted == [("base", 0)] * trials + training + [("final-v3", 3)] * trials

    earlier, resumed = (
        run(Schedule(train, trials), [], cut_short, stopped_after),
        Schedule(train, trials),
    )
    for assignment, summary in earlier:
        resumed.add(assignment.recordings, summary)
    assert run(resumed, earlier, cut_short) == whole


@given(st.integers(1, 200))
def test_training_by_frames_ends_with_the_episode_that_reaches_them(frames):
    history = run(Schedule(TrainConfig(total_timesteps=frames), 0), [])
    assert len(history) == -(-frames // SUMMARY.ticks)
