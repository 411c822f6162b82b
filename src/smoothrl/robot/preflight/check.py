"""Comparing a robot with a base, and measuring the base, without commanding any motion."""

import json
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from smoothrl import demos
from smoothrl.config.schema import Config
from smoothrl.control.answers import fault_in
from smoothrl.control.monitors import FrameMonitors
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array, Message
from smoothrl.core.timing import MILLISECOND_NS, SECOND_NS, Timing
from smoothrl.perception.observation import flatten, forms_of
from smoothrl.records.actions import ActionSpace
from smoothrl.records.spec import HeadSpec
from smoothrl.records.spec_record import spec_record
from smoothrl.robot import advice, recording
from smoothrl.robot.cameras import may_see, unseen_cameras
from smoothrl.robot.clients import Call
from smoothrl.robot.driver.shadow import ShadowDriver
from smoothrl.robot.loop import ControlLoop
from smoothrl.robot.preflight.sampling import (
    MARGIN,
    fitting_candidates,
    recommended_bound,
    samples_of,
    widened,
)
from smoothrl.robot.preflight.trial import (
    check_algorithm,
    horizon_of,
    out_of_range,
    spec_of,
    takes_candidates,
    workable_timing,
)

_CALLS = (5, 40)  # the fewest and the most, around this much time:
_DURATION_NS = 8 * SECOND_NS
_EPISODE_SEC = 10  # for the disk's estimate, where nothing says how long an episode is


