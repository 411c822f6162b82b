"""Changing an episode's verdict through the run's folder, with no control API."""

from smoothrl.monitoring.report.restating import restate
from smoothrl.records.assignment import is_pairs_set
from smoothrl.records.mark import Verdict
from smoothrl.run.marking import change_verdict
from smoothrl.run.verdict import settle
from smoothrl.storage.marks import new_mark
from smoothrl.storage.run_folder import RunFolder


def mark_in_folder(run: RunFolder, episode: int, verdict: Verdict, by: str) -> str:
    """Returns what became of the episode, in words. A live run writes its own summary."""
    text = change_verdict(run.training, new_mark(episode, verdict, by), lambda _: None)
    if not run.is_in_use():
        restate(run)
    return text


def mark_last_trial(run: RunFolder, verdict: Verdict, by: str) -> str | None:
    """None unless the run has ended, and on a trial that the operator judged."""
    filled = [recordings for recordings in run.all_recordings() if len(recordings)]
    if run.is_in_use() or not filled:
        return None
    recordings = max(filled, key=lambda each: each.ended_at(len(each) - 1))
    name = recordings.folder.name
    last = recordings.summary(len(recordings) - 1)
    if name == "train" or not (last.is_trial and last.is_marked):
        return None
    with run.lock():
        text = change_verdict(recordings, new_mark(last.index, verdict, by), lambda _: None)
        if is_pairs_set(name) and run.result().get("status") == "done":
            settle(run.registry(), run)
        restate(run)
    return text
