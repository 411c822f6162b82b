"""What `--auto-resume` makes of a run that the same command has started before."""

from contextlib import suppress
from json import loads

from smoothrl.config.schema import Config
from smoothrl.core.protocols import Message
from smoothrl.core.text import warn
from smoothrl.monitoring import changes
from smoothrl.perception.observation import flatten
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import CHANGE

_LENGTH = {"train.episodes", "train.total_timesteps", "train.minutes", "eval.episodes"}
_OF_THE_MACHINE = ("python_path", "control.")
_TRIALS = ("eval", "run", "shadow")  # whose changes leave the stored config as it is


def with_live_changes(run: RunFolder, before: Config, config: Config) -> Config:
    """A setting that was changed during the run stays so, unless the command's own value is new."""
    stored = flatten(before.to_message())
    stated = flatten(config.to_message())
    started_as = _before_live_changes(run)
    kept = {
        key: value
        for key, value in stored.items()
        if key in started_as and stated.get(key) == started_as[key]
    }
    return changes.apply(config, kept, learns=True)[0] if kept else config


def _before_live_changes(run: RunFolder) -> Message:
    """By dotted key: what a command had stated, for each setting that has since changed."""
    started_as: Message = {}
    if not run.changes_file.exists():
        return started_as
    for line in run.changes_file.read_bytes().splitlines():
        with suppress(ValueError):  # a line that a kill has torn
            record = CHANGE.read(loads(line))
            for key, change in record["changed"].items():
                if record["by"] == "resume":
                    started_as.pop(key, None)
                elif record["by"] not in _TRIALS:
                    started_as.setdefault(key, change["from"])
    return started_as


def is_finished(run: RunFolder, before: Config, config: Config) -> bool:
    """A finished run goes on only if its length has changed."""
    old = flatten(before.to_message())
    new = flatten(config.to_message())
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    if run.result().get("status") != "done" or _LENGTH.intersection(changed):
        return False
    if unused := [key for key in changed if not key.startswith(_OF_THE_MACHINE)]:
        warn(
            f"{run.path} has finished with another {', '.join(unused)}; to train with the new "
            "settings, choose another --out, or raise train.episodes"
        )
    return True
