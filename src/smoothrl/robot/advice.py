"""What a robot's set-up is probably getting wrong, though the run can go on. Each is said once."""

import statistics
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from smoothrl.config.schema import TimingConfig
from smoothrl.core.protocols import Array
from smoothrl.core.timing import MILLISECOND_NS, SECOND_NS
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.perception.images import could_be_colour
from smoothrl.perception.observation import Observation, flatten, form_of, images_of
from smoothrl.records import events
from smoothrl.records.actions import ActionSpace
from smoothrl.records.episode import Episode
from smoothrl.robot.driver.driver import Driver
from smoothrl.robot.driver.info import SUCCESS_KEYS

BEYOND = 0.04  # of a range; a learned base overshoots a bound by less
_SLOW = 1.2  # periods: a step that takes longer slows the robot down
_PACED = 0.95  # periods: a step that takes longer probably sleeps to keep its own rate
_QUICK = 0.5  # periods: a step that takes less cannot be the clock
_EPISODES = 8  # so many random starts hardly ever come in rising order
_STEPS = 7  # that are timed together
_WIDEN = (
    "if its action_space understates what it takes, state environment.action_low and action_high, "
    "and if its actions are motions, set environment.action_mode=delta"
)


def about_observation(observation: Observation, inputs: HeadInputs) -> Iterator[str]:
    flat = flatten(observation)
    if inputs.cameras is None:
        unread = [key for key, array in images_of(flat).items() if array.ndim > 3]
    else:
        unread = list(inputs.left_out)
    for key in unread:
        if inputs.cameras is None:
            cause = "was not read in training"
        elif could_be_colour(flat[key]):
            cause = f"is up to {flat[key].max():g}, and a picture is uint8, or floats from 0 to 1"
        else:
            cause = "is no picture"
        if not inputs.ignores(key):
            yield (
                f"the head does not read '{key}', which as {form_of(flat[key])} {cause}; the base "
                f"still gets it. To confirm that, add it to train.ignore"
            )


def about_clocks(names: list[str]) -> str | None:
    if not names:
        return None
    return (
        f"'{names[0]}' looks like a timestamp, which the head would learn from; keep it from the "
        f"head with train.ignore=[{','.join(names)}]"
    )


def clipped_chunk(rows: Array, bounds: "TargetBounds") -> str | None:
    """Says so if the robot's own declared bounds cut off the base's targets."""
    found = bounds.passed_by(rows) if rows.size else None
    return f"the base's action {found}, so it is clipped; {_WIDEN}" if found else None


def clipped_pose(parts: dict[str, Array], space: ActionSpace, driver: Driver) -> str | None:
    """Says so if the robot stands where, by its declared bounds, it could not be told to stay."""
    bounds = TargetBounds(space, driver)
    for key, part in parts.items():
        is_pose = any(word in key.lower() for word in ("agent_pos", "qpos", "joint_pos", "joints"))
        if not is_pose or len(part) != driver.size:
            continue
        if found := bounds.passed_by(part[None]):
            return f"in the robot's own '{key}', number {found}; {_WIDEN}"
    return None


class TargetBounds:
    """The robot's declared bounds on its targets, with a margin. A discrete robot has none."""

    def __init__(self, space: ActionSpace, driver: Driver) -> None:
        low, high = np.zeros((2, 1)) if driver.is_discrete else driver.bounds
        self._declared = low, high
        margin = BEYOND * (high.astype(float) - low)
        margin = np.where(space.accumulates & ~space.wraps & (margin > 0), margin, np.inf)
        self._least = low - margin
        self._greatest = high + margin

    def passed_by(self, rows: Array) -> str | None:
        is_beyond = (rows < self._least) | (rows > self._greatest)
        if not is_beyond.any():
            return None
        (row, i) = np.argwhere(is_beyond)[0]
        (low, high) = self._declared
        return f"{i} is {rows[row, i]:.3g}, and the robot declares {low[i]:.3g} to {high[i]:.3g}"


