"""Changing a training episode's verdict through the run's folder, with no control API."""

from smoothrl.monitoring.report.restating import restate
from smoothrl.records.mark import Verdict
from smoothrl.run.marking import change_verdict
from smoothrl.storage.marks import new_mark
from smoothrl.storage.run_folder import RunFolder


def mark_in_folder(run: RunFolder, episode: int, verdict: Verdict, by: str) -> str:
    """Returns what became of the episode, in words. A live run writes its own summary."""
    text = change_verdict(run.training, new_mark(episode, verdict, by), lambda _: None)
    if not run.is_in_use():
        restate(run)
    return text
