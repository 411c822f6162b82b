"""What holds a run back, and which setting to change."""

import math
from collections.abc import Iterator

from smoothrl.algorithms.algorithm import Algorithm
from smoothrl.algorithms.table import find_algorithm
from smoothrl.config.schema import Config
from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.summary import wilson_interval

# The shares from which something counts as trouble.
_LATE = 0.05  # of chunks
_MISSED = 0.01  # of ticks
_LOST = 0.1  # of episodes, in which a success was taken back
_AT_BOUND = 0.3  # of frames
_RESETTING = 0.5  # of an episode's time
_BUSIEST = 0.35  # of a simulated run's time, taken by one stage

_WRECKED = 0.6  # of the base's success, below which exploration does too much harm
_GOOD = 0.9  # the success from which corrections at the bound do not matter


def diagnose(figures: Message | None, config: Config) -> Message | None:
    """From RunStats's figures to a `stage` and a `text`. The stage is None if all keep up.

    The text ends with the sentences of `learning`, which say what holds the head back.
    """
    if figures is None:
        return None
    speed = _bottleneck(figures, config)
    learning = list(_learning(figures, config)) if _algorithm(config).corrects else []
    lost = figures.get("lost_success", 0)
    if lost >= _LOST:
        learning.append(
            f"In {lost:.0%} of episodes the robot reported success and then took it back, which "
            "counts as a failure; if reaching it once is enough, set "
            "environment.end_on_success=true."
        )
    return speed | {"text": " ".join([speed["text"], *learning]), "learning": learning}


def _learning(figures: Message, config: Config) -> Iterator[str]:
    base_low = wilson_interval(*figures.get("base", (0, 0)))[0]
    warmup_high = wilson_interval(*figures.get("warmup", (0, 0)))[1]
    if warmup_high < base_low:
        base, warmup = (figures[name][0] / figures[name][1] for name in ("base", "warmup"))
        if warmup < _WRECKED * base:
            fixes = []
            if noise := config.train.noise.start:
                fixes += ["lower train.residual_bound", f"set train.noise.start={noise / 2:.2g}"]
            if _algorithm(config).head.takes_candidates and config.model.candidates != 1:
                fixes.append("if the head chooses among samples, set model.candidates=1")
            advice = ", or ".join(fixes) or "see whether the scene has changed"
            yield (
                f"Exploration is wrecking the warm-up: it succeeds in {warmup:.0%} of episodes, "
                f"and the base alone in {base:.0%}; {advice}."
            )
    if (figures.get("at_bound") or 0) > _AT_BOUND and (figures["success"] or 0) < _GOOD:
        yield (
            f"Corrections sit at the bound in {figures['at_bound']:.0%} of frames; if it is safe, "
            "start a new run with train.residual_bound twice as large."
        )


def _bottleneck(figures: Message, config: Config) -> Message:
    is_wall = figures["is_wall"]
    checks = (_steps, _chunks, _ticks, _backlog, _resets) if is_wall else (_chunks, _shares)
    for check in checks:
        if found := check(figures, config):
            stage, detail = found
            name = "Inference" if stage == "inference" else f"The {stage}"
            return {"stage": stage, "text": f"{name} is the bottleneck: {detail}."}
    detail = (
        "the robot runs at its own pace, so only more robots or a higher timing.control_hz would "
        "collect faster"
    )
    if not is_wall:
        detail = (
            "most of the time goes to the loop and its recordings, which async.rollout_workers "
            "shares out"
        )
    return {"stage": None, "text": f"No stage holds the run back: {detail}."}


def _steps(figures: Message, config: Config) -> tuple[str, str] | None:
    """First, since a reply that is looked at late seems slow too."""
    period_ms = 1000 / config.timing.control_hz / config.steps_per_frame
    step = figures["step_ms"]
    if config.environment.paces_itself:  # its step lasts about a period by design
        period_ms *= 1.2
    is_missing = figures["missed_ticks"] > _MISSED * figures["ticks"]
    if step["p50"] <= period_ms and not (is_missing and step["p99"] > period_ms):
        return None
    key = "local.control_hz" if config.steps_per_frame > 1 else "timing.control_hz"
    return "environment", (
        f"a step takes up to {_ms(step['p99'])}, and the period is {_ms(period_ms)}; have step() "
        f"return sooner, or lower {key} to {800 / step['p99']:.2g}"
    )


