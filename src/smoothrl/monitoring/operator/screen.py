"""From a run's status to what its operator should do now, in a few words."""

from dataclasses import dataclass, field, replace
from typing import Literal

from smoothrl.core.protocols import Message
from smoothrl.monitoring.operator.attendance import Attendance
from smoothrl.monitoring.verdicts import LastVerdict
from smoothrl.records.signals import PairAhead

# act: the run waits for the operator. moving: keep clear. rest: nothing is asked. alarm: a fault.
Tone = Literal["act", "moving", "rest", "alarm", "done"]

_VERDICTS = ("success", "failure", "discard")
_IN_AN_EPISODE = ("running", "pausing", "judging")
_HELD = ("paused", "halted", "estopped")
_OVER = ("finishing", "ended")
_NOUNS = {"success": "a success", "failure": "a failure", "discard": "discarded"}


@dataclass(frozen=True)
class Instruction:
    """A headline has at most 18 letters, so that it fits a terminal in large type."""

    headline: str
    detail: str
    tone: Tone
    due: tuple[str, ...] = ()  # the actions that the run waits for


@dataclass(frozen=True)
class Screen:
    """All that an operator's display says. Nothing in it depends on which head runs."""

    instruction: Instruction
    progress: str
    offered: list[str] = field(default_factory=list)  # the actions that would be taken
    subject: str = ""  # the episode that a verdict would be for, and how that stands
    verdict: str | None = None  # which that episode has
    note: str = ""  # that this can be changed, or the verdict of the episode before
    is_taken_over: bool = False


_INSTRUCTIONS = {
    "starting": Instruction("Getting ready", "Keep clear of the robot.", "rest"),
    "idle": Instruction("Nothing to do", "The robot waits for its next episode.", "rest"),
    "waiting": Instruction("Reset the scene", "Then step back, and start.", "act", ("ready",)),
    "running": Instruction("Watch the robot", "Let it finish, or end it with a verdict.", "moving"),
    "judging": Instruction("Did it succeed?", "The robot is at rest.", "act", _VERDICTS[:2]),
    "homing": Instruction("Keep clear", "The robot is going home.", "moving"),
    "pausing": Instruction("Pausing", "The robot finishes its motion first.", "moving"),
    "paused": Instruction("Paused", "Step back, and resume.", "rest", ("resume",)),
    "halted": Instruction("Halted", "Put that right, step back, and resume.", "alarm", ("resume",)),
    "estopped": Instruction("Emergency stop", "Reset it once all is safe.", "alarm", ("reset",)),
    "cut off": Instruction("Cut off", "If it must not move, use the physical stop.", "alarm"),
    "left": Instruction("It has left", "Start its agent to go on.", "rest"),
    "finishing": Instruction("Finishing", "The robot has stopped.", "rest"),
}
_BETWEEN = Instruction("Please wait", "The next episode is being prepared.", "rest")
_TAKEOVERS = {
    "lining up": Instruction("Hold it loosely", "The leader moves to the robot's pose.", "moving"),
    "steering": Instruction("You have control", "The robot follows you.", "moving"),
}
_CHOOSE = Instruction("Choose a robot", "This screen then shows that one.", "act")


def screen_of(status: Message, attendance: Attendance, robot: str = "") -> Screen:
    """`robot` is one of a fleet. Without it, a fleet's screen only steers them all."""
    progress = (status.get("progress") or {}).get("text", "")
    if status["state"] in _OVER or status.get("is_archive"):
        return Screen(_at_the_end(status), progress)
    if "robots" not in status:
        is_between = status["state"] in ("running", "pausing") and attendance.episode is None
        return _of_one(status, attendance, progress, is_between)
    for entry in status["robots"]:
        if entry["name"] == robot:
            return _of_one(entry, Attendance.of_agent(entry["scene"]), progress, is_between=False)
    return _of_all(status, progress)


def _of_all(status: Message, progress: str) -> Screen:
    present = [entry for entry in status["robots"] if entry["state"] != "left"]
    offered = {name for entry in (status, *present) for name in _offered(entry, False)}
    if len(present) != 1:  # these are about one scene
        offered -= {"ready", *_VERDICTS}
    instruction = _instruction(status, Attendance()) if status["state"] in _HELD else _CHOOSE
    return Screen(instruction, progress, sorted(offered))


def _of_one(robot: Message, attendance: Attendance, progress: str, is_between: bool) -> Screen:
    """`robot` is a run's status, or an entry of its `robots`."""
    is_preparing = is_between and robot["state"] == "running"
    instruction = _BETWEEN if is_preparing else _instruction(robot, attendance)
    screen = Screen(instruction, progress, _offered(robot, is_between))
    if _takes_help(robot, attendance, is_between):
        screen.offered.append("takeover")
        screen = replace(screen, is_taken_over=attendance.takeover is not None)
    last = robot.get("last_verdict")
    told = _told(last) if last else ""
    if robot["state"] in _IN_AN_EPISODE and not is_between:
        return replace(screen, subject=_this_episode(robot, attendance), note=told)
    if last is None:
        return screen
    note = _note(robot, last) if "failure" in screen.offered else ""
    return replace(screen, subject=told, verdict=last["verdict"], note=note)


