"""A run's training episodes, played in order to the success detector and a scripted operator."""

import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

import smoothrl
from benchmarks.from_cameras import suite
from benchmarks.from_cameras.experiments import settings
from benchmarks.harness.experiment import Figures
from smoothrl.records.mark import end_as
from smoothrl.robot.detector.detector import Detector
from smoothrl.storage.marks import new_mark
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.run_folder import RunFolder

_EPISODES = 100
_WRONG_SHARE = 0.05  # of the operator's marks
_CORRECTED_SHARE = 0.5  # of those, before the next episode
_WORDS = {True: "success", False: "failure"}
_COUNTS = ("failures", "asked", "false_successes", "false_failures")


def run(task: str, seed: int) -> Figures:
    config = settings("default", task, seed)
    with tempfile.TemporaryDirectory() as out:
        smoothrl.improve(config=config, out=out, progress=False)
        return replay(RunFolder.open(Path(out)), task, seed)


def replay(source: RunFolder, task: str, seed: int) -> Figures:
    """The operator does not act on the detector's list of disagreements."""
    rng = np.random.default_rng([seed, *task.encode()])
    counts = Counter(dict.fromkeys(_COUNTS, 0))
    with tempfile.TemporaryDirectory() as folder:
        training = Recordings(Path(folder), source.summarise)
        detector = Detector(training, source.spec(), [str(suite.demos(task))])
        truths = [_play(source, i, training, detector, rng, counts) for i in range(_EPISODES)]
        marked = [row for row in training.summaries() if row.is_marked]
        wrong = {row.index for row in marked if row.success != truths[row.index]}
        doubted = detector.review().doubts.keys()
    return {
        "episodes": _EPISODES,
        **counts,
        "wrong_marks": len(wrong),
        "wrong_marks_listed": len(doubted & wrong),
        "right_marks_listed": len(doubted - wrong),
    }


def _play(
    source: RunFolder,
    index: int,
    training: Recordings,
    detector: Detector,
    rng: np.random.Generator,
    counts: Counter[str],
) -> bool:
    """Returns its true outcome. The detector gets only its last frame, and so not its length."""
    whole = source.training.read(index, observations=False)
    truth = bool(whole.success)
    counts["failures"] += int(not truth)
    episode = replace(whole, frames=whole.frames[-1:], decisions=[], success=None)
    detection = detector.detect(episode)
    episode.detected = detection.chance if detection else None
    is_corrected = False
    if detection and not detection.question:
        episode.success = detection.success
        episode.is_detected = True
        if detection.success != truth:
            counts["false_successes" if detection.success else "false_failures"] += 1
    else:
        counts["asked"] += 1
        is_wrong = rng.random() < _WRONG_SHARE
        is_corrected = is_wrong and rng.random() < _CORRECTED_SHARE
        end_as(episode, _WORDS[truth != is_wrong])
    summary = replace(
        source.training.summary(index),
        success=episode.success,
        is_marked=episode.is_marked,
        is_detected=episode.is_detected,
        detected=episode.detected,
    )
    training.add(episode, summary)
    if is_corrected:
        training.marks.add(new_mark(index, _WORDS[truth], "a script"))
    return truth
