"""Which row of which chunk runs at each frame."""

from dataclasses import dataclass, field, replace

import numpy as np

from smoothrl.control.drift import Drift
from smoothrl.core.protocols import Array
from smoothrl.core.timing import Timing
from smoothrl.records.actions import ActionSpace
from smoothrl.records.episode import Controller


@dataclass(eq=False, slots=True)
class Request:
    """The call for the chunk whose row 0 belongs to `frame`."""

    id: int
    frame: int
    committed: Array | None  # (budget, A); None for an episode's first chunk
    offset: Array | float = 0.0  # a person's, when it left


@dataclass(eq=False, slots=True)
class Command:
    """What should run at one frame."""

    controller: Controller
    chunk: int | None
    row: int | None
    reference: Array  # (A,)
    correction: Array  # (A,)
    proposed: Array = field(init=False)

    def __post_init__(self) -> None:
        self.proposed = self.reference + self.correction


@dataclass(eq=False, slots=True)
class Seam:
    """The row at which a chunk takes over, and the two frames (2, A) that run just before it."""

    row: int
    reference: Array
    correction: Array
    foreseen: Array | None = None  # (A,): the last committed action, as it stood at the request


@dataclass(eq=False, slots=True)
class _Chunk:
    frame: int
    first_frame: int  # from which it may run
    reference: Array  # (H, A)
    correction: Array  # (H, A)
    absorbed: Array | float  # the part of a person's offset that the reference has in it
    own: Array  # (H, A): the base's rows, before the seam was smoothed


