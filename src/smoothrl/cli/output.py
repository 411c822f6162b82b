"""What the commands print when they are done."""

import json
import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from smoothrl.core.text import printable, warn

if TYPE_CHECKING:
    from smoothrl.records.check_report import CheckReport, Finding

_RECENT_LINES = 5  # of alerts, or of the registry's history, so that a status fits on a screen
_RECENT_VERSIONS = 20  # as the help of `versions --all` says


@contextmanager
def reserved_stdout(reserved: bool) -> Iterator[None]:
    """Send whatever the user's code prints, from Python, C or a child, to standard error."""
    if not reserved:
        yield
        return
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def print_trials(result: dict[str, Any], as_json: bool) -> None:
    name = f"version {result['version']}" if result["version"] else "base"
    if others := result.get("versions"):
        name = f"versions {', '.join(map(str, others))}"
    if as_json:
        print(json.dumps(result))
    elif result.get("shadow"):
        print(
            f"{name}, in shadow: nothing was sent, and the safety filter clipped "
            f"{result['clipped_ticks']} commands\n{_ticks(result)}\n"
            f"recordings: {result['recordings']}"
        )
    else:
        print(f"{name}: {rates(result)}\n{_ticks(result)}")


def print_verdict(verdict: dict[str, Any], as_json: bool) -> None:
    print(json.dumps(verdict) if as_json else verdict["text"])


def print_agent(result: dict[str, Any], as_json: bool) -> None:
    line = "{episodes} episodes, of which {undelivered} are undelivered; heads are in {folder}"
    print(json.dumps(result) if as_json else line.format(**result))


def finding_line(finding: "Finding") -> str:
    return "{verdict:<8} {topic:<13} {text}".format(**finding)


def print_check(report: "CheckReport", as_json: bool) -> None:
    if as_json:
        print(json.dumps(report))
        return
    for finding in report["findings"]:
        print(finding_line(finding))
    problems = [each["topic"] for each in report["findings"] if each["verdict"] == "problem"]
    print(f"\nno go: see {', '.join(dict.fromkeys(problems))}" if problems else "\ngo")


def print_run(summary: dict[str, Any], folder: Path, as_json: bool) -> None:
    from smoothrl.storage.run_folder import RunFolder

    if as_json:
        print(json.dumps({**summary, "folder": str(folder)}))
        return
    print(
        f"\nbase   {rates(summary['base'])}\n"
        f"train  {_while_training(summary)}\n"
        f"final  {rates(summary['final'])}\n"
        f"{summary['episodes']} episodes in {summary['wall_s']:.0f} s; "
        f"{_ticks(summary)}\n"
        f"report: {folder / 'report.html'}"
    )
    if verdict := summary.get("verdict"):
        print(verdict["text"])
        if verdict["version"] and verdict["verdict"] == "undecided":
            print(f"decide: smoothrl compare {shlex.quote(str(folder))}")
    if summary.get("deployed"):
        print(f"deploy: smoothrl run {shlex.quote(str(folder))}")
    for advice in (summary["diagnosis"] or {}).get("learning", ()):
        print(advice)
    if summary["stale_episodes"]:
        print(f"{summary['stale_episodes']} episodes were too stale to learn from")
    if "reward_model" in summary:
        print(f"reward model: {agreement_line(summary['reward_model'])}")
    if "detector" in summary:
        print("\n".join(_detector_lines(summary["detector"], str(folder))))
    if summary["status"] == "stopped":
        print(f"go on:  smoothrl train --resume {shlex.quote(str(folder))}")
    elif summary["status"] == "done" and RunFolder(folder).sitting_file.exists():
        print(f"train more: smoothrl train --resume {shlex.quote(str(folder))}")


def print_status(status: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(status))
    else:
        print("\n".join([_state_line(status), *_episode_lines(status), *_other_lines(status)]))


def print_state(status: dict[str, Any], as_json: bool) -> None:
    """After a command."""
    away = [robot["name"] for robot in status.get("robots", ()) if robot["state"] == "cut off"]
    if away:
        warn(f"the command has not reached {', '.join(away)}, which the learner is cut off from")
    print(json.dumps(status) if as_json else _state_line(status))


def _state_line(status: dict[str, Any]) -> str:
    return ": ".join(filter(None, (status["state"], status["reason"])))


def _episode_lines(status: dict[str, Any]) -> Iterator[str]:
    for key in ("progress", "against_base"):
        if status.get(key):
            yield status[key]["text"]
    if "episodes" not in status:
        return
    success = status.get("recent_success")
    recent = "" if success is None else f", recent success {success:.1%}"
    yield f"{status['episodes']} episodes in {status['folder']}{recent}"
    phase = (status.get("progress") or {}).get("phase")
    for name in ("base", "final"):
        result = status.get(name)
        if result and result["trials"]:
            is_going = phase == name and status.get("outcome") != "done"
            label = f"{name}, so far" if is_going else name
            yield f"{label}: {rates(result)}"
    yield _ticks(status)


def _detector_lines(detector: dict[str, Any], folder: str) -> Iterator[str]:
    yield (
        f"detector: it gave {detector['alone']} verdicts and the operator {detector['marked']}; "
        f"it had proposed the same in {detector['agreed']} of {detector['compared']}"
    )
    if doubted := ", ".join(map(str, detector["disagreements"])):
        fix = f"smoothrl mark VERDICT {shlex.quote(folder)} --episode N"
        yield f"it disagrees with the marks of these episodes: {doubted}; to change one: {fix}"


