"""Whether a real robot's limits leave room for where it stands and for what it was shown."""

from collections.abc import Iterator, Sequence

import numpy as np

from smoothrl.control.safety_filter import SafetyFilter
from smoothrl.core.protocols import Array
from smoothrl.records.check_report import Finding, Verdict
from smoothrl.robot.driver.driver import Driver
from smoothrl.robot.driver.positions import find_positions

_SLACK = 0.02  # of a joint's range, by which a leader arm overshoots the follower's end stop
_MOST_CUT = 0.5  # of the demonstrations; with more cut off, the base can hardly do its task
_SOME_SLOWED = 0.01  # of the frames, which a reading's glitches stay under
_MOST_SLOWED = 0.2  # of the frames; with more, the arm falls behind every chunk


class Reach:
    """The findings of `check` about the `safety` section."""

    def __init__(self, driver: Driver, safety_filter: SafetyFilter) -> None:
        self._driver = driver
        self._space = safety_filter.space
        self._max_step = safety_filter.max_step
        names = driver.declared.get("action_names")
        self._names = [f"'{names[i]}'" if names else f"dimension {i}" for i in range(driver.size)]

    def findings(self, shown: Sequence[Array]) -> Iterator[Finding]:
        """`shown` has each demonstration's actions (T, A)."""
        if self._space.accumulates.any():
            yield self._of_pose()
        if shown:
            yield self._of_bounds(shown)
            yield self._of_speed(shown)

    def _of_pose(self) -> Finding:
        """Further out than one step, the safety filter refuses the first command."""
        pose, is_named = self._pose()
        if pose is None:
            text = (
                "the robot does not say where its joints are; declare its state_names, or a run "
                "needs info['executed_action'] from its reset()"
            )
            return Finding(topic="pose", verdict="unknown", text=text)
        low, high = self._space.limits
        is_outside = (pose < low - self._max_step) | (pose > high + self._max_step)
        is_outside &= self._space.accumulates & ~self._space.drives
        if not is_outside.any():
            return Finding(topic="pose", verdict="ok", text="the robot stands within its limits")
        i = int(is_outside.argmax())
        text = (
            f"{self._names[i]} stands at {pose[i]:.4g}, and its limits are {self._limits(i)}; move "
            "it within them, or widen safety.low and safety.high"
        )
        if not is_named:
            text = f"if the state is the robot's pose, {text}"
        return Finding(topic="pose", verdict="problem" if is_named else "unknown", text=text)

    def _pose(self) -> tuple[Array | None, bool]:
        """(A,), and whether the robot itself says that these numbers are its joints."""
        driver = self._driver
        if driver.is_blind:
            return None, False
        positions = driver.joint_positions()
        if positions is not None:
            return positions, True
        joints = self._space.accumulates
        if key := find_positions(driver.seen, driver.declared, None, joints, self._max_step):
            return key.read(driver.seen), True
        for name in ("observation.state", "state"):
            if np.shape(driver.seen.get(name, ())) == (driver.size,):
                return driver.seen[name], False
        return None, False

    def _of_bounds(self, shown: Sequence[Array]) -> Finding:
        space = self._space
        actions = np.concatenate(shown)
        slack = _SLACK * np.ptp(actions, axis=0)
        low, high = space.limits
        is_cut = np.array([((a < low - slack) | (a > high + slack)).any(axis=0) for a in shown])
        is_cut &= ~space.is_binary
        if not is_cut.any():
            return Finding(topic="limits", verdict="ok", text="they hold every demonstration")
        i = int(is_cut.sum(axis=0).argmax())
        count = int(is_cut.any(axis=1).sum())
        text = (
            f"{count} of {len(shown)} demonstrations leave the limits: {self._names[i]} goes from "
            f"{actions[:, i].min():.4g} to {actions[:, i].max():.4g}, and may go from "
            f"{self._limits(i)}; widen safety.low and safety.high"
        )
        verdict: Verdict = "problem" if count > _MOST_CUT * len(shown) else "unknown"
        return Finding(topic="limits", verdict=verdict, text=text)

    def _of_speed(self, shown: Sequence[Array]) -> Finding:
        space = self._space
        changes = [np.diff(a, axis=0, prepend=a[:1]) for a in map(space.aligned, shown)]
        steps = np.abs(np.where(space.is_delta, np.concatenate(shown), np.concatenate(changes)))
        shares = (steps > (1 + _SLACK) * self._max_step).mean(axis=0)
        i = int(shares.argmax())
        if shares[i] <= _SOME_SLOWED:
            text = "safety.max_step allows the demonstrations' speed"
            return Finding(topic="speed", verdict="ok", text=text)
        text = (
            f"in {shares[i]:.0%} of the demonstrations' frames, {self._names[i]} moves by more "
            f"than its safety.max_step of {self._max_step[i]:.3g}, and by up to "
            f"{steps[:, i].max():.3g}; raise it, or the robot will lag behind its base"
        )
        verdict: Verdict = "problem" if shares[i] > _MOST_SLOWED else "unknown"
        return Finding(topic="speed", verdict=verdict, text=text)

    def _limits(self, i: int) -> str:
        return f"{self._space.low[i]:.4g} to {self._space.high[i]:.4g}"
