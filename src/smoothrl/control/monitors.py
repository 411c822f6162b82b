"""Signs that something is wrong. Each check returns the reason to stop, or None."""

import statistics
import zlib
from collections import deque
from collections.abc import Iterator

import numpy as np

from smoothrl.config.schema import MonitorsConfig
from smoothrl.config.schema.fields import per_dimension
from smoothrl.control.safety_filter import DiscreteFilter, SafetyFilter
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.core.timing import MILLISECOND_NS, SECOND_NS
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.perception.images import could_be_colour
from smoothrl.perception.observation import Observation, as_numbers, flatten, images_of, is_image
from smoothrl.records.episode import Frame
from smoothrl.records.episode_summary import EpisodeSummary

_MOVED_STEPS = 2  # a command that has gone this many times safety.max_step must show on a sensor
_MOST_SUMMED = 20_000  # numbers of a picture, which is enough to see that it has changed
_LEAST_WINDOW = 20  # episodes, half of which must succeed before failing is a sign of anything


class FrameMonitors:
    """Time is counted in frames, so these behave alike on either clock."""

    def __init__(
        self,
        config: MonitorsConfig,
        control_hz: float,
        stall_sec: float,
        safety_filter: SafetyFilter,
    ) -> None:
        self._filter = safety_filter
        self._hz = control_hz
        self._stall_ns = stall_sec * SECOND_NS
        self._moved = _MOVED_STEPS * np.where(
            np.isfinite(safety_filter.max_step), safety_filter.max_step, 0
        )
        self._idle: deque[bool] = deque()
        self._idle_count = 0
        self.inputs = HeadInputs()  # what it ignores does not count as a sensor that changes
        self.configure(config)
        self.reset()

    def configure(self, config: MonitorsConfig) -> None:
        self._config = config
        self._period_ns = SECOND_NS / self._hz
        stated_ms = config.outlier_ms
        self._outlier_ns = self._period_ns / 2 if stated_ms is None else stated_ms * MILLISECOND_NS
        self._idle_step = per_dimension(
            config.idle_step, len(self._filter.space.low), "monitors.idle_step"
        )

    def reset(self) -> None:
        """An episode starts. Idleness is counted across episodes, which may be short."""
        self._last: Frame | None = None
        self._position: Array = np.zeros_like(self._filter.space.low)
        self._readings: dict[str, tuple[int, int, Array]] = {}  # checksum, since, position then

    def tick(self, lateness_ns: int) -> str | None:
        if lateness_ns <= self._stall_ns:
            return None
        return f"the loop stood still for {lateness_ns / SECOND_NS:.1f} s (safety.watchdog_sec)"

    def is_outlier(self, lateness_ns: int, step_ns: int) -> bool:
        return lateness_ns > self._outlier_ns or step_ns - self._period_ns > self._outlier_ns

    def frame(self, frame: Frame) -> str | None:
        config = self._config
        safety_filter = self._filter
        space = safety_filter.space
        last = self._last
        self._last = frame
        if config.stuck_sec:
            executed = space.nearest(frame.executed, self._position)
            self._position = executed + self._position * space.is_delta
        if not config.idle_share or last is None or frame.controller == "human":
            return None
        if isinstance(safety_filter, DiscreteFilter):
            is_idle = bool(frame.executed[0] == safety_filter.idle)
        else:  # by the reference, since exploration never stands still
            step = space.difference(frame.reference, last.reference * ~space.is_delta)
            is_idle = bool((np.abs(step) <= self._idle_step).all())
        return self._count_idle(is_idle, config.idle_share)

    def _count_idle(self, is_idle: bool, most_share: float) -> str | None:
        config = self._config
        window = max(2, round(config.idle_window_sec * self._hz))
        self._idle.append(is_idle)
        if is_idle:
            self._idle_count += 1
        while len(self._idle) > window:
            if self._idle.popleft():
                self._idle_count -= 1
        share = self._idle_count / window
        if len(self._idle) < window or share < most_share:
            return None
        self._idle = deque()
        self._idle_count = 0
        return (
            f"{share:.0%} of the last {config.idle_window_sec:g} s of actions were idle "
            "(monitors.idle_share)"
        )

    def observation(self, observation: Observation, frame: int) -> str | None:
        config = self._config
        if not (config.stuck_sec or config.stale_frame_sec):
            return None
        for name, value in self.watched(observation):
            checksum = zlib.crc32(value.ravel()[:: 1 + value.size // _MOST_SUMMED].tobytes())
            if name not in self._readings or self._readings[name][0] != checksum:
                self._readings[name] = checksum, frame, self._position
            _, since, position = self._readings[name]
            same_sec = (frame - since) / self._hz
            if is_image(value):
                if config.stale_frame_sec and same_sec >= config.stale_frame_sec:
                    return (
                        f"the camera {name} has shown the same picture for {same_sec:.1f} s "
                        "(monitors.stale_frame_sec)"
                    )
            elif (
                config.stuck_sec
                and same_sec >= config.stuck_sec
                and (np.abs(self._position - position) > self._moved).any()
            ):
                return (
                    f"the sensor {name} has not changed for {same_sec:.1f} s, while the robot was "
                    "told to move (monitors.stuck_sec)"
                )
        return None

    @property
    def watches_cameras(self) -> bool:
        return bool(self._config.stale_frame_sec)

    def keys_watched(self, observation: Observation) -> list[str]:
        config = self._config
        flat = flatten(observation)
        keys = [name if name in flat else name.rpartition(".")[0] for name in config.sensors]
        keys = keys or [*self._cameras(observation), *self.inputs.state_parts(observation)]
        return [key for key in keys if self._limit_sec(flat.get(key))]

    def _limit_sec(self, value: object) -> float | None:
        return self._config.stale_frame_sec if is_image(value) else self._config.stuck_sec

    def _cameras(self, observation: Observation) -> Observation:
        """An ignored picture may still be the base's eyes, but a map or a mask need not change."""
        large = images_of(observation).items()
        return {k: v for k, v in large if not self.inputs.ignores(k) or could_be_colour(v)}

    def watched(self, observation: Observation) -> Iterator[tuple[str, Array]]:
        """By default each image, and the rest of the state together."""
        if not self._config.sensors:
            yield from ((f"'{key}'", image) for key, image in self._cameras(observation).items())
            state = self.inputs.state(observation)
            if state.size:
                yield "state", state
        flat = flatten(observation)
        for name in self._config.sensors:
            key, _, index = name.rpartition(".")
            value = as_numbers(flat.get(name if name in flat else key))
            if value is not None and name not in flat:
                value = value.ravel()[int(index) : int(index) + 1] if index.isdecimal() else None
            if value is None or not value.size:
                raise InputError(
                    f"monitors.sensors: the observation has no '{name}'; give one of "
                    f"{', '.join(flat)}, or one number of it as KEY.INDEX"
                )
            yield f"'{name}'", value


class EpisodeMonitors:
    """One that has tripped starts afresh, so that the robot can be resumed."""

    def __init__(self) -> None:
        self._recent: deque[EpisodeSummary] = deque()
        self._under_floor = 0  # episodes in a row, as are the next two
        self._without_replay = 0
        self._unscored = 0
        self._has_worked = False

    def episode(
        self, summary: EpisodeSummary, config: MonitorsConfig, replay: int | None
    ) -> str | None:
        """`replay` is the learner's number of transitions, where that is known."""
        if not summary.is_trial:
            return None
        count = self._unscored + 1 if summary.is_unscored else 0
        self._unscored = count
        if config.unscored_episodes and count >= config.unscored_episodes:
            self._unscored = 0
            return (
                f"the reward model left {count} episodes in a row unscored "
                "(monitors.unscored_episodes)"
            )
        if count:
            return None
        self._recent.append(summary)
        while len(self._recent) > config.window:
            self._recent.popleft()
        return self._floor(summary, config) or self._bands(config) or self._replay(replay, config)

    def _floor(self, summary: EpisodeSummary, config: MonitorsConfig) -> str | None:
        """Without a stated floor, the floor is success, once the robot has shown that it can."""
        self._has_worked |= 2 * sum(d.success for d in self._recent) >= max(
            config.window, _LEAST_WINDOW
        )
        if config.floor is None:
            is_under = self._has_worked and not summary.success
            what = "failed"
        else:
            is_under = summary.env_return < config.floor
            what = f"returned under {config.floor:g}"
        count = self._under_floor + 1 if is_under else 0
        self._under_floor = count
        if not config.floor_episodes or count < config.floor_episodes:
            return None
        self._under_floor = 0
        return f"{count} episodes in a row {what} (monitors.floor_episodes)"

    def _bands(self, config: MonitorsConfig) -> str | None:
        if len(self._recent) < config.window:
            return None
        for name, measure in (("mean", statistics.fmean), ("variance", statistics.pvariance)):
            band = getattr(config, f"reward_{name}")
            if not band:
                continue
            low, high = band
            value = measure([summary.env_return for summary in self._recent])
            if low is not None and value < low:
                side = f"under {low:g}"
            elif high is not None and value > high:
                side = f"over {high:g}"
            else:
                continue
            self._recent.clear()
            return (
                f"the {name} of the last {config.window} returns is {value:.4g}, {side} "
                f"(monitors.reward_{name})"
            )
        return None

    def _replay(self, size: int | None, config: MonitorsConfig) -> str | None:
        count = self._without_replay + 1 if size == 0 else 0
        self._without_replay = count
        if not config.empty_replay_episodes or count < config.empty_replay_episodes:
            return None
        self._without_replay = 0
        return (
            f"replay is still empty after {count} episodes (monitors.empty_replay_episodes): each "
            "was over within timing.budget"
        )