def _chunks(figures: Message, config: Config) -> tuple[str, str] | None:
    timing = config.timing.frames
    latency = figures["inference_ms"]
    period_ms = 1000 / timing.control_hz
    if not timing.budget:
        if not figures["is_wall"] or latency["p50"] < period_ms / 2:
            return None
        return "inference", (
            f"the robot waits {_ms(latency['p50'])} for each action; set "
            f"{_budget(math.ceil(latency['p99'] / period_ms), config)} to keep it moving meanwhile"
        )
    late = figures["late_chunks"] * timing.stride / max(1, figures["ticks"])
    if late <= _LATE:
        return None
    needed = max(timing.budget + 1, math.ceil(1.1 * latency["p99"] / period_ms))
    return "inference", (
        f"{min(1, late):.0%} of chunks are late, taking up to {_ms(latency['p99'])} of a budget "
        f"of {_ms(timing.budget * period_ms)}; make the model faster, or set "
        f"{_budget(needed, config)}"
    )


def _ticks(figures: Message, config: Config) -> tuple[str, str] | None:
    missed = figures["missed_ticks"] / max(1, figures["ticks"])
    if missed <= _MISSED:
        return None
    fix = "set realtime.priority=50, or give it a core in realtime.cpus"
    if config.environment.num_envs > 1:
        fix = "lower environment.num_envs, and raise async.rollout_workers"
    return "robot's computer", f"{missed:.0%} of ticks are missed though steps are quick; {fix}"


def _backlog(figures: Message, config: Config) -> tuple[str, str] | None:
    if figures["mean_backlog"] < 1 + figures["robots"]:
        return None
    behind = f"learning is on average {figures['mean_backlog']:.0f} episodes behind"
    if config.reward_model.path and figures["learner_sec"] < figures["span_sec"] / 2:
        return "reward model", f"{behind}; name a faster one in reward_model.path"
    return "learner", f"{behind}; {_less_learning(config)}"


def _resets(figures: Message, _: Config) -> tuple[str, str] | None:
    share = figures["reset_sec"] / max(1e-9, figures["seconds"])
    if share < _RESETTING:
        return None
    return "environment", (
        f"{share:.0%} of an episode's time goes to reset(); shorten that, or add robots with "
        "async.rollout_workers=0"
    )


def _shares(figures: Message, config: Config) -> tuple[str, str] | None:
    """On the virtual clock nothing waits for a deadline, so the busiest stage sets the pace."""
    workers = config.async_
    spent = {
        "inference": figures["inference_sec"] / workers.inference_workers,
        "environment": (figures["step_sec"] + figures["reset_sec"])
        / (workers.rollout_workers or figures["robots"]),
        "learner": figures["learner_sec"],
    }
    stage = max(spent, key=spent.__getitem__)
    whole_sec = figures["span_sec"] * figures["episodes"] / max(1, figures["episodes"] - 1)
    share = min(1, spent[stage] / (whole_sec or figures["seconds"] or 1))
    if share < _BUSIEST:
        return None
    fixes = {
        "inference": (
            "raise environment.num_envs if the model batches, or else async.inference_workers"
        ),
        "environment": "raise async.rollout_workers",
        "learner": _less_learning(config),
    }
    return stage, f"it takes {share:.0%} of the time; {fixes[stage]}"


def _budget(frames: int, config: Config) -> str:
    stride = max(frames, config.timing.frames.stride)
    advice = f"timing.budget={frames}"
    if config.timing.stride is not None and stride == frames:
        advice += f" timing.stride={stride}"
    if _algorithm(config).corrects:
        advice += f" (with chunks of {frames + stride} rows or more)"
    return advice


def _less_learning(config: Config) -> str:
    key = _algorithm(config).effort_key
    return f"lower train.{key}, or give it a faster train.device"


def _algorithm(config: Config) -> Algorithm:
    return find_algorithm(config.train.algorithm)


def _ms(duration_ms: float) -> str:
    return f"{duration_ms:.0f} ms" if duration_ms >= 10 else f"{duration_ms:.2g} ms"
