"""When the learner's actor becomes a version, and whether the robot may have it."""

import platform
import statistics
from collections import deque
from collections.abc import Callable
from typing import Literal

from smoothrl.algorithms.learner import Counters
from smoothrl.algorithms.table import find_algorithm
from smoothrl.config import secrets
from smoothrl.config.schema import EnvironmentConfig, ReleaseConfig, TrainConfig
from smoothrl.core.errors import SmoothRLError, describe
from smoothrl.core.protocols import Array, Message
from smoothrl.records import events
from smoothrl.records.episode import TRIAL_ENDINGS, Decision, Episode
from smoothrl.records.events import Emit
from smoothrl.records.spec import HeadSpec, HeadVersion
from smoothrl.storage.registry import Registry

# A head's `success` and `return` over the gate's `trials`. None is the base alone.
Evaluate = Callable[[HeadSpec, HeadVersion | None], Message]

_WINDOW = 20  # the recent episodes whose average is stored with each version


class Publisher:
    """Turns the learner's weights into versions in the registry, through the evaluation gate."""

    def __init__(
        self,
        registry: Registry,
        robot: EnvironmentConfig,
        is_scored: bool,
        evaluate: Evaluate | None,
        emit: Emit,
    ) -> None:
        self._registry = registry
        self._robot = robot
        self._is_scored = is_scored
        self._evaluate = evaluate
        self._emit = emit
        self._recent: deque[Message] = deque(maxlen=_WINDOW)
        self._last = registry.record(registry.latest)
        self._best: dict[str, float] = {}  # at the gate: over all tasks, under "", and in each

    def configure(self, train: TrainConfig, release: ReleaseConfig) -> None:
        self._train = train
        self._release = release
        self._measure = "success" if train.reward == "success" else "return"

    def start(self, spec: HeadSpec) -> None:
        self._spec = spec
        if self._evaluate:
            self._raise_best(self._evaluate(spec, None))
        for event in self._registry.events():
            if event["action"] == "publish" and event["to"] and event["gate"]:
                self._raise_best(event["gate"])

    def add(self, episode: Episode) -> None:
        is_unscored = self._is_scored and episode.success is None
        if episode.ending in TRIAL_ENDINGS and not is_unscored:
            total = sum(frame.reward for frame in episode.frames)
            self._recent.append({"success": bool(episode.success), "return": total})

    @property
    def progress(self) -> Message:
        """All that `add` has built."""
        return {"recent": list(self._recent)}

    def forget_episodes(self) -> None:
        self._recent.clear()

    def go_on_from(self, progress: Message) -> None:
        self._recent.extend(progress["recent"])

    @property
    def latest(self) -> int:
        return self._registry.latest

    def current_at(self, episodes: int) -> int:
        """The robots' version when that many had arrived, which a resume has to know again."""
        self._registry.refresh()
        return self._registry.current_before(episodes)

    def is_due(self, counters: Counters, is_final: bool) -> bool:
        warmup = self._train.warmup_episodes
        if warmup and not self._spec.corrects:
            warmup -= 1  # from scratch, the warm-up's last episode already gives a version
        episodes = counters.episodes - self._last.get("episodes", warmup)
        updates = counters.updates - self._last.get("updates", 0)
        if episodes <= 0 or updates <= 0:
            return False
        return is_final or episodes >= self._release.every

    def publish(self, tensors: dict[str, Array], counters: Counters, trial: list[Decision]) -> None:
        """The head has to run these weights on the `trial` decisions first."""
        self._registry.refresh()
        parent = self._registry.newest_kept()
        try:
            head = HeadVersion(
                self._registry.next_version(), counters.episodes, self._spec, tensors
            )
        except SmoothRLError as error:
            fix = "lower the learning rates, such as train.lr"
            raise SmoothRLError(f"learning diverged, and {error}; {fix}") from None
        self._check_that_it_runs(head, trial)
        gate = self._evaluate(self._spec, head) if self._evaluate else None
        slot: Literal["canary", "current"] | None = None
        if gate is None or self._passes(head.version, gate):
            slot = "canary" if self._release.canary_share else "current"
        self._registry.publish(head, slot, self._record(parent, counters, gate))
        self._last = self._registry.record(head.version)

    def _check_that_it_runs(self, head: HeadVersion, trial: list[Decision]) -> None:
        acting = find_algorithm(self._train.algorithm).head(self._spec, head)  # which checks it
        try:
            for decision in trial:
                acting.output(decision)
        except Exception as error:
            problem = f"{type(acting).__name__} cannot run the weights {', '.join(head.tensors)}"
            raise SmoothRLError(
                f"{problem}, so they are not published: {describe(error)}"
            ) from error

    def _record(self, parent: int, counters: Counters, gate: Message | None) -> Message:
        """What the registry keeps about a version."""
        return {
            "parent": parent,
            "frames": counters.frames,
            "updates": counters.updates,
            "stale_episodes": counters.stale_episodes,
            "training": {
                "trials": len(self._recent),
                **{name: self._average(name) for name in ("success", "return")},
            },
            "gate": gate,
            "device": {
                "learner": self._train.device,
                "machine": platform.machine(),
                "robot": self._robot.name,
                "sim": self._robot.sim,
            },
            "note": self._release.note,
            "settings": secrets.hidden({"train": self._train.model_dump(mode="json")}),
        }

    def _passes(self, version: int, gate: Message) -> bool:
        """Against the best so far, so that small losses cannot add up."""
        for task, score in self._scores(gate).items():
            best = self._best.get(task, score)
            scale = 1.0 if self._train.reward == "success" else abs(best)
            if score < best - self._release.gate.tolerance * scale - 1e-9:
                where = f" in the task {task}" if task else ""
                scores = f"{score:.3g}{where}, and the best is {best:.3g}"
                self._emit(events.Notice(f"the gate rejected version {version}: {scores}"))
                return False
        self._raise_best(gate)
        return True

    def _scores(self, gate: Message) -> dict[str, float]:
        results = {"": gate, **gate.get("tasks", {})}
        return {task: result[self._measure] for task, result in results.items()}

    def _raise_best(self, gate: Message) -> None:
        for task, score in self._scores(gate).items():
            self._best[task] = max(score, self._best.get(task, score))

    def _average(self, measure: str) -> float:
        return statistics.fmean([episode[measure] for episode in self._recent] or [0])
