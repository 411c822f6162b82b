"""A run folder as a model: its base, and the current version of its head."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from smoothrl.control.answers import fault_in
from smoothrl.control.drift import Drift
from smoothrl.control.head import Applied, Head, Proposal, apply_head
from smoothrl.control.scheduler import Seam
from smoothrl.core.errors import InputError, RequestError, SmoothRLError
from smoothrl.core.protocols import Array
from smoothrl.policies.pipeline import Outcome, Pipeline
from smoothrl.policies.query import Query
from smoothrl.records.inference import Answer
from smoothrl.records.spec import HeadSpec
from smoothrl.run.verdict import verdict_of
from smoothrl.storage.run_folder import RunFolder

_POLL_SEC = 0.5  # between two looks for a new version


def check_servable(run: RunFolder) -> None:
    spec = run.spec()
    if spec and spec.visual_size:
        raise InputError(
            f"the head of {run.path} reads the newest pictures at every frame, and a server gets "
            f"one old picture a chunk; deploy it on the robot with 'smoothrl run {run.quoted}', "
            "which needs no PyTorch. To keep the base on this machine, serve the base itself and "
            "give the robot its address as model.path"
        )


class RegistryWatcher:
    """Follows the deployed version from a thread of its own. All workers share one."""

    def __init__(
        self,
        run: RunFolder,
        head_type: type[Head],
        say: Callable[[str], None],
        named: int | None = None,
    ) -> None:
        """A `named` version stays, whatever becomes of the run."""
        self._run = run
        self._registry = run.registry()
        self._say = say
        spec = run.spec()
        if spec is None:
            raise InputError(f"{run.path} has not started training yet; try again once it has")
        self._seen = verdict_of(run).deployed if named is None else named
        self.spec = spec
        self.head_type = head_type
        self.version = self._registry.load(self._seen)
        self._warn_if_unmeasured()
        if named is None:
            threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        while True:
            time.sleep(_POLL_SEC)
            try:
                revision = self._registry.revision
                self._registry.refresh()
                if revision != self._registry.revision:
                    self._take(verdict_of(self._run).deployed)
            except SmoothRLError as error:
                number = self.version.version if self.version else 0
                self._say(f"still serving version {number}: {error}")

    def _take(self, deployed: int) -> None:
        if deployed != self._seen:
            self._seen = deployed
            self.version = self._registry.load(deployed)
            self._say(f"serving version {deployed}")
            self._warn_if_unmeasured()

    def _warn_if_unmeasured(self) -> None:
        """A trial gives a head the newest state at every frame, and several samples."""
        chooses = (self.spec.base.candidates or 1) > 1
        if self.version and (self.head_type.is_reactive or chooses):
            self._say(
                f"warning: version {self.version.version} is served in a form that no trial "
                "measured, with one sample and one correction for each chunk, so the run's "
                f"verdict is not about it; measure it, or use 'smoothrl run {self._run.quoted}'"
            )


class CorrectedPolicy:
    """Decides as the robot would have. The head's memory is kept for each connection."""

    def __init__(
        self, pipeline: Pipeline, watcher: RegistryWatcher, max_drift: float | None
    ) -> None:
        self._pipeline = pipeline
        self._max_drift = max_drift
        self._watcher = watcher
        self.can_batch = pipeline.can_batch
        robot = watcher.spec.robot.declared
        self.declared = {**robot, "accepts_committed": True, "corrected": True}
        if indices := pipeline.declared.get("observation_delta_indices"):
            self.declared["observation_delta_indices"] = indices

    def infer(self, queries: Sequence[Query]) -> list[Outcome]:
        for query in queries:
            query.robot = self._watcher.spec.declared
            query.noise_scale = self._head_for(query).choices.get("base_noise", 1.0)
        outcomes: dict[Query, Outcome] = {}
        for query in queries:
            if error := self._settle_task(query):
                outcomes[query] = error
        asked = [query for query in queries if query not in outcomes]
        masks = {query: query.observation.pop("legal_actions", None) for query in asked}
        for query, answer in zip(asked, self._pipeline.infer(asked), strict=True):
            if not isinstance(answer, SmoothRLError):
                answer = self._correct(query, cast(Answer, answer), masks[query])
            outcomes[query] = answer
        return [outcomes[query] for query in queries]

    def _settle_task(self, query: Query) -> Outcome | None:
        """A client may give a task's name or its prompt. The base gets both, as in training."""
        reads = self._watcher.spec.reads
        if not reads.tasks:
            return None
        task = reads.task_of(query.observation)
        if task is None:
            return RequestError(f"'task' or 'prompt' must name one of {', '.join(reads.tasks)}")
        prompt = {"prompt": reads.tasks[task]} if reads.tasks[task] else {}
        query.observation |= {"task": task, **prompt}
        return None

    def _head_for(self, query: Query) -> Head:
        """A client that marks its episodes keeps one version for the whole of each."""
        memory = query.memory
        if query.first:
            memory.clear()
            memory["is_marked"] = True
        watcher = self._watcher
        newest = self._watcher.version
        if "head" not in memory or not (memory["version"] is newest or memory.get("is_marked")):
            memory["version"] = newest
            memory["head"] = watcher.head_type(watcher.spec, newest)
        head: Head = memory["head"]
        return head

    def _correct(self, query: Query, answer: Answer, legal: Any) -> Outcome:
        memory = query.memory
        committed = query.committed
        head: Head = memory["head"]
        spec = head.spec
        shape = (spec.budget, len(spec.residual_bound))
        if committed is not None and committed.shape != shape:
            found = f"'committed_actions' has shape {committed.shape}"
            return RequestError(f"{found}, and the head takes {shape}")
        if fault := fault_in(answer, query.observation, spec):
            return RequestError(fault) if "state" in fault else SmoothRLError(fault)

        is_mask = np.shape(legal) == (spec.choices,) and np.any(legal)
        if spec.choices and legal is not None and not is_mask:
            return RequestError(f"'legal_actions' must be {spec.choices} flags, not all 0")
        return self._apply(head, query, answer, legal)

    def _apply(self, head: Head, query: Query, answer: Answer, legal: Any) -> Outcome:
        """The corrected chunk. Its last two rows to run are kept, for the next chunk's seam."""
        memory = query.memory
        committed = query.committed
        spec = head.spec
        earlier = memory.get("decision")
        seam = None
        if earlier:
            # Without committed actions, nothing says where the client is in the last chunk.
            row = len(answer["actions"]) if committed is None else spec.budget
            seam = Seam(row, *memory["lead_in"])
        frame = int(committed is not None)
        proposal = Proposal(answer, query.observation, frame, committed, seam, earlier, legal=legal)
        applied = apply_head(head, proposal)
        decision = applied.decision
        actions = decision.reference.copy()
        correction = applied.correction
        if self._max_drift and spec.corrects:
            drift = memory.setdefault("drift", Drift(spec, self._max_drift, head.reach))
            actions[spec.budget :], correction = _within(drift, applied, spec)
        last_two = [max(0, spec.stride - 2), spec.stride - 1]
        memory["lead_in"] = actions[spec.budget :][last_two], correction[last_two]
        memory["decision"] = decision
        decision.observation = {}
        actions[spec.budget :] += correction
        if committed is not None:
            actions[: spec.budget] = committed
        nothing = {"features": np.zeros(0), "embeddings": np.zeros(0), "logprob": None}
        return {**nothing, "actions": spec.space.canonical(actions), "version": head.version}


def _within(drift: Drift, applied: Applied, spec: HeadSpec) -> tuple[Array, Array]:
    """The limited reference and correction (H - budget, A). The client is taken to run a stride."""
    own = applied.own[spec.budget :]
    reference = applied.decision.reference[spec.budget :]
    drift.take_over(applied.own, spec.budget)
    reference, correction = drift.limited(own, reference, applied.correction)
    for row in range(spec.stride):
        drift.advance(own[row], reference[row] + correction[row])
    return reference, correction
