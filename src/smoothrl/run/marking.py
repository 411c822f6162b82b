"""Changing the verdict of an episode that has been recorded."""

from smoothrl.core.errors import RequestError
from smoothrl.records import events
from smoothrl.records.mark import Mark, verdict_in
from smoothrl.storage.recordings import Recordings


def change_verdict(recordings: Recordings, mark: Mark, emit: events.Emit) -> str:
    """Returns what became of the episode, in words. Saying the same again changes nothing."""
    name = recordings.folder.name
    if not recordings.file(mark.episode).exists():
        count = len(recordings)
        known = f"choose from 0 to {count - 1}" if count else "it has none yet"
        raise RequestError(f"the set {name} has no episode {mark.episode}; {known}")
    before = recordings.summary_as_judged(mark.episode)
    was = verdict_in(before)
    check_changeable(name, before.is_trial, mark.verdict)
    episode = f"episode {mark.episode}" if name == "train" else f"trial {mark.episode}"
    if not (was == mark.verdict and before.is_marked):
        recordings.marks.add(mark)
        emit(events.EpisodeMarked(name, before, mark.on_summary(before)))
    if was == mark.verdict:
        return f"{episode}: {was}, as before"
    text = f"{episode}: {mark.verdict}, in place of {was or 'no verdict'}"
    emit(events.Prompt(text))
    return text


def check_changeable(recordings: str, is_trial: bool, verdict: str) -> None:
    """Trials that could be dropped once their outcome is known would measure nothing."""
    if recordings == "train":
        return
    if not is_trial:
        raise RequestError("that trial does not count, and is run again", 409)
    if verdict == "discard":
        raise RequestError("a trial that has a verdict stays; mark it as success or failure", 409)
