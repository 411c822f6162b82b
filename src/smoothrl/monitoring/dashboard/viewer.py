"""The dashboard's routes for episodes: the list, and one of them frame by frame."""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from smoothrl.algorithms.table import head_type
from smoothrl.core.errors import InputError, RequestError, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis import attention, explanation
from smoothrl.monitoring.analysis.history import History
from smoothrl.monitoring.dashboard import pages
from smoothrl.perception import images
from smoothrl.perception.encoder import Encoder
from smoothrl.records.assignment import EXPLORING
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.storage.mcap_episode import has_its_end
from smoothrl.storage.run_folder import newest_final

# From a set and a number to the simulation's `pictures`, each a frame and a JPEG, and a `note`.
Render = Callable[[str, int], Message]

_PAGE, _MOST_FRAMES, _MOST_CHOICES, _MOST_PLOTS, _SIDE = 12, 4000, 400, 64, 640
_FILTERS: dict[str, Callable[[EpisodeSummary], Any]] = {
    "succeeded": lambda row: row.has_outcome and row.success,
    "failed": lambda row: row.has_outcome and not row.success,
    "troubled": lambda row: _trouble(row) or row.ending == "cut_short",
}


class Viewer:
    def __init__(self, history: Callable[[], History], render: Render) -> None:
        self._history = history
        # Two episodes are open at once. One is read at a time, however many pages ask.
        self._read, self._reading = lru_cache(3)(self._read_episode), threading.Lock()
        self._render = lru_cache(8)(render)
        self._encoders: dict[int, Encoder] = {}

    def routes(self) -> list[Route]:
        readers, renderer = ThreadPoolExecutor(2), ThreadPoolExecutor(1)
        answers = {"episodes": self._list, "episode": self._episode, "picture": self._picture}
        own = [pages.route(f"/dashboard/{name}", answers[name], readers) for name in answers]
        return [*own, pages.route("/dashboard/rendering", self._rendering, renderer)]

    def _list(self, request: Request) -> Response:
        """The newest first, from the number `from` down."""
        asked = request.query_params
        rows = self._rows(name := asked.get("set", ""))
        rows = list(filter(_FILTERS.get(asked.get("only", ""), bool), reversed(rows)))
        first = pages.number(request, "from") if "from" in asked else float("inf")
        skip, recordings = (
            sum(row.index > first for row in rows),
            self._history().run.recordings(name),
        )
        by_success = self._history().is_by_success(name)
        listed = [
            {
                key: getattr(row, key)
                for key in ("index", "version", "env_return", "ticks", "robot", "task")
            }
            | {"outcome": _outcome(row, by_success), "trouble": _trouble(row)}
            | ({} if has_its_end(recordings.file(row.index)) else {"outcome": "damaged"})
            for row in rows[skip : skip + _PAGE]
        ]
        older = rows[skip + _PAGE].index if skip + _PAGE < len(rows) else None
        newer = rows[max(0, skip - _PAGE)].index if skip and rows else None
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
        }
        about["partners"] = self._partners(name, row)
        try:
            episode = self._open(name, row.index)
            if not episode.frames:
                raise InputError(episode.damage or "it has no frame")
        except InputError as error:
            return pages.as_json(about | {"outcome": "damaged", "findings": [str(error)]})
        history = self._history()
        spec, is_chance = history.run.spec(), history.config.train.reward == "success"
        critic = row.version or history.registry.current
        values = self._values(episode, critic, is_chance)
        bound = np.array(spec.residual_bound if spec and spec.corrects else ())
        found = explanation.findings(episode, row, bound, values if is_chance else [])
        views = episode.views()
        is_filmed = any(len(seen) > 1 for seen in views.values())
        return pages.as_json(
            about
            | _series(episode)
            | {
                "outcome": "damaged"
                if episode.damage
                else _outcome(row, history.is_by_success(name)),
                "findings": [*filter(None, [episode.damage]), *found],
                "critic": {"version": critic, "is_chance": is_chance, "values": values},
                "choices": _choices(episode),
                "bound": bound,
                "cameras": {name: [frame for frame, _ in seen] for name, seen in views.items()},
                "head_cameras": _head_cameras(episode),
                "has_lost_images": episode.has_lost_images,
                "may_render": history.config.environment.is_ours and not is_filmed,
            }
        )

    def _picture(self, request: Request) -> Response:
        name, row = self._chosen(request)
        camera, number = request.query_params.get("camera", ""), pages.number(request, "number")
        if "head" in request.query_params:
            return _jpeg(self._as_the_head_saw(self._open(name, row.index), camera, number))
        if "rendered" in request.query_params:
            seen = self._render(name, row.index)["pictures"]
        else:
            seen = (episode := self._open(name, row.index)).views().get(camera, [])
        if number >= len(seen):
            raise RequestError("the episode has no such picture", 404)
        if not isinstance(picture := seen[number][1], bytes):
            is_bgr = episode.labels.get("color_order") == "bgr" and camera != "render"
            picture = images.thumbnail(np.asarray(picture), _SIDE, is_bgr)
        return _jpeg(picture)

    def _as_the_head_saw(self, episode: Episode, camera: str, number: int) -> bytes:
        pictures = [frame.reduced[camera] for frame in episode.frames if camera in frame.reduced]
        if number >= len(pictures):
            raise RequestError("the episode has no such picture", 404)
        return attention.drawn(pictures[number], camera, self._encoder(episode.version))

    def _encoder(self, version: int) -> Encoder | None:
        """Only the latest two are kept, for two episodes side by side."""
        if (encoder := self._encoders.get(version)) is None:
            encoder = attention.encoder_of(self._history().run, version)
        if encoder:
            self._encoders = dict([*self._encoders.items(), (version, encoder)][-2:])
        return encoder

    def _rendering(self, request: Request) -> Response:
        name, row = self._chosen(request)
        film = self._render(name, row.index)
        return pages.as_json({"frames": [seq for seq, _ in film["pictures"]], "note": film["note"]})

    def _rows(self, name: str) -> list[EpisodeSummary]:
        with (history := self._history()).guard:
            history.refresh()
            if not history.sets.get(name):
                raise RequestError(f"there are no recordings called {name[:64]!r}", 404)
            return list(history.sets[name])

    def _chosen(self, request: Request) -> tuple[str, EpisodeSummary]:
        name, index = request.query_params.get("set", ""), pages.number(request, "index")
        if index >= len(rows := self._rows(name)):
            raise RequestError(f"{name} has the episodes 0 to {len(rows) - 1}", 404)
        return name, rows[index]

    def _open(self, name: str, index: int) -> Episode:
        with self._reading:
            return self._read(name, index)

    def _read_episode(self, name: str, index: int) -> Episode:
        run = self._history().run
        episode, spec = run.recordings(name).read_as_judged(index), run.spec()
        if spec and episode.decisions and not episode.labels:  # before format 3
            episode.labels, seen = run.declared(), episode.decisions[0].observation
            names = spec.reads.labels(seen, episode.labels.get("state_names", ()))
            episode.labels["state_names"] = names
        return episode

    def _values(self, episode: Episode, version: int, is_chance: bool) -> list[tuple[int, float]]:
        history = self._history()
        with contextlib.suppress(SmoothRLError, ValueError):  # such as a head that is missing
            if head := history.run.registry().load(version):
                kind = head_type(history.config.train.algorithm, head.spec)
                return explanation.values_of(episode, kind(head.spec, head), is_chance)
        return []

    def _partners(self, name: str, row: EpisodeSummary) -> list[Message]:
        """To put beside it: the other policy from its start, or the other outcome."""
        with (history := self._history()).guard:
            sets, found = {key: history.trials(key) for key in history.sets}, []
        other = newest_final(key for key in sets if sets[key]) if name == "base" else "base"
        if name not in EXPLORING and other:
            same = next((one for one in sets.get(other, ()) if one.number == row.number), None)
            with contextlib.suppress(InputError):
                read = history.run.recordings(other).read
                if (
                    same
                    and read(same.index, observations=False).seed
                    == self._open(name, row.index).seed
                ):
                    text = (
                        f"{'the base' if other == 'base' else 'the final head'} from the same start"
                    )
                    found.append({"text": text, "set": other, "index": same.index})
        opposite = [one for one in sets.get(name, ()) if one.success != row.success]
        if opposite and row.has_outcome:
            nearest = min(opposite, key=lambda one: abs(one.index - row.index))
            text = "a success" if nearest.success else "a failure"
            found.append({"text": text, "set": name, "index": nearest.index})
        return found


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
    return "unscored" if row.is_unscored else "failure" if by_success else "ended"


