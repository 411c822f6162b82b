"""The part of `smoothrl check` that fits the head's encoder, to see what the pictures tell it."""

from importlib.util import find_spec

from smoothrl import demos
from smoothrl.algorithms.encoder_recipe import EncoderRecipe
from smoothrl.config.schema import TrainConfig
from smoothrl.records.check_report import Finding, Verdict
from smoothrl.records.spec import HeadSpec


def picture_findings(spec: HeadSpec, train: TrainConfig) -> list[Finding]:
    """As those of robot/preflight/check.py. There are none for a head that does not see."""
    if not spec.visual_size:
        return []
    cameras = ", ".join(f"'{camera}'" for camera in spec.reads.reduced)
    if not train.demos:
        text = (
            f"the head will see {cameras}, through an encoder that is fitted on the warm-up; "
            "with train.demos, this check would test what the pictures tell it"
        )
        return [_finding("unknown", text)]
    if not find_spec("torch"):
        return [_finding("unknown", f"testing what {cameras} tell the head needs PyTorch")]

    from smoothrl.training.vision.shown import clips_of
    from smoothrl.training.vision.vision import Vision, verdict

    clips, lack = clips_of(demos.read_for(spec, train.demos), spec)
    findings = [_finding("unknown", lack)] if lack else []
    if clips:
        vision = Vision(spec, train.seed, "cpu", EncoderRecipe())
        vision.fit(clips, is_test=True)
        is_shown = vision.explained is not None and vision.cameras
        text = verdict(vision.explained, list(clips[0].pictures))
        findings.append(_finding("ok" if is_shown else "unknown", text))
    return findings


def _finding(verdict: Verdict, text: str) -> Finding:
    return {"topic": "pictures", "verdict": verdict, "text": text}
