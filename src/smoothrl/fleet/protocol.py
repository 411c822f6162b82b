"""Every message between an agent and its learner. docs/formats.md describes them.

An agent of the first release refuses a key that it does not know in a spec, an assignment or the
shared settings. So those three get no new key while the protocol's version is 1.
"""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from smoothrl.core.protocols import Message
from smoothrl.records.schema import Schema
from smoothrl.records.signals import RunCommand

PROTOCOL = 1
ROUTE = "/agent"


def _schema(name: str, keys: Mapping[str, Any]) -> Schema:
    return Schema(name, PROTOCOL, keys)


def _text(most: int) -> Any:
    return Annotated[str, Field(min_length=1, max_length=most)]


_PIECE = {"offset size": int, "sha256": str, "data": bytes}
_DEVICE = Annotated[dict[str, str | int | float | None], Field(max_length=32)]
_JOIN = {"member=agent_id": _text(300), "name": _text(64), "is_paced": bool, "device": _DEVICE}
_REPORT = {"state": _text(32), "reason": _text(2000) | None, "spooled": int}

# What an agent may call: the keys of its request, and of the reply.
_CALLS: dict[str, tuple[Message, Message]] = {
    "welcome": (
        {"protocol": int, "by_redis? is_scored?": bool},
        {"run": str, "spec standing": Any},
    ),
    "join": ({**_JOIN, "robots": Annotated[int, Field(ge=1, le=1024)]}, {}),
    "ask": (
        {"held": list[tuple[str, int]], "wants": int, "spec": dict | None, **_REPORT},
        {"tickets=assignments": list, "share slots": dict, "is_watched?": bool},
    ),
    "put": (
        {"recordings": str, "digest=summary spec?": dict, **_PIECE},
        {"done": bool, "offset?": int},
    ),
    "has": ({"origins": list[str]}, {"has": list[str]}),
    "get": ({"version offset": int}, {"episodes": int, **_PIECE}),
    "confirm": ({"order=command": int, "refusal": str | None}, {}),
    "show": ({"pictures": Annotated[dict[str, tuple[bytes, float]], Field(max_length=8)]}, {}),
    "tell": ({"text": str}, {}),
    "leave": ({}, {}),
}
CALLS = {name: (_schema(name, keys[0]), _schema(name, keys[1])) for name, keys in _CALLS.items()}
UPLOAD = CALLS["put"][0]  # which is also an entry of the Redis stream
_ASSIGNMENT = {"recordings": str, "number episodes frames": int, "version": int | None}
ASSIGNMENT = _schema("assignment", _ASSIGNMENT)

# What the learner sends unasked.
PUSH = _schema("push", {"news=broadcast? order=command?": dict})
_BROADCAST = {"phase": str, "slots settings": dict, "standing": Any, "over": bool, "learned?": int}
BROADCAST = _schema("broadcast", _BROADCAST)
_COMMAND = _schema("command", {"order=name reason? verdict?": str, "id?": int, "now?": bool})

# All that a learner can have a robot do or change. None of it names any code.
_ALLOWED = ("estop", "reset", "pause", "resume", "fault", "ready", "verdict")
_SHARED_KEYS = """
    train.seed train.warmup_episodes train.noise.start train.noise.end train.noise.episodes
    train.noise.timesteps train.noise.correlation train.stages.after_episodes
    train.stages.after_timesteps train.stages.noise release.rollback_drop release.hold_episodes
    monitors.window monitors.reward_mean monitors.reward_variance monitors.floor
    monitors.floor_episodes monitors.idle_share monitors.idle_window_sec monitors.stuck_sec
    monitors.stale_frame_sec monitors.outlier_ms monitors.unscored_episodes monitors.min_free_mb
    monitors.empty_replay_episodes
"""


def shared_settings(settings: Any, prefix: str = "") -> Any:
    """The part of a config that passes from a learner to its agents. Both ends keep to it."""
    below = (key for key in _SHARED_KEYS.split() if key.startswith(prefix))
    inside = {key.removeprefix(prefix).split(".")[0] for key in below}
    if not inside:
        return settings
    if isinstance(settings, list):
        return [shared_settings(item, prefix) for item in settings]
    return {k: shared_settings(v, f"{prefix}{k}.") for k, v in settings.items() if k in inside}


def command_record(command: RunCommand | None) -> Message | None:
    return {k: v for k, v in _COMMAND.of(command).items() if v is not None} if command else None


def read_command(record: Message) -> RunCommand:
    """One that a learner may not give, or that only a newer agent knows, does nothing."""
    command = RunCommand(**_COMMAND.read(record))
    return command if command.name in _ALLOWED else RunCommand("heartbeat", command.id)
