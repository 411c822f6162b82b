"""Makes the camera runs. The small one is trained, and the large one repeats its episodes."""

import os
import shutil
from dataclasses import replace

import transformers

import smoothrl
from benchmarks.speed.commands import sizes
from benchmarks.speed.commands.sizes import LARGE, SMALL
from smoothrl.monitoring.analysis.summary import summarise_run
from smoothrl.storage.files import dumped, write_record
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import EPISODE_SUMMARY, RUN_SUMMARY

_WARMUP = 4  # episodes
_CONFIG = {
    "environment": {"name": f"{__package__}.robot:Robot", "sim": True},
    "model": {"path": f"{__package__}.robot:Base", "encoder": "none"},
    "timing": {"budget": 5},
    "train": {
        "warmup_episodes": _WARMUP,
        "episodes": SMALL.episodes - _WARMUP,
        "updates_per_episode": 2,
        "residual_bound": 0.05,
    },
    "eval": {"episodes": 2},
    "control": {"port": 0},
}


def make() -> None:
    shutil.rmtree(sizes.CACHE, ignore_errors=True)
    smoothrl.improve(config=_CONFIG, out=SMALL.camera_run, progress=False)
    shutil.copytree(SMALL.camera_run, LARGE.camera_run)
    _lengthen(RunFolder.open(LARGE.camera_run), LARGE.episodes)
    for size in (SMALL, LARGE):
        _add_one_episode(RunFolder.open(size.camera_run), size.frames)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.Dinov2Model(transformers.Dinov2Config(**shape)).save_pretrained(sizes.ENCODER)
    sizes.READY.touch()


def _lengthen(run: RunFolder, episodes: int) -> None:
    """Each added episode has a version of its own. Its recording is a hard link."""
    registry = run.registry()
    head = registry.load(registry.latest)
    about = {"training": registry.record(registry.latest).get("training")}
    real = run.training.summaries()
    for index in range(len(real), episodes):
        source = real[index % len(real)]
        summary = replace(source, index=index, version=registry.latest)
        path = run.training.file(index)
        os.link(run.training.file(source.index), path)
        path.with_suffix(".json").write_bytes(dumped(EPISODE_SUMMARY, EPISODE_SUMMARY.of(summary)))
        newer = replace(head, version=registry.latest + 1, episodes=index + 1)
        registry.publish(newer, "current", about)
    summary = run.result() | summarise_run(run, 1.0, "done", None, _WARMUP)
    del summary["format"]
    write_record(run.summary_file, RUN_SUMMARY, summary)


def _add_one_episode(run: RunFolder, frames: int) -> None:
    """The first training episode, over and over. Its pictures need no encoding again."""
    episode = run.training.read(0, decode=False)
    period_ns = episode.frames[1].time_ns - episode.frames[0].time_ns
    longer = replace(episode, frames=[], decisions=[])
    for start in range(0, frames, len(episode.frames)):
        for decision in episode.decisions:
            longer.decisions.append(replace(decision, frame=start + decision.frame))
        for frame in episode.frames:
            seq = start + frame.seq
            moved = replace(frame, seq=seq, chunk=start + frame.chunk, time_ns=seq * period_ns)
            longer.frames.append(moved)
    run.recordings(sizes.ONE_EPISODE).add(longer, run.summarise(longer))
