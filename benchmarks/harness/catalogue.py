"""Every experiment, suite by suite."""

import importlib
from collections.abc import Iterable

from benchmarks.harness.experiment import Experiment

SUITES = (
    "afternoon",
    "from_cameras",
    "from_states",
    "paper",
    "scratch",
    "speed",
    "safety",
    "serving",
    "deployment",
)


def matching(words: Iterable[str] = ()) -> list[Experiment]:
    """The experiments that have all these words in their title."""
    wanted = set(" ".join(words).split())
    found = []
    for suite in SUITES:
        for experiment in importlib.import_module(f"benchmarks.{suite}.plan").experiments():
            if wanted <= set(experiment.title.split()):
                found.append(experiment)
    return found