def check(loop: ControlLoop, driver: ShadowDriver, config: Config) -> Message:
    """`findings` each have a `topic`, a `verdict` (ok, unknown or problem) and a `text`."""
    safety_filter, space = loop.safety_filter, loop.safety_filter.space
    check_algorithm(config.train.algorithm, safety_filter, learns=False)
    loop.reset(0)
    inputs = loop.choose_inputs(config.train.ignore, None, may_see(config))
    first = loop.probe()
    spec = spec_of(first, config, safety_filter, driver.declared, inputs)
    answer, timing = first.answer, config.timing.frames
    about, horizon = answer["about"], horizon_of(answer, spec)
    findings = []

    def note(topic: str, verdict: str, text: str) -> None:
        findings.append({"topic": topic, "verdict": verdict, "text": text})

    # The chunk's length is judged below, against the budget that the base needs.
    if fault := fault_in(answer, first.observation, replace(spec, budget=0, stride=1)):
        raise InputError(fault)
    note("observation", "ok", f"the robot gives {_listed(forms_of(first.observation))}")
    readers = readers_of(first, spec, loop.monitors)
    for key, form in forms_of(first.observation).items():
        note("key", "ok", f"{key}: {form}, read by {', '.join(readers[key]) or 'nobody'}")
    for text in advice.about_observation(first.observation, inputs):
        note("unread", "unknown", text)
    for text in unseen_cameras(inputs, first.observation):
        note("pictures", "unknown", text)
    if clocks := advice.about_clocks(inputs.clocks(first.observation)):
        note("timestamp", "unknown", clocks)
    note("inputs", "ok", f"the base took {_listed(about['sent'])}")
    chunks = f"chunks of {len(answer['actions'])} rows and {len(space.low)} dimensions"
    note("actions", "ok", chunks if spec.corrects else "the head chooses them")
    for kind in ("action_names", "state_names", "action_units"):
        sides = {"robot": driver.declared, "base": about}
        silent = [name for name, declared in sides.items() if kind not in declared]
        verdict, text = "ok", "matched"
        if silent:
            verdict, text = "unknown", f"not declared by the {' or the '.join(silent)}"
        elif kind == "action_names" and config.model.actions.columns:
            verdict, text = "unknown", "not compared, since model.actions.columns decides"
        elif kind == "action_units" and about[kind] != driver.declared[kind]:
            verdict, text = "unknown", "any that differ are converted as model.actions says"
        note(kind.replace("_", " "), verdict, text)
    for key, (layout, brightest) in about["images"].items():
        if "float" in layout and brightest > 10:
            text = f"'{key}' is {layout}, up to {brightest:.0f}; give uint8, or 0 to 1"
            note("images", "problem", text)
        elif key in about.get("inputs", ()):
            note("images", "ok", f"'{key}' is {layout}, which the base declares that it takes")
        else:
            note("images", "unknown", f"'{key}' is {layout}; the base declares nothing to compare")
    if driver.is_blind:
        note("ranges", "unknown", "the robot has no get_observation(), so the base saw zeros")
    elif (problem := out_of_range(answer, space)) or (
        problem := advice.clipped_pose(inputs.state_parts(first.observation), space, driver)
    ):
        note("ranges", "problem", problem)
    elif problem := advice.clipped_chunk(answer["actions"], advice.TargetBounds(space, driver)):
        note("ranges", "unknown", problem)
    else:
        state = ", and the state in the base's range" if "state_low" in about else ""
        note("ranges", "ok", f"positions are near the robot's bounds or within them{state}")

    rows = timing.budget
    if not rows:  # about as many committed rows as there will be
        again = loop.probe()
        rows = min(timing.frames_in(MARGIN * (again.answered_ns - again.asked_ns)), horizon // 2)
    if spec.algorithm and spec.corrects:
        samples = samples_of(loop)
        shown = demos.read_for(spec, config.train.demos) if config.train.demos else []
        actions = [demo.actions for demo in shown if spec.has_room_to_imitate]
        for finding in _bound(samples, actions, space, timing, driver.is_blind):
            note(*finding)
        if shown:
            note("demos", "ok", demos.described(shown))
            for text in demos.doubts(shown, spec):
                note("demos", "unknown", text)
    committed = space.canonical(np.resize(answer["actions"], (rows, len(space.low))))
    is_stated = takes_candidates(spec) and config.model.candidates != "auto"
    candidates = int(config.model.candidates) if is_stated else 1
    latencies_ns = _measure(loop, committed, candidates)
    latency_ms = {
        "first": (first.answered_ns - first.asked_ns) / MILLISECOND_NS,
        "p50": float(np.median(latencies_ns)) / MILLISECOND_NS,
        "max": max(latencies_ns) / MILLISECOND_NS,
        "calls": len(latencies_ns),
    }
    text = "{p50:.1f} ms, and at most {max:.1f} ms, in {calls} calls".format(**latency_ms)
    note("latency", "ok", text)
    needed = max(1, timing.frames_in(max(latencies_ns)))
    budget = max(1, min(timing.frames_in(MARGIN * max(latencies_ns)), horizon // 2))
    if takes_candidates(spec):
        verdict, text, candidates = _candidates(loop, config, about, len(samples) > 1, budget)
        note("candidates", verdict, text)
    planned = spec if timing.budget else replace(spec, budget=budget, stride=budget)
    frames = driver.most_frames or round(_EPISODE_SEC * timing.control_hz)
    sampled = replace(first, candidates=candidates if takes_candidates(spec) else 1)
    disk = recording.estimate(sampled, planned, config, frames, driver.is_blind)
    note("disk", *recording.described(disk, config, bool(driver.most_frames)))
    if needed > horizon // 2:
        text = (
            f"inference takes up to {latency_ms['max']:.0f} ms, which is {needed} frames at "
            f"{timing.control_hz:g} Hz, and chunks have {horizon} rows; "
            f"{workable_timing(max(latencies_ns), horizon, timing)}"
        )
        if candidates > 1:
            text += f". That is the time of {candidates} candidates, so try model.candidates=auto"
        note("budget", "problem", text)
        return {"findings": findings, "latency_ms": latency_ms, "budget": None, "disk": disk}
    fix = f"timing.budget={budget} is recommended"
    if budget < timing.frames_in(MARGIN * max(latencies_ns)):
        fix += f", the most that chunks of {horizon} rows allow, with little to spare"
    if timing.budget + timing.stride > horizon:
        text = f"budget + stride is {timing.budget + timing.stride}, and chunks have {horizon} rows"
        note("budget", "problem", f"{text}; {fix}")
    elif 0 < timing.budget < timing.frames_in(np.median(latencies_ns)):
        text = f"at the config's {timing.budget} most chunks would be late"
        note("budget", "problem", f"{text}; {fix}")
    else:
        note("budget", "ok", fix)
    report = {"findings": findings, "latency_ms": latency_ms, "budget": budget}
    return report | {"readers": readers, "disk": disk, "spec": spec_record(spec)}


def readers_of(probe: Call, spec: HeadSpec, monitors: FrameMonitors) -> dict[str, list[str]]:
    """For each key of the observation: base, head, encoder and monitors, or none of them."""
    seen, about, reads = probe.observation, probe.answer["about"], spec.reads
    state = [key for key, part in reads.state_parts(seen).items() if len(part)]
    pictures = [key for key in reads.cameras or () if reads.sees_key(key)]
    keys = {
        "base": about["takes"],
        "head": [*state, *pictures] if spec.algorithm else [],
        "encoder": reads.cameras if probe.answer["is_encoded"] else (),
        "monitors": monitors.keys_watched(seen),
    }
    return {key: [name for name in keys if key in (keys[name] or ())] for key in flatten(seen)}


def _bound(
    samples: Array, shown: list[Array], space: ActionSpace, timing: Timing, is_blind: bool
) -> Iterator[tuple[str, str, str]]:
    bound = recommended_bound(samples, space, max(timing.execution.stop, 2))
    bound = widened(bound, shown, space, timing.stride)
    basis = "the base's spread" if len(samples) > 1 else "a base that does not sample"
    if shown:
        basis += ", with room to imitate the demonstrations"
    typed = json.dumps(bound.tolist(), separators=(",", ":"))
    text = f"train.residual_bound={typed} is recommended, from the action range and {basis}"
    yield "bound", "unknown" if is_blind else "ok", text + ", on a blank observation" * is_blind
    at_an_end = ((samples <= space.low) | (samples >= space.high))[:, 0].all(axis=0)
    is_position = space.accumulates & (space.low < space.high)
    is_near = np.abs(samples - space.clip(samples))[:, 0].max(axis=0) < advice.BEYOND * (
        space.high.astype(float) - space.low
    )
    for i in np.flatnonzero(at_an_end & is_near & is_position):
        text = (
            f"action {i} is at an end of its range; if it is a gripper that the head should open "
            "and close, make it binary in environment.action_mode, or give it a bound of more "
            "than half that range"
        )
        yield "gripper", "unknown", text


def _candidates(
    loop: ControlLoop, config: Config, about: Message, varies: bool, recommended: int
) -> tuple[str, str, int]:
    """A verdict, a text and the number, for the config's budget or else the recommended one."""

    def fitting(budget: int, clock: str = "wall") -> int:
        timing = config.timing.model_copy(update={"budget": budget, "clock": clock})
        return fitting_candidates(loop, config.model.candidates, timing, about, varies)

    budget, is_auto = config.timing.budget or recommended, config.model.candidates == "auto"
    try:
        count = fitting(budget)
    except InputError as error:
        return "problem", str(error), 1
    text = f"the head will choose among {count}" if count > 1 else "one chunk a request"
    if is_auto and varies:
        text += f" at timing.budget={budget}"
    if is_auto and recommended < budget and (fewer := fitting(recommended)) < count:
        text += f", but only {fewer} at {recommended}"
    if is_auto and config.environment.sim and (simulated := fitting(budget, "virtual")) != count:
        text += f"; on the virtual clock, model.candidates is {simulated}"
    return "ok", text, count


def _measure(loop: ControlLoop, committed: Array, candidates: int) -> list[int]:
    """With committed actions, which can make a base slower. The first such call is left out."""
    latencies_ns: list[int] = []
    while len(latencies_ns) <= _CALLS[0] or (
        len(latencies_ns) <= _CALLS[1] and sum(latencies_ns[1:]) < _DURATION_NS
    ):
        call = loop.probe(committed, candidates)
        if "error" in call.answer:
            raise InputError(call.answer["error"])
        latencies_ns.append(call.answered_ns - call.asked_ns)
    return latencies_ns[1:]


def _listed(forms: dict[str, str]) -> str:
    return ", ".join(f"{key}: {form}" for key, form in forms.items())
