"""What the commands print when they are done."""

import json
import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from smoothrl.core.text import printable, warn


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


def print_agent(result: dict[str, Any], as_json: bool) -> None:
    line = "{episodes} episodes, of which {undelivered} are undelivered; heads are in {folder}"
    print(json.dumps(result) if as_json else line.format(**result))


def print_check(report: dict[str, Any], as_json: bool) -> None:
    lines = ("{verdict:<8} {topic:<13} {text}".format(**finding) for finding in report["findings"])
    print(json.dumps(report) if as_json else "\n".join(lines))


def print_run(summary: dict[str, Any], folder: Path, as_json: bool) -> None:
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
    if summary["final"]["version"]:
        print(f"deploy: smoothrl run {shlex.quote(str(folder))}")
    for advice in (summary["diagnosis"] or {}).get("learning", ()):
        print(advice)
    if summary["stale_episodes"]:
        print(f"{summary['stale_episodes']} episodes were too stale to learn from")
    if "reward_model" in summary:
        print(f"reward model: {agreement_line(summary['reward_model'])}")
    if summary["status"] == "stopped":
        print(f"go on:  smoothrl train --resume {shlex.quote(str(folder))}")


def print_status(status: dict[str, Any], as_json: bool, brief: bool = False) -> None:
    lines = [": ".join(filter(None, (status["state"], status["reason"])))]
    if brief and (away := [r["name"] for r in status.get("robots", ()) if r["state"] == "cut off"]):
        warn(f"the command has not reached {', '.join(away)}, which the learner is cut off from")
    print(
        json.dumps(status)
        if as_json
        else "\n".join(lines if brief else [*lines, *_details(status)])
    )


def _details(status: dict[str, Any]) -> Iterator[str]:
    for part in (status.get("progress"), status.get("against_base")):
        yield from [part["text"]] if part else ()
    if "episodes" in status:
        success = status.get("recent_success")
        recent = "" if success is None else f", recent success {success:.1%}"
        yield f"{status['episodes']} episodes in {status['folder']}{recent}"
        for name in ("base", "final"):
            if (result := status.get(name)) and result["trials"]:
                is_going = (status.get("progress") or {}).get("phase") == name
                so_far = ", so far" * (is_going and status.get("outcome") != "done")
                yield f"{name}{so_far}: {rates(result)}"
        yield _ticks(status)
    if status.get("versions"):
        yield slots_line(status["versions"])
    if status.get("roles"):
        yield ", ".join(f"{role} {state}" for role, state in status["roles"].items())
    yield from map(_robot_line, status.get("robots", ()))
    for alert in status.get("alerts", ())[-5:]:
        yield f"alert at {time.strftime('%X', time.localtime(alert['time']))}: {alert['text']}"
    if status.get("diagnosis"):
        yield status["diagnosis"]["text"]
    for key, label in (("dashboard", "dashboard"), ("resume", "go on")):
        yield from [f"{label}: {status[key]}"] if status.get(key) else ()


def print_versions(listing: dict[str, Any], everything: bool) -> None:
    def score(result: dict[str, Any] | None) -> str:
        if not result:
            return "-"
        shown = f"{result['success']:.0%}" if result.get("judged", 1) else f"{result['return']:.4g}"
        return f"{shown} of {result['trials']}"

    print(
        f"{'version':>7}  {'episodes':>8}  {'explored':>11}  {'gate':>11}  {'evaluation':>11}  "
        "sha256"
    )
    for record in listing["versions"]:
        version = record["version"]
        roles = [
            name.replace("_", " ")
            for name in ("current", "last_good", "canary")
            if listing[name] == version
        ]
        if everything or roles or record["evaluation"] or version > listing["latest"] - 20:
            scores = "  ".join(
                f"{score(record.get(key)):>11}" for key in ("explored", "gate", "evaluation")
            )
            words = ", ".join(
                filter(None, [*roles, record["fate"], printable(record.get("note", ""))])
            )
            start = f"{version or 'base':>7}  {record.get('episodes', 0):>8}"
            print(f"{start}  {scores}  {record.get('sha256', '-')[:8]:<8}  {words}".rstrip())
    for event in listing["history"][0 if everything else -5 :]:
        reason = printable(event["reason"])
        print(
            f"{event['time']} {event['action']} {event['version'] or 'base'}, by "
            f"{event['by']}{': ' * bool(reason)}{reason}"
        )
    if listing["damaged_lines"]:
        print(f"warning: {listing['damaged_lines']} lines of registry.jsonl are torn, and ignored")
    print(slots_line(listing))


def slots_line(slots: dict[str, Any]) -> str:
    canary = f", canary {slots['canary']}" if slots["canary"] else ""
    return (
        f"current {slots['current'] or 'base'}{' (pinned)' * slots['pinned']}, "
        f"last good {slots['last_good'] or 'base'}{canary}"
    )


def agreement_line(result: dict[str, Any]) -> str:
    line = f"{result['scored']} episodes scored, {result['unscored']} unscored"
    line += f", {result['asked']} verdicts asked for" if "asked" in result else ""
    if not result["compared"]:
        return line
    successes, failures = result["true_successes"], result["compared"] - result["true_successes"]
    return (
        f"{line}; it agrees with {result['agreement']:.1%} of {result['compared']} known outcomes, "
        f"passing {result['false_successes']} of {failures} failures and failing "
        f"{result['false_failures']} of {successes} successes"
    )


def _robot_line(robot: dict[str, Any]) -> str:
    state = ": ".join(filter(None, (robot["state"], robot["reason"])))
    return printable(
        f"{robot['name']}: {state}; {robot['episodes']} episodes, {robot['spooled']} spooled, "
        f"version {robot['version'] or 'base'}, heard {robot['heartbeat_age_sec']:.0f} s ago"
    )


def _ticks(result: dict[str, Any]) -> str:
    return (
        f"of {result['ticks']} ticks, {result['missed_ticks']} missed and "
        f"{result['starved_ticks']} starved; {result['late_chunks']} late chunks"
        + (f"; a person steered {result['human_ticks']}" if result["human_ticks"] else "")
        + (f"; the local policy had {n} alone" if (n := result["fallback_ticks"]) else "")
        + _pictures(result)
    )


def _pictures(result: dict[str, Any]) -> str:
    if not (late := result.get("late_picture_ticks")):
        return ""
    return f"; a picture was late at {late} and missing at {result['missing_picture_ticks']}"


def _while_training(summary: dict[str, Any]) -> str:
    training, warmup = summary["training"], summary["warmup"]
    if not training["judged"]:
        return f"mean return {training['return'] or 0:.4g} in {training['trials']} episodes"
    line = f"{training['success']:.1%} success in {training['trials']} episodes with exploration"
    return line + (f", and {warmup['success']:.1%} in the warm-up" if warmup["trials"] else "")


def rates(result: dict[str, Any]) -> str:
    tasks = result.get("tasks", {})
    each = (f"\n         {printable(task)}: {_rate(own)}" for task, own in tasks.items())
    return _rate(result) + "".join(each)


def _rate(result: dict[str, Any]) -> str:
    if not result["trials"]:
        return "not evaluated"
    if not result["judged"]:
        return f"mean return {result['return']:.4g} in {result['trials']} trials"
    low, high = result["ci95"]
    return (
        f"{result['success']:.1%} success in {result['trials']} trials "
        f"(95% interval {low:.1%} to {high:.1%}), mean return {result['return']:.3g}"
    )
