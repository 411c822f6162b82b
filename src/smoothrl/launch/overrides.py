"""What a command changes in a stored run's settings. It is told, and kept in changes.jsonl."""

from smoothrl.config import secrets
from smoothrl.config.schema import Config
from smoothrl.core import imports
from smoothrl.core.protocols import Message
from smoothrl.launch.resolve import resolve
from smoothrl.perception.observation import flatten
from smoothrl.records import events, signals
from smoothrl.storage.files import append_line, stamp
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import CHANGE

_OF_SAFETY: tuple[str, ...] = (
    "safety.",
    "monitors.",
    "control.operator",
    "environment.sim",
    "environment.action_",
)
_OF_SAFETY += ("environment.quaternions", "local.", "async.sample_timeout_sec", "model.actions.")
_OF_EPISODES: tuple[str, ...] = (
    "environment.name",
    "environment.kwargs",
    "environment.success_key",
    "model.path",
)
_OF_EPISODES += ("model.kwargs", "model.inputs", "model.candidates", "train.demos", "train.ignore")
_OF_EPISODES += ("model.weights",)
_OF_EPISODES += ("reward_model.path", "environment.end_on_success", "environment.tasks")


class Overrides(events.Logger):
    """Trials leave the stored config as it is, so only a change to their safety is kept."""

    def __init__(self, run: RunFolder, config: Config, command: str) -> None:
        self._run, self._command, self._is_kept = run, command, False
        self.before = resolve([run.read_settings()], runs=False)
        imports.search_first(config.python_path)  # again, since resolving puts its own first
        old = flatten(secrets.as_stored(self.before.to_message()))
        new = flatten(secrets.as_stored(config.to_message()))
        shown = [flatten(secrets.hidden(side.to_message())) for side in (self.before, config)]
        keys = [key for key in old | new if old.get(key) != new.get(key) and key != "python_path"]
        self._changed: Message = {
            key: {"from": shown[0].get(key), "to": shown[1].get(key)}
            for key in keys
            if command == "resume" or key.startswith(_OF_SAFETY)
        }

    def warnings(self) -> list[str]:
        texts = []
        if changed := [key for key in self._changed if key.startswith(_OF_SAFETY)]:
            pairs = ("{} from {from} to {to}".format(k, **self._changed[k]) for k in changed)
            texts.append(f"this changes what keeps the robot safe: {', '.join(pairs)}")
        for name in _OF_EPISODES:
            if any(f"{key}.".startswith(f"{name}.") for key in self._changed):
                texts.append(f"{name} changed; the episodes and trials so far had the old value")
        return texts

    def log(self, event: events.Event) -> None:
        if isinstance(event, signals.Accepted) and self._changed and not self._is_kept:
            self._is_kept, place = True, {"phase": None, "version": None}
            record = {"time": stamp(), "by": self._command, "episode": len(self._run.training)}
            append_line(self._run.changes_file, CHANGE, record | place | {"changed": self._changed})
