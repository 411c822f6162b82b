"""The dashboard's routes for a run as a whole. Only its live cameras come from the robot."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from smoothrl.core.errors import RequestError
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.history import History
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.dashboard import pages
from smoothrl.monitoring.dashboard.viewer import Render, Viewer
from smoothrl.monitoring.loggers.learning_log import LearningCurves
from smoothrl.storage.tail import Tail

_CHUNKS, _MOST_PAGES = 10, 10_000
_OPEN_SEC = 3.0  # since it last asked, for a page to count as open


class Dashboard:
    def __init__(self, controller: RunController, render: Render) -> None:
        self._controller, self._run, self._config = controller, controller.run, controller.config
        self._viewer = Viewer(lambda: controller.history, render)
        self._learning = LearningCurves(self._run.metrics_file)
        self._tail: tuple[Path, Tail] | None = None
        self._open_pages: dict[int, float] = {}

    def routes(self) -> list[Route]:
        readers = ThreadPoolExecutor(4)  # of their own, so that no command waits for a page
        answers = (self._overview, self._cameras, self._report, self._leave)
        own = [pages.route(f"/dashboard/{a.__name__[1:]}", a, readers) for a in answers]
        return [*pages.file_routes(readers), *own, *self._viewer.routes()]

    def wait_for_pages(self) -> None:
        """As the run ends: until every open page has its last figures and its report."""
        until = time.monotonic() + _OPEN_SEC
        while (now := time.monotonic()) < until:
            if all(now - asked_at > _OPEN_SEC for asked_at in list(self._open_pages.values())):
                return
            time.sleep(0.02)

    def _overview(self, request: Request) -> Response:
        if page := pages.number(request, "page") % _MOST_PAGES:
            self._open_pages[page] = time.monotonic()
        config, history = self._config, self._controller.history
        status = self._controller.status()
        with history.guard:
            history.refresh()
            shown = {
                "name": config.environment.name,
                "prompt": config.environment.prompt,
                "algorithm": config.train.algorithm,
                "timing": {**vars(config.timing.frames), "clock": config.timing.clock},
                "plan": {
                    "trials": config.eval.episodes,
                    "warmup": config.train.warmup_episodes,
                    "episodes": config.train.total_episodes(0),
                },
                "curve": history.curve(_curve_set(history, request, status)),
                "learning": self._learning.read(),
                "latencies": history.latencies(),
                "newest": history.newest,
                "versions": history.versions(),
                "slots": history.registry.slots(),
                "sets": {name: len(rows) for name, rows in history.sets.items() if rows},
                "timeline": self._timeline(history),
                "has_report": status.get("outcome") != "killed" and self._run.report_file.exists(),
            }
        return pages.as_json({**shown, "status": status})

    def _leave(self, request: Request) -> Response:
        self._open_pages.pop(pages.number(request, "page") % _MOST_PAGES, None)
        return pages.as_json({})

    def _cameras(self, request: Request) -> Response:
        robot, robots = request.query_params.get("robot", ""), self._controller.robots
        is_known = robot in ([one["name"] for one in robots()] if robots else [""])
        return pages.as_json({"cameras": self._controller.cameras.look(robot) if is_known else []})

    def _report(self, _: Request) -> Response:
        try:
            return Response(self._run.report_file.read_bytes(), 200, pages.HEADERS, "text/html")
        except OSError:
            raise RequestError("there is no report until training has ended", 404) from None

    def _timeline(self, history: History) -> Message | None:
        """Of the episode that is happening, or else the last."""
        run, counts = self._run, {name: len(rows) for name, rows in history.sets.items()}
        own = (run.recordings(name).open_path(count) for name, count in counts.items())
        of_workers = run.path.glob("spool/*/recordings/*/*.open")
        path = happening = next(filter(Path.exists, (*own, *of_workers)), None)
        if self._config.timing.clock == "virtual" and history.newest:  # it is over in an instant
            happening = None
        if happening is None and (name := history.newest):
            path = run.recordings(name).file(counts[name] - 1)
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
            "frames": [[f["seq"], f["controller"], f.get("chunk")] for f in tail.frames],
            "chunks": [
                [d["frame"], len(d["reference"]), d["latency_ns"] / 1e9 * timing.control_hz]
                for d in tail.decisions
                if d["frame"] + timing.execution.stop > start
            ],
        }


def _curve_set(history: History, request: Request, status: Message) -> str:
    """Training's, unless a deployment is going on or is being looked through."""
    if (asked := request.query_params.get("set") or "").startswith("run-") or asked == "train":
        return asked
    others = history.newest if history.newest and not history.sets["base"] else "train"
    return str(status.get("set") or ("train" if history.sets["train"] else others))
