"""What a command changes in a stored run's settings. It is told, and kept in changes.jsonl."""

from smoothrl.config import secrets
from smoothrl.config.schema import Config
from smoothrl.core import imports
from smoothrl.core.protocols import Message
from smoothrl.launch.base_settings import hold_to_settings
from smoothrl.launch.resolve import resolve
from smoothrl.perception.observation import flatten
from smoothrl.records import events, signals
from smoothrl.run.job import Job
from smoothrl.storage.files import append_line, stamp
from smoothrl.storage.schemas import CHANGE

# How the keys start that keep the robot safe.
_OF_SAFETY = (
    "safety.",
    "monitors.",
    "control.operator",
    "environment.sim",
    "environment.action_",
    "environment.quaternions",
    "local.",
    "async.sample_timeout_sec",
    "model.actions.",
)
# The settings that decide how an episode goes, or is judged.
_OF_EPISODES = (
    "environment.name",
    "environment.kwargs",
    "environment.success_key",
    "model.path",
    "model.kwargs",
    "model.inputs",
    "model.demo_units",
    "model.candidates",
    "train.demos",
    "train.ignore",
    "model.weights",
    "reward_model.path",
    "environment.end_on_success",
    "environment.tasks",
    "environment.home",
)


class Overrides(events.Logger):
    """Trials leave the stored config as it is, so only a change to their safety is kept."""

    def __init__(self, job: Job, command: str) -> None:
        """Refuses a base that is set up otherwise than the job's head knows it."""
        run = job.run
        config = job.config
        self._run = run
        self._command = command
        self._is_kept = False
        before = resolve([run.read_settings()], runs=False)
        imports.search_first(config.python_path)  # again, since resolving puts its own first
        self._accepted: list[str] = []
        if job.rests_on_training:
            self._accepted = hold_to_settings(before.model, config.model, job.accepts_changes)
        self._changed = {
            key: change
            for key, change in _changes(before, config).items()
            if command == "resume" or key.startswith(_OF_SAFETY)
        }

    def warnings(self) -> list[str]:
        texts = list(self._accepted)
        of_safety = [
            f"{key} from {change['from']} to {change['to']}"
            for key, change in self._changed.items()
            if key.startswith(_OF_SAFETY)
        ]
        if of_safety:
            texts.append(f"this changes what keeps the robot safe: {', '.join(of_safety)}")
        for name in _OF_EPISODES:
            if any(key == name or key.startswith(f"{name}.") for key in self._changed):
                texts.append(f"{name} changed; the episodes and trials so far had the old value")
        return texts

    def log(self, event: events.Event) -> None:
        if isinstance(event, signals.Accepted) and self._changed and not self._is_kept:
            self._is_kept = True
            record = {
                "time": stamp(),
                "by": self._command,
                "episode": len(self._run.training),
                "phase": None,
                "version": None,
                "changed": self._changed,
            }
            append_line(self._run.changes_file, CHANGE, record)


def _changes(before: Config, after: Config) -> Message:
    """By dotted key, as changes.jsonl has them. Secrets are hidden."""
    old = flatten(secrets.as_stored(before.to_message()))
    new = flatten(secrets.as_stored(after.to_message()))
    shown_old = flatten(secrets.hidden(before.to_message()))
    shown_new = flatten(secrets.hidden(after.to_message()))
    return {
        key: {"from": shown_old.get(key), "to": shown_new.get(key)}
        for key in old | new
        if old.get(key) != new.get(key) and key != "python_path"
    }
