"""`train.demos` as episodes, which an algorithm reads as it does the robot's."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from smoothrl import demos
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array, Message
from smoothrl.records import events
from smoothrl.records.episode import Decision, Episode, Frame
from smoothrl.records.inference import InferenceReply, InferenceRequest
from smoothrl.records.spec import HeadSpec
from smoothrl.training.vision.shown import clips_of
from smoothrl.training.vision.vision import Vision

# Loads the base, and returns what answers a robot's request.
OpenBase = Callable[[], Callable[[Message], Message]]


class Demonstrations:
    """They are read and checked at once. The base is asked only if the head reads its features."""

    def __init__(
        self, paths: Sequence[str], spec: HeadSpec, open_base: OpenBase, emit: events.Emit
    ) -> None:
        self._spec = spec
        self._open_base = open_base
        self._shown = demos.read_for(spec, paths)
        emit(events.Notice(demos.described(self._shown)))
        self.clips, lack = clips_of(self._shown, spec)
        for text in (*demos.doubts(self._shown, spec), lack):
            if text:
                emit(events.Warning(text))
        self._episodes: list[Episode] = []

    @property
    def are_usable(self) -> bool:
        """Not by a head that sees, if they have no pictures to give it."""
        return bool(self.clips or not self._spec.visual_size)

    def episodes(self, vision: Vision | None) -> Iterator[Episode]:
        if not self.are_usable:
            return
        if not self._episodes:
            infer = self._open_base() if self._spec.reads_base else None
            self._episodes = [self._episode(shown, i, infer) for i, shown in enumerate(self._shown)]
        for i, episode in enumerate(self._episodes):
            if vision:
                vision.encode_demo(episode, self.clips[i])
            yield episode

    def _episode(
        self, shown: demos.Demonstration, index: int, infer: Callable[[Message], Message] | None
    ) -> Episode:
        """As if the base had proposed just what was done, at the run's own timing."""
        spec = self._spec
        actions = spec.space.clip(spec.space.aligned(shown.actions))
        states = demos.head_states(shown, spec)
        episode = Episode(
            index=index,
            seed=0,
            version=0,
            started_unix_ns=0,
            task=shown.task,
            ending="terminated",
            success=shown.success,
        )
        starts = range(0, max(1, len(actions) - spec.budget), spec.stride)
        episode.decisions = [self._decision(start, states[start], actions) for start in starts]
        if infer:
            self._add_features(episode.decisions, shown, starts, infer)
        for t, (state, action) in enumerate(zip(states, actions, strict=True)):
            chunk = max(0, t - spec.budget) // spec.stride * spec.stride
            frame = Frame(t, 0, 0, "policy", chunk, t - chunk, action, action, action, 0)
            frame.state = None if shown.held[t] else state
            episode.frames.append(frame)
        return episode

    def _decision(self, start: int, state: Array, actions: Array) -> Decision:
        """Its chunk is the actions from frame `start` on, and nothing corrected it."""
        spec = self._spec
        rows = actions[start : start + spec.budget + 2 * spec.stride]
        nothing = np.zeros_like(actions[0])
        return Decision(
            frame=start,
            latency_ns=0,
            state=state,
            features=nothing[:0],
            committed=rows[np.minimum(np.arange(spec.budget), len(rows) - 1)],
            reference=rows,
            previous=nothing,
            history=nothing,
            correction=nothing,
        )

    def _add_features(
        self,
        decisions: list[Decision],
        shown: demos.Demonstration,
        starts: range,
        infer: Callable[[Message], Message],
    ) -> None:
        """Ask the base what it makes of each decision's observation."""
        spec = self._spec
        observations = _with_history(shown, starts, list(spec.base.history_ages))
        for decision in decisions:
            observation, history = next(observations)
            request = InferenceRequest(
                id=0,
                observation=observation,
                committed=spec.space.canonical(decision.committed) if decision.frame else None,
                robot=spec.declared,
                space=spec.space.record(),
                history=history,
                seed=decision.frame,
                at_rest=True,
            )
            reply = InferenceReply.read(infer(request.record()))
            if reply.answer is None:
                raise InputError(f"train.demos: on {shown.source}, {reply.error}")
            decision.features = reply.answer["features"]
            decision.embeddings = reply.answer["embeddings"]


def _with_history(
    shown: demos.Demonstration, starts: range, ages: list[int]
) -> Iterator[tuple[Message, list[Message]]]:
    """Each start's `observation` and `history`. Only frames that are still needed are kept."""
    frames = sorted({max(0, start - age) for start in starts for age in (*ages, 0)})
    kept: dict[int, Message] = {}
    for frame, observation in zip(frames, shown.observations(frames), strict=True):
        kept = {at: seen for at, seen in kept.items() if at >= frame - max(ages, default=0)}
        kept[frame] = observation
        if frame in starts:
            yield observation, [kept[max(0, frame - age)] for age in ages]
