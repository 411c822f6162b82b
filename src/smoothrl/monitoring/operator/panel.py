"""The operator's screen in a terminal."""

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from smoothrl.core.text import printable
from smoothrl.monitoring.operator.actions import Action
from smoothrl.monitoring.operator.large_type import large
from smoothrl.monitoring.operator.screen import Instruction, Screen, sentence

_MARGIN = 1  # columns on each side of the headline
_TONES = {
    "act": "bright_white on blue",
    "moving": "black on yellow",
    "rest": "bright_white on bright_black",
    "alarm": "bright_white on red",
    "done": "black on green",
}
_VERDICTS = {"success": "bold green", "failure": "bold red"}
# In the order of the tablet's buttons, and so of the pedals.
_KEY_ROWS = (
    {"failure": "failure", "ready": "start", "success": "success", "discard": "discard"},
    {"halt": "pause now", "pause": "pause after", "resume": "resume", "stop": "end the run"},
    {"estop": "emergency stop", "reset": "reset the stop", "takeover": "take over"},
)
_KEY_NAMES = {" ": "space", "Escape": "Esc"}


def panel(screen: Screen, actions: list[Action], console: Console) -> RenderableType:
    """Every key keeps its place, and is dim while it would be refused."""
    instruction = screen.instruction
    # The headline comes again in plain letters, for a screen reader.
    words = Text(printable(f"{sentence(instruction.headline)} {instruction.detail}"), "bold")
    banner = Group(_headline(instruction, console), words)
    subject = (screen.subject, _VERDICTS.get(screen.verdict or "", "bold"))
    named = {action.name: action for action in actions}
    return Group(
        Padding(banner, (1, _MARGIN), style=_TONES[instruction.tone]),
        Text.assemble(subject, " ", screen.note),
        *(_keys(row, named, screen) for row in _KEY_ROWS),
        Text(screen.progress),
    )


def _headline(instruction: Instruction, console: Console) -> Text:
    lines = large(instruction.headline)
    if len(lines[0]) > console.width - 2 * _MARGIN or console.options.ascii_only:
        return Text(instruction.headline.upper(), "bold")
    return Text("\n".join(lines))


def _keys(labels: dict[str, str], actions: dict[str, Action], screen: Screen) -> Text:
    row = Text()
    for name, label in labels.items():
        action = actions.get(name)
        if action is None:
            continue
        if name == "takeover" and screen.is_taken_over:
            label = "hand back"
        keys = "/".join(_KEY_NAMES.get(key, key) for key in (action.key, *action.pedals[:1]))
        style = "" if name in screen.offered else "dim"
        if name in screen.instruction.due:
            style = "bold reverse"
        row.append(f"[{keys}] {label}", style)
        row.append("  ")
    return row
