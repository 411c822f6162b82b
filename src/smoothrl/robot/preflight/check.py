"""Comparing a robot with a base, and measuring the base, without commanding any motion."""

import json
from collections import deque
from dataclasses import replace

import numpy as np

from smoothrl import demos
from smoothrl.config.schema import Config
from smoothrl.control.monitors import FrameMonitors
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Array
from smoothrl.core.timing import MILLISECOND_NS, SECOND_NS, Timing
from smoothrl.perception.observation import flatten, forms_of
from smoothrl.records import changes, signals
from smoothrl.records.calibration import in_calibration
from smoothrl.records.check_report import CheckReport, DiskEstimate, Finding, LatencyMs, Verdict
from smoothrl.records.inference import BaseDescription
from smoothrl.records.spec import HeadSpec
from smoothrl.robot import advice, recording
from smoothrl.robot.between.home_pose import described, home_pose
from smoothrl.robot.cameras import may_see, unseen_cameras
from smoothrl.robot.clients import Call
from smoothrl.robot.driver.shadow import ShadowDriver
from smoothrl.robot.loop import ControlLoop
from smoothrl.robot.preflight.agreement import Agreement
from smoothrl.robot.preflight.head_spec import spec_of, takes_candidates
from smoothrl.robot.preflight.reach import Reach
from smoothrl.robot.preflight.sampling import (
    MARGIN,
    fitting_candidates,
    recommended_bound,
    samples_of,
    widened,
)
from smoothrl.robot.preflight.trained_on import TrainedOn, recalibrations
from smoothrl.robot.preflight.trial import (
    check_algorithm,
    check_sensors,
    horizon_of,
    in_other_unit,
    may_rest_anywhere,
    out_of_range,
    workable_timing,
)
from smoothrl.robot.teleoperation import Teleoperation
from smoothrl.run.job import Check

_FEWEST_CALLS = 5  # that are timed, however slow the base is
_MOST_CALLS = 40  # however quick it is
_DURATION_NS = 8 * SECOND_NS  # that the calls may take, between those two
_EPISODE_SEC = 10  # for the disk's estimate, where nothing says how long an episode is
_BRIGHTEST_FLOAT = 10  # a picture of floats that goes beyond this is scaled to 255, and not to 1


def check(loop: ControlLoop, driver: ShadowDriver, job: Check) -> signals.Checked:
    config = job.config
    check_algorithm(config.train.algorithm, loop.safety_filter, learns=False)
    loop.reset(0)
    inputs = loop.probing.choose_inputs(config.train.ignore, None, may_see(config))
    probe = loop.probing.probe()
    spec = spec_of(probe, config, loop.safety_filter, driver.declared, inputs)
    # The chunk's length is judged later, against the budget that the base needs.
    if fault := probe.fault(replace(spec, budget=0, stride=1)):
        raise InputError(fault)
    return _Inspection(loop, driver, job, probe, spec).run()


