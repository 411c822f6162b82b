"""How a robot's episodes are recorded, and about how much disk they will take."""

import io
import math
import shutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from smoothrl.config.schema import Config
from smoothrl.core.protocols import Array, Message
from smoothrl.perception.observation import Observation, images_of, map_images, views_of
from smoothrl.records.check_report import DiskEstimate, Verdict
from smoothrl.records.episode import Decision, Episode, Frame
from smoothrl.records.inference import Answer
from smoothrl.records.spec import HeadSpec
from smoothrl.robot.clients import Call
from smoothrl.robot.driver.driver import Driver
from smoothrl.storage.mcap_writer import Lossless, write_into


def labels_of(driver: Driver, spec: HeadSpec) -> Message:
    declared = driver.declared
    labels = {
        k: declared[k] for k in ("action_names", "action_units", "color_order") if k in declared
    }
    return labels | {"state_names": spec.reads.labels(driver.seen, declared.get("state_names", ()))}


def lossless(config: Config) -> Lossless:
    """A reward model or the detector judges the very pictures that the cameras took."""
    if config.logging.lossless_images:
        return "everything"
    return "ending" if config.reward_model.path or config.has_detector else "nothing"


def estimate(
    probe: Call, candidates: int, spec: HeadSpec, config: Config, frames: int, is_blind: bool
) -> DiskEstimate:
    """Short episodes like the probe go through the writer. A blind robot's images are noise."""
    rng = np.random.default_rng(0)
    keeps_all = config.logging.all_observations
    seen = probe.observation
    if is_blind:
        seen = map_images(seen, lambda image: _noise_like(image, rng))
    plain = map_images(seen, lambda _: 0)

    def size(decisions: int, first: Observation, end: Mapping[str, Any]) -> int:
        episode = _like(probe.answer, candidates, spec, decisions, keeps_all, plain, rng)
        episode.decisions[0].observation = first
        episode.pictures = dict(end)
        file = io.BytesIO()
        write_into(file, episode, lossless(config))
        return file.tell()

    decisions = math.ceil(frames / spec.stride)
    least = size(1, plain, {})
    two_more = size(3, plain, {}) - least
    numbers = least + two_more * (decisions - 1) // 2
    images = 0
    if images_of(seen):
        each = size(1, seen, {}) - least
        last = size(1, plain, views_of(seen)) - least
        images = each * (frames if keeps_all else decisions) + last
    # The head's own pictures hardly compress, since they are kept exactly.
    images += frames * sum(3 * height * width for height, width in spec.reads.reduced.values())
    return DiskEstimate(frames=frames, bytes=numbers + images, image_bytes=images)


def described(size: DiskEstimate, config: Config, knows_length: bool) -> tuple[Verdict, str]:
    """A verdict and a text, for `check`."""
    frames = size["frames"]
    length = f"{frames} frames ({frames / config.timing.control_hz:.3g} s)"
    text = f"about {_in_units(size['bytes'])} for an episode of {length}"
    if size["image_bytes"]:
        text += f", of which images take {_in_units(size['image_bytes'])}"
    training = config.train.total_episodes(0) or (config.train.total_timesteps or 0) / frames
    count = round(training + 2 * config.eval.episodes)
    total: float = count * size["bytes"]
    free = shutil.disk_usage(".").free
    text += f"; {_in_units(total)} for {count} such episodes, with {_in_units(free)} free here"
    if limit_gb := config.logging.max_disk_gb:
        total = max(min(total, limit_gb * 1e9), count * (size["bytes"] - size["image_bytes"]))
        text += f"; past {limit_gb:g} GB the oldest images are dropped"
    if total > free:
        is_certain = knows_length and not config.environment.sim  # a full disk halts the robot
        verdict: Verdict = "problem" if is_certain else "unknown"
        return verdict, f"{text}; free some space, or set logging.max_disk_gb"
    if not config.logging.all_observations:
        text += "; without logging.all_observations, an export will repeat most observations"
    if not knows_length:
        text += "; environment.max_frames says how long yours are"
    return "ok", text


def _like(
    answer: Answer,
    candidates: int,
    spec: HeadSpec,
    decisions: int,
    keeps_all: bool,
    seen: Observation,
    rng: np.random.Generator,
) -> Episode:
    """Its numbers are random, since real ones do not repeat either."""

    def numbers(*shape: int) -> Array:
        return rng.standard_normal(shape, np.float32)

    episode = Episode(0, 0, 0, 0)
    width = len(spec.residual_bound)
    stride = spec.stride
    embeddings = answer["embeddings"]
    for seq in range(decisions * stride):
        base, ran = numbers(2, width)
        frame = Frame(seq, seq * 33_333_333, 0, "policy", seq, 0, base, ran, ran, 0.0)
        state = numbers(spec.state_size)
        episode.frames.append(replace(frame, state=state, observation=seen if keeps_all else {}))
        if seq % stride == 0:
            decision = Decision(
                frame=seq,
                latency_ns=0,
                state=state,
                features=numbers(spec.feature_size),
                committed=numbers(spec.budget, width),
                reference=numbers(len(answer["actions"]), width),
                previous=numbers(width),
                history=numbers(width),
                correction=np.zeros((stride, width), np.float32),
                observation=seen,
            )
            decision.embeddings = numbers(*embeddings.shape).astype(embeddings.dtype)
            if candidates > 1:
                decision.candidates = numbers(candidates, spec.budget + stride, width)
            episode.decisions.append(decision)
    return episode


def _noise_like(image: Any, rng: np.random.Generator) -> Any:
    return (rng.random(image.shape) * (1 if image.dtype.kind == "f" else 64)).astype(image.dtype)


def _in_units(size: float) -> str:
    if size >= 1e9:
        amount, unit = size / 1e9, "GB"
    elif size >= 1e6:
        amount, unit = size / 1e6, "MB"
    else:
        amount, unit = size / 1e3, "kB"
    return f"{amount:,.1f} {unit}" if amount < 10 else f"{amount:,.0f} {unit}"
