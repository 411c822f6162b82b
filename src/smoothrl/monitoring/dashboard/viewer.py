"""The dashboard's routes for episodes: the list, and one of them frame by frame."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from smoothrl.algorithms.table import head_type
from smoothrl.core.errors import InputError, RequestError, SmoothRLError
from smoothrl.core.protocols import Array, Message
from smoothrl.monitoring.analysis import attention, explanation
from smoothrl.monitoring.analysis.history import History
from smoothrl.monitoring.charts.panels import Critic
from smoothrl.monitoring.charts.side_by_side import SideBySide
from smoothrl.monitoring.dashboard import pages
from smoothrl.perception import images
from smoothrl.perception.encoder import Encoder
from smoothrl.records.assignment import EXPLORING, blind_version
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.records.mark import Verdict, verdict_in
from smoothrl.run.pairs import telling_trials
from smoothrl.storage.mcap_episode import has_its_end
from smoothrl.storage.run_folder import newest_final

# From a set and a number to the simulation's `pictures`, each a frame and a JPEG, and a `note`.
Render = Callable[[str, int], Message]

_PAGE = 12  # episodes of the list
_SIDE = 640  # pixels, at most, of a picture that is sent
_LISTED = ("index", "version", "env_return", "ticks", "robot", "task")
_Value = Annotated[float, Field(ge=-1e300, le=1e300)]  # so that a range has a finite length
_RANGES = TypeAdapter(dict[str, tuple[_Value, _Value]])
_FILTERS: dict[str, Callable[[EpisodeSummary], Any]] = {
    "succeeded": lambda row: row.has_outcome and row.success,
    "failed": lambda row: row.has_outcome and not row.success,
    "troubled": lambda row: _trouble(row) or row.ending == "cut_short",
}


class Viewer:
    """Serves a run's episodes, and keeps the last few that were opened in memory."""

    def __init__(self, history: Callable[[], History], render: Render) -> None:
        self._history = history
        # Two episodes are open at once. One is read at a time, however many pages ask.
        self._read = lru_cache(3)(self._read_episode)
        self._reading = threading.Lock()
        self._judge = lru_cache(3)(self._ask_critic)
        self._render = lru_cache(8)(render)
        self._encoders: dict[int, Encoder] = {}

    def routes(self) -> list[Route]:
        readers = ThreadPoolExecutor(2)
        return [
            pages.route("/dashboard/episodes", self._list, readers),
            pages.route("/dashboard/episode", self._episode, readers),
            pages.route("/dashboard/plots", self._plots, readers),
            pages.route("/dashboard/picture", self._picture, readers),
            pages.route("/dashboard/rendering", self._rendering, ThreadPoolExecutor(1)),
        ]

    def _list(self, request: Request) -> Response:
        """The newest first, from the number `from` down."""
        asked = request.query_params
        name = asked.get("set", "")
        is_wanted = _FILTERS.get(asked.get("only", ""), bool)
        rows = self._rows(name)
        hidden = self._hidden(name, rows)
        rows = [row for row in reversed(rows) if is_wanted(row) and row.index not in hidden]
        first = pages.number(request, "from") if "from" in asked else float("inf")
        skip = sum(row.index > first for row in rows)
        recordings = self._history().run.recordings(name)
        by_success = self._history().is_by_success(name)
        listed = []
        for row in rows[skip : skip + _PAGE]:
            is_whole = has_its_end(recordings.file(row.index))
            entry = {key: getattr(row, key) for key in _LISTED}
            entry["outcome"] = _outcome(row, by_success) if is_whole else "damaged"
            entry["trouble"] = _trouble(row)
            listed.append(entry)
        older = rows[skip + _PAGE].index if skip + _PAGE < len(rows) else None
        newer = rows[max(0, skip - _PAGE)].index if skip else None
        return pages.as_json(
            {"rows": listed, "older": older, "newer": newer, "is_near": skip <= _PAGE}
        )

    def _episode(self, request: Request) -> Response:
        name, row = self._chosen(request)
        about = {
            "set": name,
            "index": row.index,
            "version": row.version,
            "robot": row.robot,
            "task": row.task,
            "partners": self._partners(name, row),
            "verdict": verdict_in(row),
            "first": self._first_verdict(name, row),
        }
        try:
            episode = self._with_frames(name, row.index)
        except InputError as error:
            return pages.as_json(about | {"outcome": "damaged", "findings": [str(error)]})
        history = self._history()
        critic = self._critic(name, row)
        chances = critic.values if critic.is_chance else []
        findings = list(explanation.findings(episode, row, self._bound(), chances))
        outcome = _outcome(row, history.is_by_success(name))
        if episode.damage:
            outcome = "damaged"
            findings.insert(0, episode.damage)
        views = episode.views()
        is_filmed = any(len(seen) > 1 for seen in views.values())
        content = {
            "frames": len(episode.frames),
            "outcome": outcome,
            "findings": findings,
            "cameras": {camera: [frame for frame, _ in seen] for camera, seen in views.items()},
            "head_cameras": _head_cameras(episode),
            "has_lost_images": episode.has_lost_images,
            "may_render": history.config.environment.is_ours and not is_filmed,
        }
        return pages.as_json(about | content)

    def _first_verdict(self, name: str, row: EpisodeSummary) -> Verdict | None:
        """None unless it has been changed."""
        recordings = self._history().run.recordings(name)
        first = recordings.first_verdict(row.index) if recordings.marks.of(row.index) else None
        return None if first == verdict_in(row) else first

    def _plots(self, request: Request) -> Response:
        """Of the episode `a`, and of `b` if there is one. Each is given as SET/NUMBER."""
        asked = request.query_params
        try:
            ranges = _RANGES.validate_json(asked.get("ranges", "{}"))
        except ValidationError:
            raise RequestError("'ranges' must be those of an earlier answer", 400) from None
        chosen = [self._named(asked.get("a", ""))]
        if "b" in asked:
            chosen.append(self._named(asked["b"]))
        plots = SideBySide([self._with_frames(name, row.index) for name, row in chosen], ranges)
        groups = plots.groups([self._critic(name, row) for name, row in chosen], self._bound())
        return pages.as_json({"groups": groups, "frames": plots.frames, "ranges": plots.ranges})

    def _picture(self, request: Request) -> Response:
        name, row = self._chosen(request)
        camera = request.query_params.get("camera", "")
        number = pages.number(request, "number")
        if "rendered" in request.query_params:
            return _jpeg(_nth(self._render(name, row.index)["pictures"], number)[1])
        episode = self._open(name, row.index)
        if "head" in request.query_params:
            return _jpeg(self._as_the_head_saw(episode, camera, number))
        _, picture = _nth(episode.views().get(camera, []), number)
        is_bgr = episode.labels.get("color_order") == "bgr" and camera != "render"
        return _jpeg(images.thumbnail(np.asarray(picture), _SIDE, is_bgr))

    def _as_the_head_saw(self, episode: Episode, camera: str, number: int) -> bytes:
        pictures = [frame.reduced[camera] for frame in episode.frames if camera in frame.reduced]
        return attention.drawn(_nth(pictures, number), camera, self._encoder(episode.version))

    def _encoder(self, version: int) -> Encoder | None:
        """Only the latest two are kept, for two episodes side by side."""
        encoder = self._encoders.get(version)
        if encoder is None:
            encoder = attention.encoder_of(self._history().run, version)
        if encoder:
            self._encoders = dict([*self._encoders.items(), (version, encoder)][-2:])
        return encoder

    def _rendering(self, request: Request) -> Response:
        name, row = self._chosen(request)
        film = self._render(name, row.index)
        return pages.as_json({"frames": [seq for seq, _ in film["pictures"]], "note": film["note"]})

    def _rows(self, name: str) -> list[EpisodeSummary]:
        history = self._history()
        with history.guard:
            history.refresh()
            if not history.sets.get(name):
                raise RequestError(f"there are no recordings called {name[:64]!r}", 404)
            return list(history.sets[name])

    def _chosen(self, request: Request) -> tuple[str, EpisodeSummary]:
        name = request.query_params.get("set", "")
        return name, self._row(name, pages.number(request, "index"))

    def _named(self, episode: str) -> tuple[str, EpisodeSummary]:
        name, _, index = episode.rpartition("/")
        return name, self._row(name, pages.whole_number(index, "index"))

    def _row(self, name: str, index: int) -> EpisodeSummary:
        rows = self._rows(name)
        if index >= len(rows):
            raise RequestError(f"{name} has the episodes 0 to {len(rows) - 1}", 404)
        if index in self._hidden(name, rows):
            raise RequestError("this trial is hidden until the other of its pair has run", 404)
        return rows[index]

    def _hidden(self, name: str, rows: list[EpisodeSummary]) -> set[int]:
        """The operator must not learn which side runs next."""
        is_blind = blind_version(name) and self._history().run.is_in_use()
        return telling_trials(rows) if is_blind else set()

    def _open(self, name: str, index: int) -> Episode:
        with self._reading:
            episode = self._read(name, index)
        return self._history().run.recordings(name).as_marked(episode)

    def _with_frames(self, name: str, index: int) -> Episode:
        episode = self._open(name, index)
        if not episode.frames:
            raise InputError(episode.damage or "it has no frame")
        return episode

    def _read_episode(self, name: str, index: int) -> Episode:
        run = self._history().run
        episode = run.recordings(name).read_as_judged(index)
        spec = run.spec()
        if spec and episode.decisions and not episode.labels:  # before format 3
            episode.labels = run.declared()
            seen = episode.decisions[0].observation
            names = spec.reads.labels(seen, episode.labels.get("state_names", ()))
            episode.labels["state_names"] = names
        return episode

    def _bound(self) -> Array:
        """Of a correction. It is empty if the run's heads make none."""
        spec = self._history().run.spec()
        return np.array(spec.residual_bound if spec and spec.corrects else ())

    def _critic(self, name: str, row: EpisodeSummary) -> Critic:
        """The base has no critic, so the current version judges its episodes."""
        return self._judge(name, row.index, row.version or self._history().registry.current)

    def _ask_critic(self, name: str, index: int, version: int) -> Critic:
        history = self._history()
        is_chance = history.config.train.reward == "success"
        values = []
        with contextlib.suppress(SmoothRLError, ValueError):  # such as a head that is missing
            if stored := history.run.registry().load(version):
                kind = head_type(history.config.train.algorithm, stored.spec)
                head = kind(stored.spec, stored)
                values = explanation.values_of(self._open(name, index), head, is_chance)
        return Critic(version, is_chance, values)

    def _partners(self, name: str, row: EpisodeSummary) -> list[Message]:
        """To put beside it: the other policy from its start, or the other outcome."""
        history = self._history()
        with history.guard:
            sets = {key: history.trials(key) for key in history.sets}
        found = []
        other = newest_final(key for key in sets if sets[key]) if name == "base" else "base"
        if other and name not in EXPLORING:
            same = next((one for one in sets.get(other, ()) if one.number == row.number), None)
            if same and self._have_one_seed(name, row.index, other, same.index):
                policy = "the base" if other == "base" else "the final head"
                text = f"{policy} from the same start"
                found.append({"text": text, "set": other, "index": same.index})
        opposite = [one for one in sets.get(name, ()) if one.success != row.success]
        if opposite and row.has_outcome:
            nearest = min(opposite, key=lambda one: abs(one.index - row.index))
            text = "a success" if nearest.success else "a failure"
            found.append({"text": text, "set": name, "index": nearest.index})
        return found

    def _have_one_seed(self, name: str, index: int, other: str, other_index: int) -> bool:
        try:
            partner = self._history().run.recordings(other).read(other_index, observations=False)
            return partner.seed == self._open(name, index).seed
        except InputError:
            return False


def _nth(pictures: list[Any], number: int) -> Any:
    if number >= len(pictures):
        raise RequestError("the episode has no such picture", 404)
    return pictures[number]


def _jpeg(data: bytes) -> Response:
    return Response(data, headers=pages.HEADERS, media_type="image/jpeg")


def _head_cameras(episode: Episode) -> dict[str, list[int]]:
    """For each camera, the frames at which the head had a picture from it."""
    frames: dict[str, list[int]] = {}
    for frame in episode.frames:
        for camera in frame.reduced:
            frames.setdefault(camera, []).append(frame.seq)
    return frames


def _outcome(row: EpisodeSummary, by_success: bool) -> str:
    if not row.ticks:
        return "damaged"
    if row.ending not in TRIAL_ENDINGS:
        return row.ending.replace("_", " ")
    if row.success:
        return "success"
    if row.is_unscored:
        return "unscored"
    return "failure" if by_success else "ended"


def _trouble(row: EpisodeSummary) -> int:
    return row.late_chunks + row.missed_ticks + row.starved_ticks
