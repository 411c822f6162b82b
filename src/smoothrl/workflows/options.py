"""From all that the user said to one config, measuring the base if the budget is left to us."""

import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

from smoothrl import demos
from smoothrl.config import settings
from smoothrl.config.schema import Config
from smoothrl.config.settings import Settings
from smoothrl.core.errors import InputError
from smoothrl.core.text import warn
from smoothrl.launch.objects import as_settings, folders_of
from smoothrl.launch.processes import wall_clock
from smoothrl.launch.processes.role_main import CHILD_VARIABLE
from smoothrl.launch.resolve import resolve, still_valid
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.loggers.webhook import check_webhook
from smoothrl.perception.observation import flatten
from smoothrl.records import events, signals
from smoothrl.records.check_report import CheckReport, first_problem
from smoothrl.run.job import Check, Job
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows.checking import operator_time
from smoothrl.workflows.checking.origins import check_origins
from smoothrl.workflows.checking.pictures import picture_findings
from smoothrl.workflows.checking.rehearsal import rehearse

_Job = TypeVar("_Job", bound=Job)

# The timing of a check that is to recommend the budget.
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
        report = self._run_check(self._to_check(layers)).report
        if report["budget"] is None:
            raise InputError(report["findings"][-1]["text"])
        if self.progress:
            latency_ms = report["latency_ms"]["max"]
            text = f"inference takes up to {latency_ms:.0f} ms: timing.budget={report['budget']}"
            print(text, file=sys.stderr)
        return self._resolve([*layers, {"timing": {"budget": report["budget"]}}])

    def job(self, kind: type[_Job], config: Config, run: RunFolder, **details: Any) -> _Job:
        return kind(
            config=config,
            run=run,
            accepts_changes=self.accepts_changes,
            env=self.env,
            base=self.base,
            **details,
        )

    def check(self, test_alert: bool = False) -> CheckReport:
        """Whether `train` can go ahead, from real processes on the wall clock."""
        layers = self._layers(None, ())
        config = self._to_check(layers)
        url = config.monitors.webhook
        if test_alert and not url:
            raise InputError("a test alert needs an address; set monitors.webhook")
        alerts = [check_webhook(url, test_alert)] if url else []
        report = self.inspect().report
        report["findings"] += alerts
        needs_bound = not config.environment.sim and _is_unbounded(layers)
        for finding in report["findings"]:
            if needs_bound and finding["topic"] == "bound":
                finding["verdict"] = "problem"
                finding["text"] = f"hardware must state its bound; {finding['text']}"
        report["go"] = first_problem(report) is None
        return report

    def inspect(self) -> signals.Checked:
        """The findings that need no stated bound and send no alert, with the head's spec."""
        config = self._to_check(self._layers(None, ()))
        checked = self._run_check(config)
        report = checked.report
        if checked.spec:
            report["findings"] += rehearse(config, checked.spec)
            report["findings"] += picture_findings(checked.spec, config.train)
        if not config.environment.sim:
            report["time"], finding = operator_time.estimate(config, report["disk"]["frames"])
            report["findings"].append(finding)
        return checked

    def _to_check(self, layers: list[Settings]) -> Config:
        """With stand-ins for what the check is to recommend."""
        layers = list(layers)
        if _is_auto(layers):
            layers.append(_UNDECIDED)
        if _is_unbounded(layers):  # nothing moves
            layers.append({"train": {"residual_bound": 1e-6}})
        return self._resolve(layers)

    def _run_check(self, config: Config) -> signals.Checked:
        demos.check_files(config.train.demos)
        check_origins(config)
        timing = config.timing.model_copy(update={"clock": "wall"})
        config = config.model_copy(update={"timing": timing})
        results: list[signals.Checked] = []

        def note(event: events.Event) -> None:
            if isinstance(event, signals.Checked):
                results.append(event)
            elif isinstance(event, events.Warning):
                warn(event.text)

        with tempfile.TemporaryDirectory() as unused:
            job = self.job(Check, config, RunFolder(Path(unused)))
            wall_clock.launch(job, note, RunController(config, job.run, False))
        return results[0]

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
    timing = stated.get("timing")
    return isinstance(timing, dict) and timing.get("budget") == "auto"
