"""A folder of runs, side by side: their curves, their results, and the settings that differ."""

from concurrent.futures import Executor
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from smoothrl.config import secrets
from smoothrl.config.settings import validate
from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.history import History
from smoothrl.monitoring.charts.learning import compared_curves
from smoothrl.monitoring.dashboard import pages
from smoothrl.monitoring.snapshot import status_on_disk
from smoothrl.perception.observation import flatten
from smoothrl.storage.run_folder import RunFolder

MOST_RUNS = 200  # each is read again at every poll

_DEPTH = 3  # a folder of sweeps has its runs this far down


def runs_in(folder: Path, depth: int = _DEPTH) -> list[Path]:
    if (folder / "run.json").is_file():
        is_spool = RunFolder(folder).share_file.exists()
        return [] if is_spool else [folder]
    if not depth:
        return []
    inside = sorted(path for path in folder.glob("*/") if path.is_dir())
    return [run for path in inside for run in runs_in(path, depth - 1)]


class Runs:
    """The runs under a folder, each named by its path from there. More may appear at any time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._histories: dict[str, History] = {}
        self._editions: dict[str, tuple[int, ...]] = {}  # that those were read from
        count = len(self.paths())
        if not count:
            problem = "neither is nor holds a run folder" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {problem}; give the folder that a training run made")
        if count > MOST_RUNS:
            raise InputError(f"{folder} holds {count} runs; give a folder with at most {MOST_RUNS}")

    def paths(self) -> dict[str, Path]:
        return {path.relative_to(self._folder).as_posix(): path for path in runs_in(self._folder)}

    def routes(self, reader: Executor) -> list[Route]:
        """`reader` has one thread."""
        return [
            pages.route("/dashboard/overview", self._overview, reader),
            pages.route("/dashboard/curves", self._curves, reader),
        ]

    def _overview(self, _: Request) -> Response:
        runs: list[Message] = []
        stated = {}
        for name, path in list(self.paths().items())[:MOST_RUNS]:
            try:
                history = self._history(name, path)
                status = status_on_disk(history.run, history)
            except (SmoothRLError, OSError) as error:
                runs.append({"name": name, "error": str(error)})
                continue
            runs.append({"name": name, "status": status})
            stated[name] = flatten(secrets.hidden(history.config.to_message()))
        overview = {"name": str(self._folder), "runs": runs, "settings": _differing(stated)}
        return pages.as_json(overview)

    def _history(self, name: str, path: Path) -> History:
        edition = RunFolder(path).edition()
        if self._editions.get(name) != edition:
            run = RunFolder.open(path)
            self._histories[name] = History(run, validate(run.read_settings()))
            self._editions[name] = edition
        return self._histories[name]

    def _curves(self, request: Request) -> Response:
        """`runs` has a name on each line, and a run's colour goes by its place there."""
        names = {}
        curves = {}
        for place, name in enumerate(request.query_params.get("runs", "").split("\n")):
            if name in self._histories:
                curve = self._histories[name].curve("train")
                if curve.points:
                    names[f"run-{place}"] = name
                    curves[f"run-{place}"] = curve
        by_success = not curves or any(curve.by_success for curve in curves.values())
        drawn = {style: curve for style, curve in curves.items() if curve.by_success == by_success}
        return pages.as_json(
            {
                "by_success": by_success,
                "legend": {style: names[style] for style in drawn},
                "left_out": len(curves) - len(drawn),
                "chart": compared_curves(drawn, by_success) if drawn else None,
            }
        )


def _differing(stated: dict[str, Message]) -> Message:
    """From each run's settings to each key that differs, with its value in each run."""
    differing = {}
    for key in sorted({key for settings in stated.values() for key in settings}):
        values = {name: settings.get(key) for name, settings in stated.items()}
        if len({repr(value) for value in values.values()}) > 1:
            differing[key] = values
    return differing
