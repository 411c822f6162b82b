"""The dashboard's routes for a run as a whole. Only its live cameras come from the robot."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from smoothrl.core.errors import RequestError
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.history import History
from smoothrl.monitoring.controller import RunController
from smoothrl.monitoring.dashboard import pages
from smoothrl.monitoring.dashboard.overview_charts import OverviewCharts
from smoothrl.monitoring.dashboard.pair_start import PairStart
from smoothrl.monitoring.dashboard.viewer import Render, Viewer
from smoothrl.monitoring.operator.actions import by_key
from smoothrl.monitoring.operator.screen import doubted_in, screen_of
from smoothrl.monitoring.progress import shown_phases
from smoothrl.records.mark import verdict_in

_MOST_PAGES = 10_000  # that are told apart, which bounds the memory that they take
_OPEN_SEC = 3.0  # since it last asked, for a page to count as open
_RECENT_VERDICTS = 8  # on the operator's screen, where they must leave room for a sentence


class Dashboard:
    """Serves the page of one run, live or finished, and knows which pages are open."""

    def __init__(self, controller: RunController, render: Render) -> None:
        self._controller = controller
        self._run = controller.run
        self._config = controller.config
        self._viewer = Viewer(lambda: controller.history, render)
        self._charts = OverviewCharts(self._run, self._config)
        self._pair_start = PairStart(self._run)
        self._run_id = self._run.id
        self._open_pages: dict[int, float] = {}  # when each last asked

    def routes(self) -> list[Route]:
        readers = ThreadPoolExecutor(4)  # of their own, so that no command waits for a page
        answers = {
            "overview": self._overview,
            "operator": self._operator,
            "cameras": self._cameras,
            "report": self._report,
            "leave": self._leave,
        }
        own = [
            pages.route(f"/dashboard/{name}", answer, readers) for name, answer in answers.items()
        ]
        return [*pages.file_routes(readers), *own, *self._viewer.routes()]

    def wait_for_pages(self) -> None:
        """As the run ends: until every open page has its last figures and its report."""
        until = time.monotonic() + _OPEN_SEC
        while time.monotonic() < until:
            now = time.monotonic()
            if all(now - asked_at > _OPEN_SEC for asked_at in list(self._open_pages.values())):
                return
            time.sleep(0.02)

    def _note_page(self, request: Request) -> None:
        if page := pages.number(request, "page") % _MOST_PAGES:
            self._open_pages[page] = time.monotonic()

    def _overview(self, request: Request) -> Response:
        self._note_page(request)
        config = self._config
        history = self._controller.history
        status = self._controller.status()
        with history.guard:
            history.refresh()
            shown = {
                "id": self._run_id,
                "name": config.environment.name,
                "prompt": config.environment.prompt,
                "algorithm": config.train.algorithm,
                "timing": {**vars(config.timing.frames), "clock": config.timing.clock},
                "plan": {"trials": config.eval.episodes},
                "phases": [{"name": name, "title": title} for name, title in shown_phases(config)],
                "curve": self._charts.curve(history, _curve_set(history, request, status), status),
                "learning": self._charts.metrics(),
                "latency": self._charts.latency(history),
                "newest": history.newest,
                "versions": history.versions(),
                "slots": history.registry.slots(),
                "sets": {name: len(rows) for name, rows in history.sets.items() if rows},
                "timeline": self._charts.timeline(history),
                "has_report": status.get("outcome") != "killed" and self._run.report_file.exists(),
            }
        robot = request.query_params.get("robot", "")
        offered = screen_of(status, self._controller.attendance, robot).offered
        # A pedal's keys scroll this page and move its slider, so here they steer nothing.
        keys = {action.key: action.name for action in self._controller.actions}
        return pages.as_json({**shown, "status": status, "keys": keys, "offered": offered})

    def _operator(self, request: Request) -> Response:
        """It has no figure and no version, so that nothing can tell a trial's side."""
        self._note_page(request)
        controller = self._controller
        status = controller.status()
        robots = [_how_it_is(one) | {"name": one["name"]} for one in status.get("robots", ())]
        robot = _chosen_robot(robots, request.query_params.get("robot", ""))
        progress = status.get("progress") or {}
        shown = _how_it_is(status) | {"is_archive": status.get("is_archive", False)}
        if "robots" in status:
            shown["robots"] = robots
        content = {
            "id": self._run_id,
            "status": shown,
            "robot": robot,
            "screen": asdict(screen_of(status, controller.attendance, robot)),
            "share": min(1, progress["done"] / progress["total"]) if progress.get("total") else 0,
            "recent": self._recent_verdicts(status, robot),
            "keys": {key: action.name for key, action in by_key(controller.actions).items()},
            "hints": {
                action.name: [action.key, *action.pedals[:2]] for action in controller.actions
            },
        }
        return pages.as_json(content)

    def _recent_verdicts(self, status: Message, robot: str) -> list[Message]:
        """Only training's episodes have a number by which their verdicts can be changed."""
        history = self._controller.history
        with history.guard:
            name = status.get("set") or history.newest or ""
            rows = [row for row in history.sets.get(name, ()) if not row.inherited]
        if robot:
            rows = [row for row in rows if row.robot == robot]
        recent = []
        for row in rows[-_RECENT_VERDICTS:]:
            number = row.index if name == "train" else None
            is_doubted = number in doubted_in(status)
            recent.append({"episode": number, "verdict": verdict_in(row), "is_doubted": is_doubted})
        return recent

    def _leave(self, request: Request) -> Response:
        self._open_pages.pop(pages.number(request, "page") % _MOST_PAGES, None)
        return pages.as_json({})

    def _cameras(self, request: Request) -> Response:
        robot = request.query_params.get("robot", "")
        robots = self._controller.robots
        states = {"": self._controller.state}
        if robots:
            states = {one["name"]: one["state"] for one in robots()}
        cameras = self._controller.cameras.look(robot) if robot in states else []
        if cameras and states[robot] == "waiting":
            starts = self._pair_start.pictures(self._controller.history, robot)
            for camera in cameras:
                if camera["name"] in starts:
                    camera["start"] = starts[camera["name"]]
        return pages.as_json({"cameras": cameras})

    def _report(self, _: Request) -> Response:
        try:
            return Response(self._run.report_file.read_bytes(), 200, pages.HEADERS, "text/html")
        except OSError:
            raise RequestError("there is no report until training has ended", 404) from None


def _how_it_is(status: Message) -> Message:
    return {"state": status["state"], "reason": status["reason"]}


def _chosen_robot(robots: list[Message], asked: str) -> str:
    """A fleet of one needs no choice."""
    names = [robot["name"] for robot in robots]
    if asked in names:
        return asked
    return names[0] if len(names) == 1 else ""


def _curve_set(history: History, request: Request, status: Message) -> str:
    """Training's, unless a deployment is going on or is being looked through."""
    asked = request.query_params.get("set", "")
    if asked == "train" or asked.startswith("run-"):
        return asked
    if status.get("set"):
        return str(status["set"])
    if history.newest and not (history.sets["train"] or history.sets["base"]):
        return history.newest
    return "train"
