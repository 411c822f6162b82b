"""The figures of finished experiments: a file for each suite, and a line of JSON for each run."""

import enum
import json
from pathlib import Path

from benchmarks.harness.environments import ROOT
from benchmarks.harness.experiment import Experiment, Figures

COMMITTED = ROOT / "benchmarks" / "records"
# Raise it when a change alters what the default algorithm learns. 0 is the learner of 41c12e9.
LEARNER_REVISION = 6


class Status(enum.Enum):
    """What the records hold of an experiment."""

    MISSING = "missing"
    OUTDATED = "outdated"  # made by an older learner
    DONE = "done"


class Records:
    """A folder of records. The last line of a name counts."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._suites: dict[str, dict[str, Figures]] = {}
        for path in folder.glob("*.jsonl"):
            lines = [json.loads(line) for line in path.read_text().splitlines()]
            self._suites[path.stem] = {line["run"]: line for line in lines}

    def find(self, suite: str, name: str) -> Figures | None:
        return self._suites.get(suite, {}).get(name)

    def status(self, experiment: Experiment) -> Status:
        record = self.find(experiment.suite, experiment.name)
        if record is None:
            return Status.MISSING
        if experiment.has_revision and record.get("revision", 0) < LEARNER_REVISION:
            return Status.OUTDATED
        return Status.DONE

    def add(self, experiment: Experiment, figures: Figures, seconds: float) -> None:
        record = {"run": experiment.name, **figures, "seconds": round(seconds)}
        if experiment.has_revision:
            record["revision"] = LEARNER_REVISION
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / f"{experiment.suite}.jsonl").open("a") as file:
            file.write(json.dumps(record) + "\n")
        self._suites.setdefault(experiment.suite, {})[experiment.name] = record