def _note(robot: Message, last: LastVerdict) -> str:
    change = "Give a verdict to change that."
    if last["set"] == "train" and last["episode"] in doubted_in(robot):
        return f"The detector disagrees. {change}"
    return change


def doubted_in(status: Message) -> list[int]:
    """The training episodes whose marks the detector contradicts."""
    detector = status.get("detector")
    return detector["disagreements"] if detector else []


def _takes_help(robot: Message, attendance: Attendance, is_between: bool) -> bool:
    """Nobody helps in a trial, and a fleet's leaders are toggled at their own agents."""
    if "name" in robot:
        return False
    if robot["state"] in ("running", "pausing"):
        return not (is_between or attendance.pair)
    return robot["state"] in ("waiting", "homing")


def _offered(robot: Message, is_between: bool) -> list[str]:
    state = robot["state"]
    names = ["estop", "stop"]
    if state == "estopped":
        names.append("reset")
    if state == "waiting":
        names.append("ready")
    if state not in _HELD:
        names += ["pause", "halt"]
    # A pause that comes while a verdict is awaited shows only in the reason.
    if state in ("pausing", "paused", "halted") or (state == "judging" and robot["reason"]):
        names.append("resume")
    last = robot.get("last_verdict")
    if state in _IN_AN_EPISODE and not is_between:
        names += _VERDICTS
    elif last and last["can_change"] and state not in ("cut off", "left"):
        names += _VERDICTS if last["set"] == "train" else _VERDICTS[:2]
    return names


def _instruction(robot: Message, attendance: Attendance) -> Instruction:
    state = robot["state"]
    if attendance.takeover and state in ("running", "pausing", "waiting"):
        return _TAKEOVERS[attendance.takeover]
    if state == "waiting":
        return _scene(attendance)
    instruction = _INSTRUCTIONS.get(state, _BETWEEN)
    proposal = robot.get("proposal")
    if state == "judging" and proposal:
        instruction = replace(
            instruction, detail=sentence(proposal["text"]), due=(proposal["verdict"],)
        )
    reason = (robot["reason"] or "").removeprefix("emergency stop: ")
    if not reason or state == "pausing":
        return instruction
    reason = reason.removesuffix("; resume to go on")
    return replace(instruction, detail=f"{sentence(reason)} {instruction.detail}")


def _scene(attendance: Attendance) -> Instruction:
    instruction = _INSTRUCTIONS["waiting"]
    detail = instruction.detail
    if attendance.task:
        detail = f"Set it up for the task {attendance.task}. {detail}"
    pair = attendance.pair
    if pair is None:
        return replace(instruction, detail=detail)
    if pair.is_second:
        detail = f"{_trial(pair)}: set it as it was for the first. {detail}"
        return replace(instruction, headline="Same scene again", detail=detail)
    return replace(instruction, headline="Set a new scene", detail=f"{_trial(pair)}. {detail}")


def _trial(pair: PairAhead) -> str:
    place = "second" if pair.is_second else "first"
    return f"Pair {pair.number}, {place} trial" if pair.number else f"A pair's {place} trial"


def _this_episode(robot: Message, attendance: Attendance) -> str:
    if attendance.pair:
        name = _trial(attendance.pair)
    elif attendance.episode is None:
        name = "This episode"
    else:
        name = f"Episode {attendance.episode}"
    if robot["state"] == "judging":
        return f"{name} has ended."
    if attendance.episode is None:
        return f"{name} is running."
    return f"{name} has run for {attendance.seconds} s."


def _told(last: LastVerdict) -> str:
    name = f"Episode {last['episode']}" if last["set"] == "train" else "The last trial"
    if last["verdict"] is None:
        return f"{name} has no verdict."
    text = f"{name} was {_NOUNS[last['verdict']]}"
    if last["first"]:
        return f"{text}, and at first {_NOUNS[last['first']]}."
    if last["by"] in (None, "operator"):
        return f"{text}."
    return f"{text}, says the {last['by']}."


def _at_the_end(status: Message) -> Instruction:
    if status["state"] == "finishing":
        return _INSTRUCTIONS["finishing"]
    outcome = status.get("outcome")
    if outcome is None:
        return Instruction("Not live", "A live run has its screen on its own port.", "rest")
    if outcome == "done":
        return Instruction("Finished", (status.get("against_base") or {}).get("text", ""), "done")
    parts = []
    if status["reason"]:
        parts.append(sentence(status["reason"]))
    if status.get("resume"):
        parts.append(f"To go on, run: {status['resume']}")
    tone: Tone = "alarm" if outcome in ("failed", "killed") else "rest"
    return Instruction(outcome.capitalize(), " ".join(parts), tone)


def sentence(text: str) -> str:
    """One that starts with a setting's name keeps that as it is."""
    if "." not in text.partition(" ")[0]:
        text = text[0].upper() + text[1:]
    return text if text.endswith((".", "?")) else f"{text}."