class _Inspection:
    """The findings about a robot and a base whose first answer could run."""

    def __init__(
        self, loop: ControlLoop, driver: ShadowDriver, job: Check, probe: Call, spec: HeadSpec
    ) -> None:
        self._loop = loop
        self._driver = driver
        self._config = job.config
        self._accepts_changes = job.accepts_changes
        self._probe = probe
        self._spec = spec
        self._space = loop.safety_filter.space
        self._timing = job.config.timing.frames
        self._horizon = horizon_of(probe.answer, spec)
        self._findings: list[Finding] = []

    def run(self) -> signals.Checked:
        spec = self._spec
        readers = readers_of(self._probe, spec, self._loop.monitors)
        paths = self._config.train.demos
        shown = demos.read_for(spec, paths) if paths and spec.algorithm else []
        self._note_observation(readers)
        self._note_declarations()
        self._note_trained_on()
        self._note_predecessors()
        self._note_images()
        if not self._config.environment.sim:
            self._note_agreement(shown)
            self._note_hardware(shown)
        self._note_ranges()
        self._note_surroundings()
        self._note_home()
        self._findings += self._driver.findings()

        committed = self._typical_committed()
        samples = samples_of(self._loop) if spec.algorithm and spec.corrects else None
        varies = samples is not None and len(samples) > 1

        stated = self._config.model.candidates
        candidates = stated if takes_candidates(spec) and stated != "auto" else 1
        latencies_ns = _measure(self._loop, committed, candidates)
        latency_ms = self._note_latency(latencies_ns)
        budget = max(1, self._budget_for(max(latencies_ns)))
        bound = None if samples is None else self._note_bound_and_demos(samples, shown, budget)
        if takes_candidates(spec):
            finding, candidates = _candidates(
                self._loop, self._config, self._probe.about, varies, budget
            )
            self._findings.append(finding)
        disk = self._note_disk(budget, candidates)
        report = CheckReport(
            findings=self._findings,
            latency_ms=latency_ms,
            budget=None,
            disk=disk,
            rows=self._horizon,
        )
        if bound:
            report["residual_bound"] = bound

        if max(1, self._timing.frames_in(max(latencies_ns))) > self._horizon // 2:
            self._note_too_slow(max(latencies_ns), candidates)
            return signals.Checked(report)
        self._note_budget(budget, latencies_ns)
        report["budget"] = budget
        report["readers"] = readers
        return signals.Checked(report, spec)

    def _note(self, topic: str, verdict: Verdict, text: str) -> None:
        self._findings.append(Finding(topic=topic, verdict=verdict, text=text))

    def _note_observation(self, readers: dict[str, list[str]]) -> None:
        seen = self._probe.observation
        inputs = self._spec.reads
        self._note("observation", "ok", f"the robot gives {_listed(forms_of(seen))}")
        for key, form in forms_of(seen).items():
            self._note("key", "ok", f"{key}: {form}, read by {', '.join(readers[key]) or 'nobody'}")
        for text in advice.about_observation(seen, inputs):
            self._note("unread", "unknown", text)
        for text in unseen_cameras(inputs, seen):
            self._note("pictures", "unknown", text)
        if clocks := advice.about_clocks(inputs.clocks(seen)):
            self._note("timestamp", "unknown", clocks)
        self._note("inputs", "ok", f"the base took {_listed(self._probe.about.sent)}")

    def _note_trained_on(self) -> None:
        trained = TrainedOn.of(self._config.model, self._probe.about)
        if trained is None:
            return
        declared = trained.spec.robot.declared
        if change := trained.change(self._spec) or in_calibration(declared, self._driver.declared):
            verdict: Verdict = "unknown" if self._accepts_changes else "problem"
            self._note("fine-tuning", verdict, f"{trained.opening} {change}; {changes.FIX}")

    def _note_predecessors(self) -> None:
        verdict: Verdict = "unknown" if self._accepts_changes else "problem"
        for change in recalibrations(self._config, self._driver.declared):
            self._note("calibration", verdict, f"{change}; {changes.FIX}")

    def _note_declarations(self) -> None:
        rows = len(self._probe.answer["actions"])
        chunks = f"chunks of {rows} rows and {len(self._space.low)} dimensions"
        self._note("actions", "ok", chunks if self._spec.corrects else "the head chooses them")
        sides = {"robot": self._driver.declared, "base": self._probe.about.declared}
        for kind in ("action_names", "state_names", "action_units"):
            topic = kind.replace("_", " ")
            if silent := [name for name, declared in sides.items() if kind not in declared]:
                self._note(topic, "unknown", f"not declared by the {' or the '.join(silent)}")
            elif kind == "action_names" and self._config.model.actions.columns:
                self._note(topic, "unknown", "not compared, since model.actions.columns decides")
            elif kind == "action_units" and sides["base"][kind] != sides["robot"][kind]:
                self._note(topic, "unknown", "any that differ are converted as model.actions says")
            else:
                self._note(topic, "ok", "matched")

    def _note_images(self) -> None:
        about = self._probe.about
        for key, (layout, brightest) in about.images.items():
            form = f"'{key}' is {layout}"
            if "float" in layout and brightest > _BRIGHTEST_FLOAT:
                text = f"{form}, up to {brightest:.0f}; give uint8, or 0 to 1"
                self._note("images", "problem", text)
            elif key in about.declared.get("inputs", ()):
                self._note("images", "ok", f"{form}, which the base declares that it takes")
            else:
                self._note("images", "unknown", f"{form}; the base declares nothing to compare")

    def _note_agreement(self, shown: list[demos.Demonstration]) -> None:
        if not shown:
            return
        agreement = Agreement(self._config, shown, self._probe, self._spec)
        if difference := agreement.difference():
            self._note("agreement", "unknown" if self._accepts_changes else "problem", difference)
            return
        self._note("agreement", "ok", "nothing tells the demonstrations from the robot or the base")
        if doubt := agreement.doubt():
            self._note("views", "unknown", f"{doubt}; compare the pictures by eye")

    def _note_hardware(self, shown: list[demos.Demonstration]) -> None:
        driver = self._driver
        if not driver.is_discrete:
            reach = Reach(driver, self._loop.safety_filter)
            self._findings += reach.findings([demo.actions for demo in shown])
        if not driver.can_stop:
            self._note("stop", "unknown", "the robot has no safe_stop(); see docs/safety.md")

    def _note_surroundings(self) -> None:
        """What else a training's start-up holds the robot to."""
        config = self._config
        try:
            check_sensors(self._loop, self._driver, config, bool(config.reward_model.path))
        except InputError as error:
            self._note("sensors", "problem", str(error))
        # The keyboard is the terminal's, and the others are the user's code, which may steer.
        if config.intervention.source in ("lerobot", "gamepad"):
            self._note_teleoperator()

    def _note_teleoperator(self) -> None:
        try:
            Teleoperation(
                stated=self._config.intervention,
                timing=self._config.timing,
                driver=self._driver,
                space=self._space,
                keys=deque(),
                bound=np.array(self._spec.residual_bound),
                emit=lambda _: None,
            ).close()
        except InputError as error:
            self._note("teleoperator", "problem", str(error))
        else:
            self._note("teleoperator", "ok", "it was connected and read")

    def _note_ranges(self) -> None:
        probe = self._probe
        if self._driver.is_blind:
            text = "the robot has no get_observation(), so the base saw zeros"
            self._note("ranges", "unknown", text)
            return
        state_parts = self._spec.reads.state_parts(probe.observation)
        bounds = advice.TargetBounds(self._space, self._driver)
        if mismatch := in_other_unit(probe, self._driver.declared):
            self._note("ranges", "problem", mismatch)
        elif problem := out_of_range(probe, self._space):
            if may_rest_anywhere(self._config, self._driver.declared):
                self._note("ranges", "unknown", f"{problem}. This is tried again at home")
            else:
                self._note("ranges", "problem", problem)
        elif pose := advice.clipped_pose(state_parts, self._space, self._driver):
            self._note("ranges", "problem", pose)
        elif doubt := advice.clipped_chunk(probe.answer["actions"], bounds):
            self._note("ranges", "unknown", doubt)
        else:
            text = "positions are near the robot's bounds or within them"
            if "state_low" in probe.about.declared:
                text += ", and the state in the base's range"
            self._note("ranges", "ok", text)

    def _note_home(self) -> None:
        try:
            home = home_pose(self._config, self._driver, self._space)
        except InputError as error:
            self._note("home", "problem", str(error))
            return
        if home is not None:
            self._note("home", "ok", f"between episodes, the robot goes to {described(home)}")

    def _typical_committed(self) -> Array:
        """About as many committed actions as a request will have."""
        rows = self._timing.budget
        if not rows:
            rows = self._budget_for(self._loop.probing.probe().latency_ns)
        actions = np.resize(self._probe.answer["actions"], (rows, len(self._space.low)))
        return self._space.canonical(actions)

    def _budget_for(self, latency_ns: int) -> int:
        return min(self._timing.frames_in(MARGIN * latency_ns), self._horizon // 2)

    def _note_bound_and_demos(
        self, samples: Array, shown: list[demos.Demonstration], budget: int
    ) -> list[float]:
        spec = self._spec
        to_imitate = [demo.actions for demo in shown] if spec.has_room_to_imitate else []
        timing = self._timing
        if not timing.budget:  # it is left to this check
            timing = replace(timing, budget=budget, stride=budget)
        bound = self._note_bound(samples, to_imitate, timing)
        self._note_grippers(samples)
        if shown:
            self._note("demos", "ok", demos.described(shown))
            for text in demos.doubts(shown, spec):
                self._note("demos", "unknown", text)
        return bound

    def _note_bound(self, samples: Array, to_imitate: list[Array], timing: Timing) -> list[float]:
        bound = recommended_bound(samples, self._space, max(timing.execution.stop, 2))
        bound = widened(bound, to_imitate, self._space, timing.stride)
        basis = "the base's spread" if len(samples) > 1 else "a base that does not sample"
        if to_imitate:
            basis += ", with room to imitate the demonstrations"
        typed = json.dumps(bound.tolist(), separators=(",", ":"))
        text = f"train.residual_bound={typed} is recommended, from the action range and {basis}"
        if self._driver.is_blind:
            self._note("bound", "unknown", f"{text}, on a blank observation")
        else:
            self._note("bound", "ok", text)
        return [float(value) for value in bound]

    def _note_grippers(self, samples: Array) -> None:
        space = self._space
        at_an_end = ((samples <= space.low) | (samples >= space.high))[:, 0].all(axis=0)
        is_position = space.accumulates & (space.low < space.high)
        overshoot = np.abs(samples - space.clip(samples))[:, 0].max(axis=0)
        is_near = overshoot < advice.BEYOND * (space.high.astype(float) - space.low)
        for i in np.flatnonzero(at_an_end & is_near & is_position):
            text = (
                f"action {i} is at an end of its range; if it is a gripper that the head should "
                "open and close, make it binary in environment.action_mode, or give it a bound of "
                "more than half that range"
            )
            self._note("gripper", "unknown", text)

    def _note_latency(self, latencies_ns: list[int]) -> LatencyMs:
        latency_ms = LatencyMs(
            first=self._probe.latency_ns / MILLISECOND_NS,
            p50=float(np.median(latencies_ns)) / MILLISECOND_NS,
            max=max(latencies_ns) / MILLISECOND_NS,
            calls=len(latencies_ns),
        )
        text = "{p50:.1f} ms, and at most {max:.1f} ms, in {calls} calls".format(**latency_ms)
        self._note("latency", "ok", text)
        return latency_ms

    def _note_disk(self, budget: int, candidates: int) -> DiskEstimate:
        driver = self._driver
        spec = self._spec
        if not self._timing.budget:
            spec = replace(spec, budget=budget, stride=budget)
        frames = driver.most_frames or round(_EPISODE_SEC * self._timing.control_hz)
        disk = recording.estimate(
            self._probe, candidates, spec, self._config, frames, driver.is_blind
        )
        verdict, text = recording.described(disk, self._config, bool(driver.most_frames))
        self._note("disk", verdict, text)
        return disk

    def _note_too_slow(self, latency_ns: int, candidates: int) -> None:
        timing = self._timing
        fix = workable_timing(latency_ns, self._horizon, timing)
        text = (
            f"inference takes up to {latency_ns / MILLISECOND_NS:.0f} ms, which is "
            f"{max(1, timing.frames_in(latency_ns))} frames at {timing.control_hz:g} Hz, and "
            f"chunks have {self._horizon} rows; {fix}"
        )
        if candidates > 1:
            text += f". That is the time of {candidates} candidates, so try model.candidates=auto"
        self._note("budget", "problem", text)

    def _note_budget(self, budget: int, latencies_ns: list[int]) -> None:
        timing = self._timing
        horizon = self._horizon
        fix = f"timing.budget={budget} is recommended"
        if budget < timing.frames_in(MARGIN * max(latencies_ns)):
            fix += f", the most that chunks of {horizon} rows allow, with little to spare"
        rows = timing.budget + timing.stride
        if rows > horizon:
            text = f"budget + stride is {rows}, and chunks have {horizon} rows"
            self._note("budget", "problem", f"{text}; {fix}")
        elif 0 < timing.budget < timing.frames_in(np.median(latencies_ns)):
            text = f"at the config's {timing.budget} most chunks would be late"
            self._note("budget", "problem", f"{text}; {fix}")
        else:
            self._note("budget", "ok", fix)


def readers_of(probe: Call, spec: HeadSpec, monitors: FrameMonitors) -> dict[str, list[str]]:
    """For each key of the observation: base, head, encoder and monitors, or none of them."""
    seen = probe.observation
    reads = spec.reads
    state = [key for key, part in reads.state_parts(seen).items() if len(part)]
    pictures = [key for key in reads.cameras or () if reads.sees_key(key)]
    keys = {
        "base": probe.about.takes,
        "head": [*state, *pictures] if spec.algorithm else [],
        "encoder": reads.cameras if probe.answer["is_encoded"] else (),
        "monitors": monitors.keys_watched(seen),
    }
    return {key: [name for name in keys if key in (keys[name] or ())] for key in flatten(seen)}


def _candidates(
    loop: ControlLoop, config: Config, about: BaseDescription, varies: bool, recommended: int
) -> tuple[Finding, int]:
    """How many fit the config's budget, or without one the recommended budget."""

    def fitting(budget: int, clock: str = "wall") -> int:
        timing = config.timing.model_copy(update={"budget": budget, "clock": clock})
        return fitting_candidates(loop, config.model.candidates, timing, about, varies)

    budget = config.timing.budget or recommended
    try:
        count = fitting(budget)
    except InputError as error:
        return Finding(topic="candidates", verdict="problem", text=str(error)), 1
    text = f"the head gets {count} samples a chunk" if count > 1 else "one chunk a request"
    if config.model.candidates == "auto":
        if varies:
            text += f" at timing.budget={budget}"
        fewer = fitting(recommended) if recommended < budget else count
        if fewer < count:
            text += f", but only {fewer} at {recommended}"
        simulated = fitting(budget, "virtual") if config.environment.sim else count
        if simulated != count:
            text += f"; on the virtual clock, model.candidates is {simulated}"
    return Finding(topic="candidates", verdict="ok", text=text), count


def _measure(loop: ControlLoop, committed: Array, candidates: int) -> list[int]:
    """With committed actions, which can make a base slower. The first such call is left out."""

    def latency_ns() -> int:
        call = loop.probing.probe(committed, candidates)
        if call.reply.answer is None:
            raise InputError(call.reply.error)
        return call.latency_ns

    latency_ns()
    latencies_ns = [latency_ns() for _ in range(_FEWEST_CALLS)]
    while len(latencies_ns) < _MOST_CALLS and sum(latencies_ns) < _DURATION_NS:
        latencies_ns.append(latency_ns())
    return latencies_ns


def _listed(forms: dict[str, str]) -> str:
    return ", ".join(f"{key}: {form}" for key, form in forms.items())
