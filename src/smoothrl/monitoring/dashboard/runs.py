"""A folder of runs, side by side: their curves, their results, and the settings that differ."""

from pathlib import Path

from smoothrl.config import secrets
from smoothrl.config.settings import validate
from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.history import History
from smoothrl.monitoring.snapshot import status_on_disk
from smoothrl.perception.observation import flatten
from smoothrl.storage.run_folder import RunFolder

MOST_RUNS = 200

_DEPTH = 3  # a folder of sweeps has its runs this far down


def runs_in(folder: Path, depth: int = _DEPTH) -> list[Path]:
    if (folder / "run.json").is_file():
        return [folder]
    inside = sorted(path for path in folder.glob("*/") if path.is_dir()) if depth else []
    return [run for path in inside for run in runs_in(path, depth - 1)]


class Runs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._histories: dict[str, History] = {}
        if not (count := len(self.paths())):
            problem = "neither is nor holds a run folder" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {problem}; give the folder that a training run made")
        if count > MOST_RUNS:
            raise InputError(f"{folder} holds {count} runs; give a folder with at most {MOST_RUNS}")

    def paths(self) -> dict[str, Path]:
        return {path.relative_to(self._folder).as_posix(): path for path in runs_in(self._folder)}

    def overview(self) -> Message:
        """`settings` has each key that differs, with a value for each run that can be read."""
        runs: list[Message] = []
        stated = {}
        for name, path in list(self.paths().items())[:MOST_RUNS]:
            try:
                if name not in self._histories:
                    run = RunFolder.open(path)
                    self._histories[name] = History(run, validate(run.read_settings()))
                history = self._histories[name]
                status = status_on_disk(history.run, history)
            except (SmoothRLError, OSError) as error:
                runs.append({"name": name, "error": str(error)})
                continue
            runs.append({"name": name, "status": status, "curve": history.curve("train")})
            stated[name] = flatten(secrets.hidden(history.config.to_message()))
        keys = sorted({key for settings in stated.values() for key in settings})
        values = {key: {name: stated[name].get(key) for name in stated} for key in keys}
        differing = {k: v for k, v in values.items() if len(set(map(repr, v.values()))) > 1}
        return {"name": str(self._folder), "runs": runs, "settings": differing}
