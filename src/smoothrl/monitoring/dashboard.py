"""The dashboard's routes. All that it shows of episodes it reads from the disk, never the robot."""

import asyncio
import json
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from smoothrl.core import images
from smoothrl.core.config import Config
from smoothrl.core.episode import Episode
from smoothrl.core.errors import InputError, RequestError
from smoothrl.core.protocols import Message
from smoothrl.monitoring.history import History
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.tail import Tail

FILES = {"/": ("index.html", "text/html"), "/dashboard/style.css": ("style.css", "text/css")}
_SCRIPTS = ("app.js", "parts.js", "charts.js", "viewer.js")
FILES |= {f"/dashboard/{name}": (name, "text/javascript") for name in _SCRIPTS}

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors "
    "'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_CHUNKS, _MOST_FRAMES, _SIDE = 10, 4000, 640


class Dashboard:
    def __init__(self, run: RunFolder, config: Config, status: Callable[[], Message]) -> None:
        self._run, self._config, self._status = run, config, status
        self._history: History | None = None
        self._tail: tuple[Path, Tail] | None = None
        self._opened: tuple[tuple[str, int], Episode] | None = None
        # One request at a time reads files, so that no number of open pages fills the machine.
        self._reading, self._viewing = threading.Lock(), threading.Lock()

    def routes(self) -> list[Route]:
        readers = ThreadPoolExecutor(4)  # of their own, so that no command waits for a page

        def route(path: str, answer: Callable[[Request], Response]) -> Route:
            async def endpoint(request: Request) -> Response:
                return await asyncio.get_running_loop().run_in_executor(readers, answer, request)

            return Route(path, endpoint)

        answers = {"overview": self._overview, "episodes": self._episodes}
        answers |= {"episode": self._episode, "picture": self._picture}
        return [
            *(route(path, _file) for path in FILES),
            *(route(f"/dashboard/{name}", answer) for name, answer in answers.items()),
        ]

    def _fresh(self) -> History:
        if self._history is None:
            self._history = History(self._run, bool(self._config.reward_model.path))
        self._history.refresh()
        return self._history

    def _overview(self, request: Request) -> Response:
        config, status = self._config, self._status()
        with self._reading:
            history = self._fresh()
            shown = {
                "name": config.environment.name,
                "prompt": config.environment.prompt,
                "algorithm": config.train.algorithm,
                "timing": {**vars(config.timing.frames), "clock": config.timing.clock},
                "curve": history.curve(_curve_set(history, request, status)),
                "evaluations": history.evaluations(),
                "latencies": history.latencies(),
                "newest": history.newest,
                "versions": history.versions(),
                "slots": history.registry.slots(),
                "sets": {name: len(rows) for name, rows in history.sets.items() if rows},
                "timeline": self._timeline(history),
            }
        return _json({**shown, "status": status})

    def _timeline(self, history: History) -> Message | None:
        """Of the episode that is happening, or else the last."""
        run, counts = self._run, {name: len(rows) for name, rows in history.sets.items()}
        own = (run.recordings(name).open_path(count) for name, count in counts.items())
        of_workers = run.path.glob("spool/*/recordings/*/*.open")
        path = happening = next(filter(Path.exists, (*own, *of_workers)), None)
        if happening is None and (name := history.newest):
            path = run.recordings(name).open_path(counts[name] - 1).with_suffix(".mcap")
        if path is None:
            return None
        timing = self._config.timing.frames
        if self._tail is None or self._tail[0] != path.with_suffix(""):
            self._tail = path.with_suffix(""), Tail(max(30, _CHUNKS * timing.stride))
        (tail := self._tail[1]).read(path)
        if not tail.frames:
            return None
        start = tail.frames[0]["seq"]
        return {
            "set": path.parent.name,
            "index": int(path.stem) if path.is_relative_to(self._run.path / "recordings") else None,
            "is_live": happening is not None,
            "frames": [[f["seq"], f["controller"], f["chunk"]] for f in tail.frames],
            "chunks": [
                [d["frame"], len(d["reference"]), d["latency_ns"] / 1e9 * timing.control_hz]
                for d in tail.decisions
                if d["frame"] + timing.execution.stop > start
            ],
        }

    def _episodes(self, request: Request) -> Response:
        asked = request.query_params
        with self._reading:
            name, only = asked.get("set", ""), asked.get("only", "")
            return _json(self._fresh().page(name, _number(request, "skip"), only))

    def _episode(self, request: Request) -> Response:
        episode = self._open(request)
        frames = episode.frames[:: 1 + len(episode.frames) // _MOST_FRAMES]
        rewards = np.cumsum([frame.reward for frame in episode.frames])
        views = episode.views()
        actions = {}
        for name in ("reference", "proposed", "executed"):
            rows = np.array([getattr(frame, name) for frame in frames], float)
            actions[name] = np.nan_to_num(rows.T).round(5).tolist()
        return _json(
            {
                **{
                    name: getattr(episode, name)
                    for name in ("version", "ending", "success", "robot", "damage")
                },
                **{
                    name: [getattr(f, name) for f in frames]
                    for name in ("seq", "controller", "reward")
                },
                **actions,
                "return": [rewards[frame.seq] for frame in frames],
                "names": self._run.declared().get("action_names"),
                "cameras": {name: [frame for frame, _ in seen] for name, seen in views.items()},
            }
        )

    def _picture(self, request: Request) -> Response:
        seen = self._open(request).views().get(camera := request.query_params.get("camera", ""), [])
        if (number := _number(request, "number")) >= len(seen):
            raise RequestError("the episode has no such picture", 404)
        is_bgr = self._run.declared().get("color_order") == "bgr" and camera != "render"
        picture = images.viewable(seen[number][1], is_bgr)
        shrink = max(1.0, max(picture.shape[:2]) / _SIDE)
        size = [max(1, round(side / shrink)) for side in picture.shape[:2]]
        picture = images.resize(picture, size)
        return Response(images.to_jpeg(picture, 88), headers=_HEADERS, media_type="image/jpeg")

    def _open(self, request: Request) -> Episode:
        key = request.query_params.get("set", ""), _number(request, "index")
        with self._viewing:
            if self._opened is None or self._opened[0] != key:
                try:
                    self._opened = key, self._run.named_recordings(key[0]).read_as_judged(key[1])
                except InputError as error:
                    raise RequestError(str(error), 404) from None
            return self._opened[1]


def _curve_set(history: History, request: Request, status: Message) -> str:
    """The set that is being looked through, unless that is of trials."""
    asked, newest = request.query_params.get("set") or "", history.newest or ""
    if asked == "train" or asked.startswith("run-"):
        return asked
    is_at_work = newest.startswith("run-") and not status.get("is_archive")
    return newest if is_at_work or not history.sets.get("train") else "train"


def _file(request: Request) -> Response:
    name, media_type = FILES[request.scope["path"]]
    content = (Path(__file__).with_name("page") / name).read_bytes()
    return Response(content, 200, _HEADERS, media_type)


def _json(content: Message) -> Response:
    return Response(json.dumps(content, separators=(",", ":")), 200, _HEADERS, "application/json")


def _number(request: Request, name: str) -> int:
    if not (text := request.query_params.get(name, "0")).isdecimal() or len(text) > 12:
        raise RequestError(f"'{name}' must be a whole number, from 0 on", 400)
    return int(text)
