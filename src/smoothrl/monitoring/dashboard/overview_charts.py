"""The charts of a run's overview, each with what its caption needs."""

from pathlib import Path

from smoothrl.config.schema import Config
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.history import History
from smoothrl.monitoring.charts import learning
from smoothrl.monitoring.charts.timeline import LANES, DrawnChunk, DrawnFrame, timeline
from smoothrl.monitoring.loggers.learning_log import LearningCurves
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.tail import Tail

_TITLES = {
    "critic_loss": "Critic loss",
    "actor_loss": "Actor loss",
    "value": "Mean value",
    "correction": "Correction / bound",
    "at_bound": "Frames at the bound",
    "trust": "Trust",
}
_SHARES = ("correction", "at_bound")
_MOST_METRICS = 12  # an algorithm of the user's own may report any number
_FOLLOWED_CHUNKS = LANES - 2  # which leaves lanes for a chunk that is cut off at each end
_LEAST_FOLLOWED_FRAMES = 30


class OverviewCharts:
    """It follows the run's files from one request to the next. Hold the history's guard."""

    def __init__(self, run: RunFolder, config: Config) -> None:
        self._run = run
        self._config = config
        self._timing = config.timing.frames
        self._metrics = LearningCurves(run.metrics_file)
        self._followed: Path | None = None  # without its suffix, which changes when it is closed
        self._tail = Tail(0)

    def curve(self, history: History, name: str, status: Message) -> Message:
        """Of the set with this name."""
        curve = history.curve(name)
        base = status.get("base")
        if base and not base["trials"]:
            base = None
        if name == "train":
            final = self._whole_final(status)
            warmup = self._config.train.warmup_episodes
            planned = self._config.train.total_episodes(0) or 0
            awaits_final = self._config.eval.episodes > 0
            chart = learning.learning_curve(curve, base, final, warmup, planned, awaits_final)
        else:
            chart = learning.learning_curve(curve, base, final=None, warmup=0)
        return {
            "set": name,
            "by_success": curve.by_success,
            "window": curve.window,
            "chart": chart if curve.points or base else None,
        }

    def metrics(self) -> list[Message]:
        """The learner's figures, the usual ones first."""
        series = self._metrics.read()
        names = [name for name in dict.fromkeys([*_TITLES, *series]) if name in series]
        return [
            {
                "title": _TITLES.get(name, name),
                "latest": series[name][-1][1],
                "is_share": name in _SHARES,
                "chart": learning.metric(name, series[name], name in _SHARES),
            }
            for name in names[:_MOST_METRICS]
        ]

    def latency(self, history: History) -> Message:
        rows = history.latencies()
        budget_ms = 1000 * self._timing.budget / self._timing.control_hz
        chart = learning.latency(rows, budget_ms) if rows else None
        return {"budget_ms": budget_ms, "chart": chart}

    def timeline(self, history: History) -> Message | None:
        """Of the episode that is happening, or else the last."""
        happening = self._happening(history)
        if happening:
            path = happening
        elif history.newest:
            path = self._run.recordings(history.newest).file(len(history.sets[history.newest]) - 1)
        else:
            return None
        self._follow(path)
        if not self._tail.frames:
            return None
        is_spooled = not path.is_relative_to(self._run.path / "recordings")
        return {
            "set": path.parent.name,
            "index": None if is_spooled else int(path.stem),
            "is_live": happening is not None,
            "chart": self._draw_tail(),
        }

    def _whole_final(self, status: Message) -> Message | None:
        """The final evaluation, once it is over. Version 0 has none until the run is done."""
        final = status.get("final")
        if not final or not final["trials"]:
            return None
        is_whole = final["version"] and final["trials"] >= self._config.eval.episodes
        return final if is_whole or status.get("outcome") == "done" else None

    def _happening(self, history: History) -> Path | None:
        if self._config.timing.clock == "virtual" and history.newest:  # it is over in an instant
            return None
        own = [
            self._run.recordings(name).open_path(len(rows)) for name, rows in history.sets.items()
        ]
        of_workers = self._run.path.glob("spool/*/recordings/*/*.open")
        return next((path for path in (*own, *of_workers) if path.exists()), None)

    def _follow(self, path: Path) -> None:
        if self._followed != path.with_suffix(""):
            self._followed = path.with_suffix("")
            self._tail = Tail(max(_LEAST_FOLLOWED_FRAMES, _FOLLOWED_CHUNKS * self._timing.stride))
        self._tail.read(path)

    def _draw_tail(self) -> str:
        """The x axis keeps its length, so that the chart does not jump as the episode grows."""
        timing = self._timing
        frames = [DrawnFrame(f["seq"], f["controller"], f.get("chunk")) for f in self._tail.frames]
        chunks = [
            DrawnChunk(decision["frame"], len(decision["reference"]), decision["latency_ns"])
            for decision in self._tail.decisions
            if decision["frame"] + timing.execution.stop > frames[0].seq
        ][-LANES:]
        start = max(frames[0].seq, chunks[0].frame if chunks else 0)
        end = start + LANES * timing.stride + timing.budget
        return timeline(chunks, frames, timing, (start, end))