class Advice:
    """Watches the first chunks, frames and episodes of a run, and speaks once on each topic."""

    def __init__(
        self, driver: Driver, space: ActionSpace, timing: TimingConfig, emit: events.Emit
    ) -> None:
        self._driver = driver
        self._timing = timing
        self._emit = emit
        self._bounds = TargetBounds(space, driver)
        self._said: set[str] = set()
        self._states: list[Array] = []  # at the decisions of the first episodes
        self._episodes = 0
        self._prompt = ""

    def say(self, topic: str, text: str | None, kind: type[events.Text] = events.Warning) -> None:
        if text and topic not in self._said:
            self._said.add(topic)
            self._emit(kind(text))

    def chunk(self, rows: Array) -> None:
        if "clipping" not in self._said:
            self.say("clipping", clipped_chunk(rows, self._bounds))

    def frame(self, episode: Episode) -> None:
        """Whether the robot's step keeps the period. It means something only in real time."""
        frames = episode.frames
        control_hz = self._timing.control_hz
        if len(frames) % _STEPS or frames[-1].steps is not None:
            return
        step_ns = statistics.median(frame.step_ns for frame in frames[-_STEPS:])
        periods = step_ns * control_hz / SECOND_NS
        paces_itself = self._driver.config.paces_itself
        took = f"the robot's step() takes {step_ns / MILLISECOND_NS:.3g} ms, at {control_hz:g} Hz"
        own_clock = "if it sleeps to keep its own rate, set environment.paces_itself=true"
        if periods > _SLOW:
            fix = f"have it return sooner, or set timing.control_hz={control_hz / periods:.2g}"
            text = f"{took}, so the robot runs at {1 / periods:.0%} of its speed; {fix}"
            if not paces_itself:
                text += f", and {own_clock}"
            self.say("slow", text, events.Alert)
        elif periods > _PACED and not paces_itself:
            self.say("pace", f"{took}, which is all of the period; {own_clock}")
        elif periods < _QUICK and paces_itself:
            self.say("pace", f"{took}, so it is no clock; leave out environment.paces_itself")

    def recorder_behind(self, left_out: int, frames: int) -> None:
        self.say(
            "recorder",
            f"this computer or its disk could not record the pictures of {left_out} of the "
            f"episode's {frames} frames, so an export will repeat earlier ones there; use smaller "
            "pictures or a faster disk, and leave out logging.lossless_images",
        )

    def no_verdict(self) -> None:
        stated = self._driver.config.success_key
        seen = sorted(self._driver.info_keys)
        wanted = " or ".join(f"'{key}'" for key in ([stated] if stated else SUCCESS_KEYS))
        self.say(
            "verdict",
            f"the first episode's info had no {wanted}, and counts as a failure; its keys were "
            f"{', '.join(seen[:32])[:600] or 'none'}. Name the right one in "
            "environment.success_key, or learn from the robot's reward with train.reward=env",
        )

    def episode(self, episode: Episode, inputs: HeadInputs | None) -> None:
        if episode.had_success and not episode.success and episode.ending != "cut_short":
            self.say(
                "lost",
                "the robot reported success and then took it back, which counts as a failure; if "
                "reaching it once is enough, set environment.end_on_success=true",
                events.Notice,
            )
        self._prompt = self._prompt or episode.prompt
        if inputs and not episode.task and episode.prompt != self._prompt:
            self.say(
                "tasks",
                "the robot's prompt changes between episodes, and the head cannot tell; list the "
                "prompts in environment.tasks",
            )
        if inputs and episode.decisions and self._episodes < _EPISODES:
            self._look_for_clocks(episode, inputs)

    def _look_for_clocks(self, episode: Episode, inputs: HeadInputs) -> None:
        """A number that never falls or stands still, even across resets, is a clock."""
        self._states += [decision.state for decision in episode.decisions]
        self._episodes += 1
        if self._episodes == _EPISODES and len(self._states) > _EPISODES:
            is_rising = np.all([b > a for a, b in pairwise(self._states)], axis=0)
            names = inputs.names(self._driver.seen)
            self.say("clock", about_clocks([names[i] for i in np.flatnonzero(is_rising)]))