class Scheduler:
    """A pure state machine. At each frame: `request`, then `command`, then `advance`.

    `accept` may come at any time between those. Frames are counted, never timed.
    """

    def __init__(self, timing: Timing, space: ActionSpace) -> None:
        self._timing = timing
        self._first_reserve = timing.execution.stop
        self._space = space
        self._next_id = 0
        self.absorbs_offsets = False  # a chunk goes on from the committed actions
        self.reset()

    def reset(self) -> None:
        """Begin an episode."""
        self.frame = 0
        self.late_chunks = 0
        self.drift: Drift | None = None  # of an episode in which a head corrects
        self._running: _Chunk | None = None  # the chunk that the drift has last been told of
        self._last_executed = np.zeros(len(self._space.low), np.float32)
        self.void()

    def void(self) -> None:
        """Forget every scheduled row, and refuse every reply still in flight."""
        self._oldest_wanted = self._next_id
        self._chunks: list[_Chunk] = []  # the running one, then any that came early
        self._awaited: int | None = None  # the frame of the newest unanswered request
        self.offset = np.zeros_like(self._last_executed)  # by which a person has moved the plan
        self.is_shifted = False  # if not, that is zero
        self._command: Command | None = None  # this frame's, once it has been worked out
        self._recent = [self.command()] * 2
        if self.drift:
            self.drift.restart()

    def shift(self, nudge: Array) -> None:
        """Move every row that is scheduled, or in flight, by (A,). Only some kinds add up."""
        nudge = np.where(self._space.accumulates, nudge, np.float32(0))
        self.offset = self.offset + nudge
        self.is_shifted = True
        if self.drift:
            self.drift.shift(nudge)
        self._command = None
        self._recent = [replace(c, reference=c.reference + nudge) for c in self._recent]

    def request(self) -> Request | None:
        """The request that leaves at this frame, if one does."""
        if self.frame % self._timing.stride:
            return None
        self._awaited = self.frame
        return self.look_ahead()

    def look_ahead(self) -> Request:
        """A request for this frame, whether or not one is due."""
        request_id = self._next_id
        self._next_id += 1
        if self.frame == 0:
            return Request(request_id, 0, None)
        return Request(request_id, self.frame, self._committed(), self.offset)

    @property
    def will_wait(self) -> bool:
        """Whether this frame waits for a chunk of its own: an episode's first, or at budget 0."""
        timing = self._timing
        return self.frame == 0 or (timing.budget == 0 and self.frame % timing.stride == 0)

    @property
    def must_wait(self) -> bool:
        """Whether that chunk has been asked for, and has not come."""
        return self._awaited == self.frame and self.will_wait

    def wants(self, request: Request) -> bool:
        """False once the request was voided or answered, or a newer one was."""
        return request.id >= self._oldest_wanted

    def seam(self, request: Request) -> Seam | None:
        """What the request's chunk follows. An episode's first follows nothing."""
        if request.frame == 0:
            return None
        start = max(request.frame + self._timing.budget, self.frame)
        before = list(self._recent)
        for frame in range(self.frame, start):
            last = before[-1].proposed if frame > self.frame else self._last_executed
            before.append(self._command_at(frame, last))
        reference = np.array([command.reference for command in before[-2:]])
        if self.is_shifted:
            reference -= self.offset - self._absorbed(request)  # which the chunk gets when it runs
        correction = np.array([c.correction for c in before[-2:]])
        committed = request.committed
        foreseen = committed[-1] if committed is not None and len(committed) else None
        return Seam(start - request.frame, reference, correction, foreseen)

    def accept(
        self, request: Request, reference: Array, correction: Array, own: Array | None = None
    ) -> None:
        """Schedule a reference (H, A), with a correction (N, A) from its execution region on.

        Later rows keep the last correction. `own` has the base's rows, if the reference differs.
        """
        if not self.wants(request):
            return
        corrections = np.zeros(reference.shape, reference.dtype)
        budget = self._timing.budget
        _fill(corrections[budget:], correction)
        first_frame = 0 if request.frame == 0 else request.frame + budget
        if own is None:
            own = reference
        absorbed = self._absorbed(request)
        chunk = _Chunk(request.frame, first_frame, reference.copy(), corrections, absorbed, own)
        self._chunks = [*self._chunks[-1:], chunk]
        self._oldest_wanted = request.id + 1
        self._command = None
        if self._awaited == request.frame:
            self._awaited = None

    def is_due(self, request: Request) -> bool:
        """Whether its chunk's rows may run from this frame."""
        return request.frame == 0 or self.frame >= request.frame + self._timing.budget

    def newest_row(self) -> int | None:
        """The row of the newest chunk that runs at this frame, if one does."""
        chunk = self._chunk_at(self.frame)
        return self.frame - chunk.frame if chunk and chunk is self._chunks[-1] else None

    def revise(self, correction: Array) -> None:
        """Replace that chunk's correction from this frame on. Later rows keep the last."""
        chunk = self._chunks[-1]
        self._command = None
        _fill(chunk.correction[self.frame - chunk.frame :], correction)

    def limit(self) -> None:
        """Hold the corrections from this frame on to what they may add up to."""
        chunk = self._chunk_at(self.frame)
        if not (chunk and self.drift):
            return
        row = self.frame - chunk.frame
        if chunk is not self._running:
            self._running = chunk
            standing = self._recent[-1].proposed if self.frame else None
            self.drift.take_over(self._shifted(chunk.own, chunk), row, standing)
        rows = slice(row, None)
        chunk.reference[rows], chunk.correction[rows] = self.drift.limited(
            chunk.own[rows], chunk.reference[rows], chunk.correction[rows]
        )
        self._command = None

    def command(self) -> Command:
        if self._command is None:
            self._command = self._command_at(self.frame, self._last_executed)
        return self._command

    def hold(self) -> Command:
        return self._hold(self._last_executed)

    def advance(self, executed: Array) -> None:
        """End this frame, given the action (A,) that really ran."""
        newest = self._chunks[-1].frame if self._chunks else None
        due = self.frame - self._timing.budget  # the request whose chunk should take over now
        if due > 0 and due % self._timing.stride == 0 and newest is not None and newest < due:
            self.late_chunks += 1
        command = self.command()
        chunk = self._running
        if self.drift and chunk and command.row is not None:
            self.drift.advance(self._shifted(chunk.own[command.row], chunk), command.proposed)
        self._recent = [self._recent[-1], command]
        self._last_executed = self._space.nearest(executed, self._recent[-1].proposed)
        self.frame = self.frame + 1
        self._command = None

    def _committed(self) -> Array:
        """(budget, A): what is to run from this frame on."""
        budget = self._timing.budget
        chunk = self._chunk_at(self.frame)
        if chunk and chunk is self._chunks[-1]:
            first = self.frame - chunk.frame
            rows = slice(first, first + budget)
            if rows.stop <= len(chunk.reference):
                return self._shifted(chunk.reference[rows], chunk) + chunk.correction[rows]
        committed = np.empty((budget, len(self._space.low)), np.float32)
        last = self._last_executed
        for i in range(budget):
            last = self._command_at(self.frame + i, last).proposed
            committed[i] = last
        return committed

    def _shifted(self, rows: Array, chunk: _Chunk) -> Array:
        return rows + (self.offset - chunk.absorbed) if self.is_shifted else rows

    def _absorbed(self, request: Request) -> Array | float:
        return request.offset if self.absorbs_offsets else 0.0

    def _chunk_at(self, frame: int) -> _Chunk | None:
        for chunk in reversed(self._chunks):
            if chunk.first_frame <= frame < chunk.frame + len(chunk.reference):
                return chunk
        return None

    def _hold(self, last: Array) -> Command:
        still = self._space.held(last)
        return Command("hold", None, None, still, np.zeros_like(still))

    def _command_at(self, frame: int, last: Array) -> Command:
        chunk = self._chunk_at(frame)
        if chunk is None:
            return self._hold(last)
        row = frame - chunk.frame
        controller: Controller = "policy" if row < self._first_reserve else "reserve"
        reference = self._shifted(chunk.reference[row], chunk)
        return Command(controller, chunk.frame, row, reference, chunk.correction[row])


def held(correction: Array, rows: int) -> Array:
    """(N, A) to (rows, A). Rows past the last keep its value."""
    whole = np.empty((rows, *correction.shape[1:]), correction.dtype)
    _fill(whole, correction)
    return whole


def _fill(rows: Array, correction: Array) -> None:
    rows[:] = correction[-1]
    rows[: len(correction)] = correction[: len(rows)]
