"""Every file of a run folder, of an agent's spool and of a sweep. docs/formats.md describes them.

A key here is never renamed or removed, and never changes its meaning. A new one is optional.
"""

from typing import Any

from smoothrl.core.protocols import Message
from smoothrl.records.episode import Decision, Frame
from smoothrl.records.mark import Verdict
from smoothrl.records.schema import Matrix, Schema, Vector
from smoothrl.records.spec_record import SPEC

_COUNTS = "ticks missed_ticks starved_ticks clipped_ticks outlier_ticks late_chunks refused_chunks"
_LATER_COUNTS = "human_ticks? fallback_ticks? late_picture_ticks? missing_picture_ticks?"

# fmt: off
RUN = Schema("run", 1, {"id?": str})
HOME = Schema("home", 1, {"path subfolder": str, "inode": int})

# A recording. Version 2 adds a frame's `state` and a decision's `values`. Version 3 has a channel
# for each camera, and leaves out a key whose value is null.
EPISODE = Schema("episode", 3, {
    "index seed version started_unix_ns late_chunks? refused_chunks? reset_ns? duration_ns?": int,
    "ending robot? task? prompt?": str,
    "damage?": str | None,
    "choices?": dict[str, float],
    "success?": bool | None,
    "detected?": float | None,
    "is_marked? is_detected? is_experiment? had_success? has_lost_images?": bool,
    "labels?": dict,
})
FRAME = Schema("frame", EPISODE.version, {
    "seq time_ns lateness_ns missed_steps? step_ns?": int,
    "chunk? row? picture_age?": int | None,
    "missing_cameras?": list[str] | None,
    "controller": str,
    "reward": float,
    "outcome_fixed? outlier?": bool,
    "reference proposed executed goal_offset? state? pull?": Vector,
    "steps?": Matrix,
})
DECISION = Schema("decision", EPISODE.version, {
    "frame latency_ns inference_ns? batch?": int,
    "logprob?": float | None,
    "server?": str,
    "state features previous history offset? drawn? legal? values? visual? keypoints?": Vector,
    "committed reference correction": Matrix,
})
EPISODE_SUMMARY = Schema("episode summary", 1, {
    f"index version {_COUNTS} {_LATER_COUNTS} decisions? batched?": int,
    "ticket=assignment?": int | None,
    "env_return mean_square_accel mean_square_jerk": float,
    "inference_sec? step_sec? reset_sec? seconds?": float,
    "ending robot? origin? task? course?": str,
    "success inherited? is_judged? is_unscored? is_wall? lost_success? is_experiment?": bool,
    "is_marked? is_detected?": bool,
    "detected?": float | None,
    "lateness_us latency_us? step_us?": dict[str, int],
})
SCORE = Schema("score", 1, {
    "episode": int, "success truth?": bool | None, "probability?": float | None, "note?": str,
    "is_asked?": bool,
})
MARK = Schema("mark", 1, {"episode": int, "verdict": Verdict, "time by": str})
DETECTOR = Schema("detector", 1, {"is_trusted": bool, "doubts": dict[int, float]})

# The metadata of safetensors files. docs/formats.md says what each version adds.
HEAD = Schema("head", SPEC.version, {"version episodes": int, "spec": dict})
CHECKPOINT = Schema("checkpoint", 3, {"counters": dict, "run": str})
COUNTERS = Schema("counters", CHECKPOINT.version, {
    "recordings episodes frames critic_updates=updates stale_episodes?": int,
})
REPLAY = Schema("replay", 5, {"made_from progress": dict})
VIEWS = Schema("file of start pictures", 1, {})
CLASSIFIER = Schema("reward classifier", 1, {"cameras": list[str], "encoder": str, "size": int})

# The folder of a fine-tuning: what it was asked, where it has got to, and its result.
FINE_TUNING = Schema("fine-tuning", 1, {"runs": list[str], "recipe earlier": dict})
FINE_TUNING_CHECKPOINT = Schema("fine-tuning checkpoint", 1, {"step": int})
BASE_WEIGHTS = Schema("file of base weights", 1, {"steps": int})

# A line of registry.jsonl, and one of changes.jsonl.
RELEASE = Schema("registry entry", 1, {
    "version episodes? good? from? parent? frames? updates? stale_episodes?": int,
    "held_until?": int | None,
    "action time? sha256? by? reason? note?": str,
    "to?": str | None,
    "pinned? passed? is_base?": bool,
    "training? gate? device? settings?": dict | None,
})
CHANGE = Schema("change", 1, {"time by": str, "phase episode version": Any, "changed": dict})

# A line of metrics.jsonl.
METRICS = Schema("learner metrics", 1, {"episode updates": int, "metrics": dict[str, float]})

RUN_SUMMARY = Schema("summary", 1, {
    f"episodes stale_episodes? deployed? {_COUNTS} {_LATER_COUNTS}": int,
    "wall_s": float,
    "verdict? detector?": dict,
    "status reason?": str | None,
    "base final warmup? training? tick_lateness_ms reward_model? diagnosis? held_out?": dict | None,
})
EVIDENCE = Schema("evidence", 1, {"version": int, "is_blind": bool, "pairs": list})
PAIR = Schema("pair", EVIDENCE.version, {
    "number": int, "task": str, "base_success head_success": bool, "base_return head_return": float,
})
SITTING = Schema("sitting", 1, {
    "episodes_before spent_trials": int,
    "seconds turn_sec updated_unix_sec": float,
    "is_over": bool,
})
STATUS = Schema("status", 1, {
    f"episodes stale_episodes {_COUNTS} {_LATER_COUNTS}": int,
    "episode version head?": int | None,
    "recent_success heartbeat_age_sec": float | None,
    "state reason folder phase dashboard? set?": str | None,
    "roles versions diagnosis progress? proposal?": dict | None,
    "alerts": list,
})
CONTROL = Schema("control address", 1, {"url": str, "certificate": str | None})
LAST_RUN = Schema("last run", 1, {"url run": str})
SHARE = Schema("share", 1, {"count episodes? frames?": int, "rest?": str | None})
SWEEP = Schema("sweep", 1, {})
COMPARISON = Schema("comparison", 1, {"folder": str, "rows": list})
# fmt: on

_NO_ROW: Message = {"chunk": None, "row": None}


def read_frame(record: Message) -> Frame:
    return Frame(**_NO_ROW | FRAME.read(record))


def read_decision(record: Message) -> Decision:
    decision = Decision(**DECISION.read(record))
    decision.committed = decision.committed.reshape(-1, len(decision.previous))  # if empty
    return decision
