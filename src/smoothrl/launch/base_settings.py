"""The settings that change what a base answers, which a trained head is held to."""

from smoothrl.config import secrets
from smoothrl.config.schema import ModelConfig
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.core.redaction import is_secret_name
from smoothrl.perception.observation import flatten
from smoothrl.policies.identity import weight_arguments
from smoothrl.policies.loading import is_server
from smoothrl.records.changes import FIX


def hold_to_settings(trained: ModelConfig, here: ModelConfig, accepts_changes: bool) -> list[str]:
    """Refuses a change, or returns the warning about one that is accepted."""
    change = changed_setting(trained, here)
    if not change:
        return []
    if not accepts_changes:
        raise InputError(f"this run was trained with {change}; {FIX}")
    return [f"this run was trained with {change}, and that change was accepted"]


def changed_setting(trained: ModelConfig, here: ModelConfig) -> str | None:
    """Names the first. Weights may move, since the base's identity has their fingerprint."""
    names = {"inputs", "actions"}
    if not (is_server(trained) or is_server(here)):  # a server has its own
        names |= {"precision", "kwargs"}
    free = {f"model.kwargs.{name}" for name in ("device", *weight_arguments(here))}
    old = _flat(trained, names)
    new = _flat(here, names)
    for key in old | new:
        is_secret = key.startswith("model.kwargs.") and is_secret_name(key.rpartition(".")[2])
        if old.get(key) != new.get(key) and key not in free and not is_secret:
            before = old.get(key, "unset")
            now = new.get(key, "unset")
            return f"{key} {before!s:.300}, but here it is {now!s:.300}"
    return None


def _flat(model: ModelConfig, names: set[str]) -> Message:
    """By dotted key, as config.yaml has them, and so without any secret."""
    return flatten(secrets.as_stored({"model": model.model_dump(mode="json", include=names)}))