def _other_lines(status: dict[str, Any]) -> Iterator[str]:
    if status.get("detector"):
        yield from _detector_lines(status["detector"], status["folder"])
    if status.get("versions"):
        yield slots_line(status["versions"])
    if status.get("roles"):
        yield ", ".join(f"{role} {state}" for role, state in status["roles"].items())
    for robot in status.get("robots", ()):
        yield _robot_line(robot)
    for alert in status.get("alerts", ())[-_RECENT_LINES:]:
        yield f"alert at {time.strftime('%X', time.localtime(alert['time']))}: {alert['text']}"
    if status.get("diagnosis"):
        yield status["diagnosis"]["text"]
    if status.get("dashboard"):
        yield f"dashboard: {status['dashboard']}"
    if status.get("resume"):
        yield f"go on: {status['resume']}"


def print_versions(listing: dict[str, Any], everything: bool) -> None:
    print(
        f"{'version':>7}  {'episodes':>8}  {'explored':>11}  {'gate':>11}  {'evaluation':>11}  "
        "sha256"
    )
    for record in listing["versions"]:
        version = record["version"]
        slots = [name for name in ("current", "last_good", "canary") if listing[name] == version]
        is_recent = version > listing["latest"] - _RECENT_VERSIONS
        if everything or is_recent or slots or record["evaluation"]:
            print(_version_line(record, slots))
    history = listing["history"] if everything else listing["history"][-_RECENT_LINES:]
    for event in history:
        line = f"{event['time']} {event['action']} {event['version'] or 'base'}, by {event['by']}"
        reason = printable(event["reason"])
        print(f"{line}: {reason}" if reason else line)
    if listing["damaged_lines"]:
        print(f"warning: {listing['damaged_lines']} lines of registry.jsonl are torn, and ignored")
    print(slots_line(listing))


def _version_line(record: dict[str, Any], slots: list[str]) -> str:
    columns = [f"{record['version'] or 'base':>7}", f"{record.get('episodes', 0):>8}"]
    for key in ("explored", "gate", "evaluation"):
        columns.append(f"{_score(record.get(key)):>11}")
    columns.append(f"{record.get('sha256', '-')[:8]:<8}")
    words = [name.replace("_", " ") for name in slots]
    words += [record["fate"], printable(record.get("note", ""))]
    columns.append(", ".join(filter(None, words)))
    return "  ".join(columns).rstrip()


def _score(result: dict[str, Any] | None) -> str:
    if not result:
        return "-"
    shown = f"{result['success']:.0%}" if result.get("judged", 1) else f"{result['return']:.4g}"
    return f"{shown} of {result['trials']}"


def slots_line(slots: dict[str, Any]) -> str:
    line = f"current {slots['current'] or 'base'}"
    if slots["pinned"]:
        line += " (pinned)"
    line += f", last good {slots['last_good'] or 'base'}"
    if slots["canary"]:
        line += f", canary {slots['canary']}"
    return line


def agreement_line(result: dict[str, Any]) -> str:
    line = f"{result['scored']} episodes scored, {result['unscored']} unscored"
    if "asked" in result:
        line += f", {result['asked']} verdicts asked for"
    if not result["compared"]:
        return line
    successes = result["true_successes"]
    failures = result["compared"] - successes
    return (
        f"{line}; it agrees with {result['agreement']:.1%} of {result['compared']} known outcomes, "
        f"passing {result['false_successes']} of {failures} failures and failing "
        f"{result['false_failures']} of {successes} successes"
    )


def _robot_line(robot: dict[str, Any]) -> str:
    state = _state_line(robot)
    return printable(
        f"{robot['name']}: {state}; {robot['episodes']} episodes, {robot['spooled']} spooled, "
        f"version {robot['version'] or 'base'}, heard {robot['heartbeat_age_sec']:.0f} s ago"
    )


def _ticks(result: dict[str, Any]) -> str:
    parts = [
        f"of {result['ticks']} ticks, {result['missed_ticks']} missed and "
        f"{result['starved_ticks']} starved",
        f"{result['late_chunks']} late chunks",
    ]
    if result["human_ticks"]:
        parts.append(f"a person steered {result['human_ticks']}")
    if result["fallback_ticks"]:
        parts.append(f"the local policy had {result['fallback_ticks']} alone")
    if late := result.get("late_picture_ticks"):
        missing = result["missing_picture_ticks"]
        parts.append(f"a picture was late at {late} and missing at {missing}")
    return "; ".join(parts)


def _while_training(summary: dict[str, Any]) -> str:
    training = summary["training"]
    warmup = summary["warmup"]
    if not training["judged"]:
        return f"mean return {training['return'] or 0:.4g} in {training['trials']} episodes"
    line = f"{training['success']:.1%} success in {training['trials']} episodes with exploration"
    if warmup["trials"]:
        line += f", and {warmup['success']:.1%} in the warm-up"
    return line


def rates(result: dict[str, Any]) -> str:
    tasks = result.get("tasks", {})
    each = (f"\n         {printable(task)}: {_rate(own)}" for task, own in tasks.items())
    return _rate(result) + "".join(each)


def _rate(result: dict[str, Any]) -> str:
    if not result["trials"]:
        return "not evaluated"
    if not result["judged"]:
        return f"mean return {result['return']:.4g} in {result['trials']} trials"
    if result.get("identical"):
        return (
            f"{result['success']:.1%} success in {result['trials']} identical trials, which give "
            "no interval; have the robot's reset() use its seed"
        )
    low, high = result["ci95"]
    return (
        f"{result['success']:.1%} success in {result['trials']} trials "
        f"(95% interval {low:.1%} to {high:.1%}), mean return {result['return']:.3g}"
    )
