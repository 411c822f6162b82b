"""What a run's folder says of its episodes and versions, read once and then kept up to date."""

import contextlib
import json
import os
from collections import defaultdict
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from smoothrl.core.episode import TRIAL_ENDINGS
from smoothrl.core.errors import RequestError, SmoothRLError
from smoothrl.core.histogram import Histogram, quantiles_ms
from smoothrl.core.protocols import Message
from smoothrl.monitoring.summary import mean_with_interval, wilson_interval
from smoothrl.storage.run_folder import EXPLORING, RunFolder, newest_final

_POINTS, _PAGE, _VERSIONS, _LATENCIES = 240, 12, 12, 60


class Row(NamedTuple):
    number: int
    version: int
    ending: str
    success: bool | None
    env_return: float
    ticks: int
    trouble: int  # late chunks, and missed or starved ticks
    robot: str
    latency_us: Histogram


class History:
    def __init__(self, run: RunFolder, is_scored: bool) -> None:
        self._run, self._is_scored = run, is_scored
        self.registry = run.registry()
        self.sets: dict[str, list[Row]] = {}
        self.newest: str | None = None  # the set that was last added to

    def refresh(self) -> None:
        self.registry.refresh()
        written = {}
        for recordings in self._run.all_recordings():
            folder, name = str(recordings.folder), recordings.folder.name
            rows = self.sets.setdefault(name, [])
            with contextlib.suppress(OSError):
                written[name] = os.stat(folder).st_mtime_ns
            # A number that is missing must not hide those after it.
            for number in range(len(rows), max(len(rows), 0 if rows else len(recordings))):
                rows.append(self._row(name, folder, number))
            while os.path.exists(f"{folder}/{len(rows):06d}.mcap"):
                rows.append(self._row(name, folder, len(rows)))
            if self._is_scored:
                again = partial(self._row, name, folder)
                rows[-64:] = [again(r.number) if r.success is None else r for r in rows[-64:]]
        filled = [name for name in written if self.sets[name]]
        self.newest = max(filled, key=written.__getitem__, default=None)

    def curve(self, name: str) -> Message:
        """The moving average with its 95% interval, and where the version changed."""
        rows = [row for row in self.sets.get(name, []) if row.ending in TRIAL_ENDINGS]
        by_success = any(row.success is not None for row in rows)
        rows = [row for row in rows if not (by_success and self._is_scored and row.success is None)]
        values = np.array([bool(r.success) if by_success else r.env_return for r in rows], float)
        window, points = max(20, len(rows) // 20), []
        ends = np.linspace(1, len(rows), min(_POINTS, len(rows))).round().astype(int)
        for end in np.unique(ends):
            recent = mean_with_interval(values[max(0, end - window) : end], by_success)
            points.append([rows[end - 1].number + 1, *recent])
        changes = [
            [row.number, row.version, row.version < before.version and row.robot == before.robot]
            for before, row in pairwise(rows)
            if row.version != before.version
        ]
        steps = changes[:: 1 + len(changes) // _POINTS] + [c for c in changes if c[2]][-_POINTS:]
        return {
            "set": name,
            "by_success": by_success,
            "window": window,
            "points": points,
            "changes": steps,
        }

    def evaluations(self) -> list[Message]:
        """The base's, and the newest final one."""
        named = {"Base": "base", "Final": newest_final(self.sets) or ""}
        found = [{"name": k, **self._score(self.sets.get(name, []))} for k, name in named.items()]
        return [result for result in found if result["trials"]]

    def latencies(self) -> list[list[float]]:
        """For each recent episode: its number, p50 and p99."""
        rows = [row for row in self.sets.get(self.newest or "", [])[-_LATENCIES:] if row.latency_us]
        return [[row.number, *list(quantiles_ms([row.latency_us]).values())[:2]] for row in rows]

    def versions(self) -> list[Message]:
        """The newest, those in a slot, and the base. Trials count ahead of exploration."""
        registry, ran = self.registry, defaultdict(list)
        newest = range(max(1, registry.latest - _VERSIONS + 1), registry.latest + 1)
        shown = {0, registry.current, registry.last_good, registry.canary or 0, *newest}
        for name, rows in self.sets.items():
            for row in rows:
                if row.version in shown:
                    ran[row.version, name in EXPLORING].append(row)
        listed = []
        for version in sorted(shown, reverse=True):
            with contextlib.suppress(SmoothRLError):
                record = registry.record(version)
                about = {"episodes": record.get("episodes", 0), "note": record.get("note", "")}
                about["abandoned"] = version in registry.abandoned
                about["is_explored"] = is_explored = not ran[version, False]
                score = self._score(ran[version, is_explored])
                listed.append({"version": version, **about, **score})
        return listed

    def page(self, name: str, skip: int, only: str) -> Message:
        """The newest first."""
        if name not in self.sets:
            raise RequestError(f"there are no recordings called {name[:64]!r}", 404)
        kept = {
            "failed": lambda r: r.success is False,
            "troubled": lambda r: r.trouble or r.ending == "cut_short",
        }
        rows = list(filter(kept.get(only, bool), reversed(self.sets[name])))
        shown = [row._replace(latency_us={})._asdict() for row in rows[skip : skip + _PAGE]]
        return {"total": len(rows), "size": _PAGE, "rows": shown}

    def _row(self, name: str, folder: str, number: int) -> Row:
        """Without Path and EpisodeSummary, which would take most of the time for thousands."""
        try:
            with open(f"{folder}/{number:06d}.json", "rb") as file:
                d = json.loads(file.read())
            success = d["success"] if d["is_judged"] else None
            is_unknown = success is None and self._is_scored
            if is_unknown and (score := self._run.recordings(name).score(number)):
                success = score.success
            trouble = d["late_chunks"] + d["missed_ticks"] + d["starved_ticks"]
            about = (
                d["env_return"],
                d["ticks"],
                trouble,
                d.get("robot", ""),
                d.get("latency_us", {}),
            )
            return Row(number, d["version"], d["ending"], success, *about)
        except (OSError, ValueError, KeyError, TypeError):
            return Row(number, 0, "damaged", None, 0.0, 0, 1, "", {})

    def _score(self, rows: list[Row]) -> Message:
        trials = [row for row in rows if row.ending in TRIAL_ENDINGS]
        trials = [row for row in trials if not (self._is_scored and row.success is None)]
        successes = sum(bool(row.success) for row in trials)
        is_judged = any(r.success is not None for r in trials)
        return {
            "trials": len(trials),
            "success": successes / len(trials) if is_judged else None,
            "ci95": wilson_interval(successes, len(trials)),
            "return": sum(row.env_return for row in trials) / len(trials) if trials else None,
        }
