"""From all that the user said to one config, measuring the base if the budget is left to us."""

import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from smoothrl import demos
from smoothrl.core import events, settings, signals
from smoothrl.core.config import Config
from smoothrl.core.errors import InputError
from smoothrl.core.observation import flatten
from smoothrl.core.protocols import Message
from smoothrl.core.settings import Settings
from smoothrl.core.text import warn
from smoothrl.launch import processes
from smoothrl.launch.objects import as_settings, folders_of
from smoothrl.launch.picture_check import picture_findings
from smoothrl.launch.resolve import implied_algorithm, resolve, still_valid
from smoothrl.launch.role_process import CHILD_VARIABLE
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.webhook import check_webhook
from smoothrl.robot.job import Job
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import read_spec

_UNDECIDED = {"timing": {"budget": 0, "stride": 1}}


@dataclass(frozen=True)
class RunOptions:
    """Everything that the user said about a run. It becomes a Job, and goes no further."""

    file: Path | None = None
    overrides: Sequence[Settings] = ()
    env: Any = None  # from Python; see objects.py
    base: Any = None
    progress: bool = True
    ray: str | None = None  # a cluster's address, or `local`
    accepts_changes: bool = False
    runs: bool = True  # false for a command that only reads a run
    folders: Sequence[Path] = ()  # where else the user's modules are

    def config(self, stored: Settings | None = None, *below: Settings) -> Config:
        """`stored` is an existing run's config, whose budget `auto` then stands for."""
        layers = self._layers(stored, below)
        if not _is_auto(layers):
            return self._resolve(layers)
        if stored:
            return self._resolve([*layers, {"timing": {"budget": stored["timing"]["budget"]}}])
        self._resolve([*layers, {"timing": {"budget": 0}}])  # other mistakes are quicker to find
        report = self._check(layers)
        if report["budget"] is None:
            raise InputError(report["findings"][-1]["text"])
        if self.progress:
            latency_ms = report["latency_ms"]["max"]
            text = f"inference takes up to {latency_ms:.0f} ms: timing.budget={report['budget']}"
            print(text, file=sys.stderr)
        return self._resolve([*layers, {"timing": {"budget": report["budget"]}}])

    def job(self, config: Config, run: RunFolder, **details: Any) -> Job:
        given = {"env": self.env, "base": self.base, "accepts_changes": self.accepts_changes}
        return Job(config, run, **given, **details)

    def check(self, test_alert: bool = False) -> Message:
        """The report of robot/check.py, from real processes on the wall clock."""
        return self._check(self._layers(None, ()), test_alert)

    def _check(self, layers: list[Settings], test_alert: bool | None = None) -> Message:
        """If `test_alert` is None, the report says nothing of alerts or of pictures."""
        layers = [*layers, *[_UNDECIDED] * _is_auto(layers)]
        if _is_unbounded(layers):  # nothing moves, and the check is what recommends a bound
            layers.append({"train": {"residual_bound": 1e-6}})
        demos.check_files(self._resolve(layers).train.demos)
        config = self._resolve([*layers, {"timing": {"clock": "wall"}}])
        if not (url := config.monitors.webhook) and test_alert:
            raise InputError("a test alert needs an address; set monitors.webhook")
        alerts = [check_webhook(url, test_alert)] if url and test_alert is not None else []
        report: Message = {}

        def note(event: events.Event) -> None:
            if isinstance(event, signals.Checked):
                report.update(event.report)
            elif isinstance(event, events.Warning):
                warn(event.text)

        with tempfile.TemporaryDirectory() as unused:
            job = self.job(config, RunFolder(Path(unused)), check=True)
            processes.launch(job, note, RunController(config, job.run, False))
        spec, pictures = report.pop("spec", None), []
        if spec and test_alert is not None:
            pictures = picture_findings(read_spec(spec), config.train)
        return report | {"findings": [*report["findings"], *pictures, *alerts]}

    def _layers(self, stored: Settings | None, below: Sequence[Settings]) -> list[Settings]:
        if role := os.environ.get(CHILD_VARIABLE):
            raise InputError(
                f"the {role} process imported your script, which started a run of its own; "
                "put that call under 'if __name__ == \"__main__\":'"
            )
        in_file = [settings.read_file(self.file)] if self.file else []
        layers = [*below, *in_file, *self.overrides, as_settings(self.env, self.base)]
        if stored:
            return [still_valid(stored, layers), *layers]
        if warning := implied_algorithm(layers):
            warn(warning)
        return layers

    def _resolve(self, layers: list[Settings]) -> Config:
        beside = [self.file.parent] if self.file else []
        return resolve(
            layers, [*beside, *self.folders, *folders_of(self.env, self.base)], self.runs
        )


def _is_unbounded(layers: list[Settings]) -> bool:
    stated: Settings = reduce(settings.merge, layers, {})
    return bool(flatten(stated).get("train.residual_bound", "auto") == "auto")


def _is_auto(layers: list[Settings]) -> bool:
    stated: Settings = reduce(settings.merge, layers, {})
    return isinstance(timing := stated.get("timing"), dict) and timing.get("budget") == "auto"