def _trouble(row: EpisodeSummary) -> int:
    return row.late_chunks + row.missed_ticks + row.starved_ticks


def _series(episode: Episode) -> Message:
    """Each is a list by dimension, of lists by frame."""
    frames = episode.frames[:: 1 + len(episode.frames) // _MOST_FRAMES]
    returns = np.cumsum([frame.reward for frame in episode.frames])
    states = [(frame.seq, frame.state) for frame in frames if frame.state is not None]
    states = states or [(decision.frame, decision.state) for decision in episode.decisions]
    offsets = [(f.seq, f.goal_offset) for f in frames if f.goal_offset is not None]
    return {
        "labels": episode.labels,
        "seq": [frame.seq for frame in frames],
        "controller": [frame.controller for frame in frames],
        "return": [returns[frame.seq] for frame in frames],
        **{
            name: _by_dimension([getattr(frame, name) for frame in frames])
            for name in ("reference", "proposed", "executed")
        },
        "state": {
            "seq": [seq for seq, _ in states],
            "values": _by_dimension([s for _, s in states]),
        },
        "distance": [(seq, float(np.linalg.norm(offset))) for seq, offset in offsets],
    }


def _choices(episode: Episode) -> list[Message]:
    """For each decision among candidates: the frames that its rows ran at, and all the others'."""
    ran: dict[int | None, list[tuple[int, int]]] = {}
    for frame in episode.frames:
        ran.setdefault(frame.chunk, []).append((frame.seq, frame.row or 0))
    choices = []
    for decision in episode.decisions:
        if decision.values is None or decision.frame not in ran:
            continue
        choice = {
            "frame": ran[decision.frame][0][0],
            "scores": decision.values.astype(float).round(3),
        }
        if decision.candidates is not None:
            rows = [row for _, row in ran[decision.frame] if row < decision.candidates.shape[1]]
            others = np.delete(decision.candidates, decision.values.argmax(), axis=0)
            choice["passed"] = [_by_dimension(other[rows]) for other in others]
        choices.append(choice)
    return choices[:: 1 + len(choices) // _MOST_CHOICES]


def _by_dimension(rows: Any) -> Any:
    values = np.nan_to_num(np.array(rows, float, ndmin=2)[:, :_MOST_PLOTS].T)
    return values.round(6).tolist()
