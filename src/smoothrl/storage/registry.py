"""Every head version of a run, and which of them the robot should have.

`heads/` has a file for each version. `registry.jsonl` is a log that is only ever appended to, and
the state is what its events add up to. So the learner, the robot, a server and a person can all
use it at once, and none of them waits for another.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.records.spec import HeadVersion
from smoothrl.records.spec_record import read_spec, spec_record
from smoothrl.storage.files import (
    append_line,
    check_not_moved,
    read_record,
    read_tensors,
    settle,
    sha256_of,
    stamp,
    write_tensors,
    writing,
)
from smoothrl.storage.schemas import HEAD, RELEASE


@dataclass(frozen=True, slots=True)
class _Entry:
    sha256: str
    episodes: int
    offset: int  # of its record in the log
    is_base: bool  # a fine-tuned one, which has no head


class Registry:
    """Versions are numbered from 1. Version 0 is the base alone, and has no file."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._log = run / "registry.jsonl"
        self._entries: dict[int, _Entry] = {}
        self._offset = 0
        self._held_until = 0  # the episodes that a version must have learned from to be released
        self.current = 0
        self.last_good = 0
        self.latest = 0
        self.canary: int | None = None
        self._waiting: int | None = None  # the newest version, while another is the canary
        self.pinned = False
        self._is_promoted = False  # by a person, since the last release or comparison
        self._measured: int | None = None  # the version last put on trial, until another is made
        self.abandoned: set[int] = set()  # rejected, dropped or rolled back
        self.undone_promotions: list[tuple[int, int]] = []  # each, and the release that undid it
        self.damaged_lines = 0
        self.refresh()
        if not self._entries and len(self._files()) > 1:  # a kill can leave one
            raise InputError(
                f"{self._log} is missing or empty, and there are heads; restore it, or move "
                "heads/ away and resume, which learns a new one"
            )

    def refresh(self) -> None:
        """Take in what anybody has appended."""
        for offset, end, event in self._read(self._offset):
            if event:
                self._apply(event, offset)
            else:
                self.damaged_lines += 1
            self._offset = end

    @property
    def final(self) -> int:
        """The version that the run's verdict is about, whichever has been promoted since."""
        return self.current if self._measured is None else self._measured

    @property
    def is_named(self) -> bool:
        """Whether a person chose the current version, which no verdict then overrules."""
        return self.pinned or self._is_promoted

    @property
    def revision(self) -> int:
        """It changes with every event."""
        return self._offset

    def slots(self) -> Message:
        names = ("current", "last_good", "canary", "latest", "pinned")
        return {name: getattr(self, name) for name in names}

    def events(self) -> Iterator[Message]:
        return (event for *_, event in self._read(0) if event)

    def record(self, version: int) -> Message:
        """What was noted when a version was published."""
        self._require(version)
        if not version:
            return {}
        _, _, event = next(self._read(self._entries[version].offset))
        return event

    def newest_kept(self) -> int:
        return max(self._entries.keys() - self.abandoned, default=0)

    def current_before(self, episodes: int) -> int:
        """The current version, or the newest before it that had learned from fewer episodes."""
        older = (v for v in range(self.current, 0, -1) if v in self._entries)
        return next((v for v in older if self._entries[v].episodes < episodes), 0)

    def next_version(self) -> int:
        """Past any file too, so that one whose record was lost is not overwritten."""
        return next(v for v in itertools.count(self.latest + 1) if not self._path(v).exists())

    def publish(self, head: HeadVersion, to: str | None, about: Message) -> None:
        """`to` is "current", "canary", or None for a version that is only kept."""
        path = self._path(head.version)
        spec = spec_record(head.spec)
        if head.version in self._entries:
            raise SmoothRLError(f"version {head.version} exists, and a version never changes")
        header = {"version": head.version, "episodes": head.episodes, "spec": spec}
        write_tensors(path, HEAD, head.tensors, header)
        path.chmod(0o444)
        about = {"sha256": sha256_of(path), "episodes": head.episodes, **about}
        self._append("publish", head.version, to=to, **about)

    def publish_base(self, weights: Path, episodes: int, is_current: bool) -> None:
        """A fine-tuned base becomes version 1 of its own folder."""
        about = {"sha256": sha256_of(weights), "episodes": episodes, "note": "fine-tuned base"}
        self._append("publish", 1, to="current" if is_current else "kept", is_base=True, **about)

    def file_of(self, version: int) -> tuple[Path, Message]:
        """A version's file and its record."""
        self.refresh()
        return self._path(version), self.record(version)

    def has(self, version: int) -> bool:
        return not version or (version in self._entries and self._path(version).exists())

    def adopt(self, version: int, file: Path, sha256: str, episodes: int) -> None:
        """In an agent's registry: move in the file of a version that its learner published."""
        path = self._path(version)
        with writing(path):
            path.parent.mkdir(exist_ok=True)
            settle(file, path)
        self._append("publish", version, to="kept", sha256=sha256, episodes=episodes)

    def follow(self, current: int, last_good: int, pinned: bool) -> None:
        """In an agent's registry: take the learner's slots."""
        self._append("follow", current, good=last_good, pinned=pinned)

    def prune(self, needed: set[int], newest: int) -> None:
        """In an agent's registry: delete the other files. The learner has them all."""
        for version in set(sorted(self._files())[:-newest]) - needed:
            self._path(version).unlink()

    def load(self, version: int) -> HeadVersion | None:
        self._require(version)
        if not version or self._entries[version].is_base:
            return None
        try:
            return self._load(version)
        except InputError as error:
            check_not_moved(self._run)
            raise InputError(f"{error}; {self._offer(version)}") from None

    def promote(self, version: int, by: str, reason: str = "") -> None:
        """Make a version current, until the next one is released. This lifts a pin."""
        self.load(version)
        self._append("promote", version, good=self._good_beside(version), by=by, reason=reason)

    def pin(self, version: int, by: str, reason: str = "") -> None:
        """Make a version current, and let nothing automatic replace it."""
        self.load(version)
        self._append("pin", version, good=self._good_beside(version), by=by, reason=reason)

    def unpin(self, by: str, reason: str = "") -> None:
        self._append("unpin", self.current, by=by, reason=reason)

    def roll_back(self, by: str, reason: str = "", held_until: int | None = None) -> None:
        """Go back to the last good version: until a later count of episodes, or else pinned."""
        if self.last_good == self.current:
            raise InputError(
                f"version {self.current} is current and last good too; name an older one to pin"
            )
        self.load(self.last_good)
        details = {"by": by, "reason": reason, "from": self.current, "held_until": held_until}
        self._append("rollback", self.last_good, **details)

    def mark_good(self, version: int) -> None:
        self._append("good", version)

    def measure(self, version: int) -> None:
        """Put a version on trial against the base."""
        self._append("measure", version)

    def end_canary(self, passed: bool, reason: str) -> None:
        assert self.canary is not None
        self._append("canary", self.canary, passed=passed, by="robot", reason=reason)

    def _good_beside(self, version: int) -> int:
        """The version that a person replaces is the one to go back to, if it is whole."""
        try:
            self.load(self.current)
        except InputError:
            return self.last_good if self.last_good != self.current else version
        return self.last_good if version == self.current else self.current

    def _apply(self, event: Message, offset: int) -> None:
        action = event["action"]
        version = event["version"]
        if action == "publish":
            self._apply_publication(event, offset)
        elif action == "good":
            self.last_good = version
        elif action == "measure":
            self._measured = version
            if version == self.current:
                self._is_promoted = False
        elif action == "follow":
            self.current = version
            self.last_good = event["good"]
            self.pinned = event["pinned"]
        elif action == "unpin":
            self.pinned = False
        elif action == "canary" and self.canary == version:
            if event["passed"]:
                self._end_promotion(version)
                self.current = version
            else:
                self.abandoned.add(version)
            self.canary = self._waiting
            self._waiting = None
        elif action == "rollback":
            self._release(version, "current")
            self.abandoned |= {event["from"], *range(version + 1, event["from"])}
            self.pinned = self.pinned or event["held_until"] is None
            self._held_until = event["held_until"] or 0
        elif action in ("promote", "pin"):
            self._release(version, "current")
            self.abandoned.discard(version)
            self.last_good = event["good"]
            self.pinned = action == "pin"
            self._is_promoted = action == "promote"

    def _apply_publication(self, event: Message, offset: int) -> None:
        version = event["version"]
        is_base = event.get("is_base", False)
        self._entries[version] = _Entry(event["sha256"], event["episodes"], offset, is_base)
        self.latest = max(self.latest, version)
        self._measured = version if is_base else None
        is_held = self.pinned or event["episodes"] < self._held_until
        if event["to"] is None:
            self.abandoned.add(version)
        elif event["to"] != "kept" and not is_held:
            if event["to"] == "current":
                self._end_promotion(version)
            self._release(version, event["to"])

    def _end_promotion(self, released: int) -> None:
        if self._is_promoted:
            self.undone_promotions.append((self.current, released))
        self._is_promoted = False

    def _release(self, version: int, to: str) -> None:
        if to == "current":
            self._is_promoted = False
            self.current = version
            self.canary = None
            self._waiting = None
        elif self.canary is None:
            self.canary = version
        else:
            self._waiting = version

    def _append(self, action: str, version: int, **details: Any) -> None:
        event = {"time": stamp(), "action": action, "version": version}
        append_line(self._log, RELEASE, event | details)
        self.refresh()

    def _read(self, offset: int) -> Iterator[tuple[int, int, Message]]:
        """(start, end, event) for each whole line. One that is torn has an empty event."""
        try:
            with self._log.open("rb") as log:
                log.seek(offset)
                for line in log:
                    start = offset
                    offset += len(line)
                    try:
                        yield start, offset, read_record(self._log, RELEASE, line)
                    except ValueError:
                        if line.endswith(b"\n") and line.strip():
                            yield start, offset, {}
        except FileNotFoundError:
            return
        except OSError as error:
            raise InputError(f"cannot read {self._log}: {error.strerror}") from None

    def _require(self, version: int) -> None:
        if version and version not in self._entries:
            have = f"1 to {self.latest}, or base" if self.latest else "base: none was learned"
            raise InputError(f"there is no head version {version} in {self._run}; use {have}")

    def _load(self, version: int) -> HeadVersion:
        path = self._path(version)
        tensors, about = read_tensors(path, HEAD)
        try:
            if sha256_of(path) != self._entries[version].sha256:
                raise SmoothRLError("its SHA-256 is not the one that was published")
            spec = read_spec(about["spec"])
            return HeadVersion(about["version"], about["episodes"], spec, tensors)
        except (SmoothRLError, ValueError) as error:
            raise InputError(f"{path} is damaged ({error})") from None

    def _offer(self, damaged: int) -> str:
        older = (version for version in self._entries.keys() - self.abandoned if version < damaged)
        for version in sorted(older, reverse=True):
            try:
                self._load(version)
            except InputError:
                continue
            return f"version {version} is whole: smoothrl promote {self._run} {version}"
        return f"only the base comes before it: smoothrl promote {self._run} base"

    def _files(self) -> list[int]:
        names = (path.stem[1:] for path in self._run.glob("heads/v*.safetensors"))
        return [int(name) for name in names if name.isdecimal()]

    def _path(self, version: int) -> Path:
        return self._run / "heads" / f"v{version:06d}.safetensors"


def version_number(version: int | str) -> int:
    """From what a user typed."""
    text = "0" if version == "base" else str(version)
    if not text.isdecimal() or len(text) > 18:
        raise InputError(f"version must be a number or 'base', not {version!r}")
    return int(text)
