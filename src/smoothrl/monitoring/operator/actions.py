"""What an operator can press. A key has one meaning, so that a late press starts nothing."""

from dataclasses import dataclass, replace

from smoothrl.adapters.teleoperators import TOGGLE_KEY
from smoothrl.config.schema import InterventionConfig
from smoothrl.records.signals import RunCommand

_PAUSED = "the operator paused it"


@dataclass(frozen=True)
class Action:
    """Keys have the names that a browser gives them."""

    name: str
    command: RunCommand
    key: str
    # Pedals for USB send a, b and c unless they are programmed. Page turners send the others.
    pedals: tuple[str, ...] = ()
    is_urgent: bool = False  # no press of it is ever taken for a repeat


_ACTIONS = (
    Action("estop", RunCommand("estop", reason="the space bar was pressed"), " ", is_urgent=True),
    Action("reset", RunCommand("reset"), "X"),
    Action("ready", RunCommand("ready"), "Enter", ("b",)),
    Action(
        "success", RunCommand("verdict", verdict="success"), "s", ("c", "ArrowRight", "PageDown")
    ),
    Action("failure", RunCommand("verdict", verdict="failure"), "f", ("a", "ArrowLeft", "PageUp")),
    Action("discard", RunCommand("verdict", verdict="discard"), "d"),
    Action("pause", RunCommand("pause", reason=_PAUSED), "p", is_urgent=True),
    Action("halt", RunCommand("pause", reason=_PAUSED, now=True), "P", ("Escape",), is_urgent=True),
    Action("resume", RunCommand("resume"), "r"),
    Action("stop", RunCommand("stop"), "q"),
)
TAKEOVER = Action("takeover", RunCommand("key", key=TOGGLE_KEY), TOGGLE_KEY)


def actions_of(has_operator: bool, intervention: InterventionConfig) -> list[Action]:
    """There are pedals only where a person attends, and does not steer with the same keys."""
    actions = list(_ACTIONS)
    if intervention.source == "lerobot":  # other devices take over by being moved
        actions.append(TAKEOVER)
    if has_operator and not _steers_by_keys(intervention):
        return actions
    return [replace(action, pedals=()) for action in actions]


def by_key(actions: list[Action]) -> dict[str, Action]:
    """With pedals no key steers, so a capital that has no meaning of its own is Caps Lock."""
    keys = {key: action for action in actions for key in (action.key, *action.pedals)}
    if not any(action.pedals for action in actions):
        return keys
    capitals = {key.upper(): action for key, action in keys.items() if len(key) == 1}
    return capitals | keys


def _steers_by_keys(intervention: InterventionConfig) -> bool:
    teleop = intervention.kwargs.get("teleop")
    kind = teleop.get("type") if isinstance(teleop, dict) else None
    return intervention.source == "keyboard" or str(kind).startswith("keyboard")
