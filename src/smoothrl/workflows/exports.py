"""`smoothrl export` and `smoothrl replay`: choosing from a run what is to be written."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.protocols import Message
from smoothrl.core.text import warn
from smoothrl.export.dataset import Source, export_dataset
from smoothrl.export.head import export_head
from smoothrl.export.video import SUFFIXES, Clip, Film, Undecoded, write_video
from smoothrl.launch import rendering
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.perception.images import all_viewable
from smoothrl.records.assignment import is_pairs_set
from smoothrl.records.episode import TRIAL_ENDINGS, Episode
from smoothrl.storage.recordings import Recordings
from smoothrl.storage.registry import version_number
from smoothrl.storage.run_folder import RunFolder
from smoothrl.workflows.deployed import deployed_version
from smoothrl.workflows.options import RunOptions


def head(folder: Path, version: str | None, out: Path) -> Message:
    run, config = _opened(folder)
    if version is None:
        return export_head(run, config, deployed_version(run), out, is_named=False)
    return export_head(run, config, version_number(version), out, is_named=True)


def dataset(
    folder: Path, names: list[str], only_successes: bool, out: Path, as_video: bool = True
) -> Message:
    """Episodes that were cut short, discarded or damaged, or lost their images, are left out."""
    run, config = _opened(folder)
    sets = [run.named_recordings(name) for name in names]

    def episodes() -> Iterator[Episode]:
        for recordings in sets:
            for index in range(len(recordings)):
                try:
                    episode = recordings.read_as_judged(index)
                    if episode.damage:
                        raise InputError(episode.damage)
                    if episode.has_lost_images:
                        raise InputError(f"{recordings.file(index)} has lost its images")
                except InputError as error:
                    warn(f"{error}; it is left out")
                    continue
                if episode.ending in TRIAL_ENDINGS and (episode.success or not only_successes):
                    yield episode

    spec = run.spec()
    source = Source(
        config.environment,
        config.timing.control_hz,
        run.declared(),
        spec.reads if spec else HeadInputs(),
        _losses_in(sets, config, only_successes),
    )
    return export_dataset(episodes(), source, out, as_video, _tell_losses)


def _losses_in(sets: list[Recordings], config: Config, only_successes: bool) -> list[str]:
    summaries = [summary for recordings in sets for summary in recordings.summaries()]
    trials = [summary for summary in summaries if summary.is_trial]
    unjudged = sum(not (trial.is_judged or trial.is_marked) for trial in trials)
    losses = []
    if unfinished := len(summaries) - len(trials):
        losses.append(f"{unfinished} of {len(summaries)} episodes: left out, as not finished")
    if unjudged:
        fate = "left out" if only_successes else "stored as failures"
        losses.append(f"{unjudged} of {len(summaries)} episodes: {fate}, having no verdict")
    if not config.logging.all_observations:
        losses.append("observations between requests: not recorded, so the last is repeated")
    return losses


def _tell_losses(losses: list[str]) -> None:
    if losses:
        warn("\n  ".join(["the dataset will differ from what the robot saw and did", *losses]))


def replay(
    folder: Path,
    name: str | None,
    index: int | None,
    compare: bool,
    camera: str | None,
    speed: float,
    out: Path,
) -> Message:
    if out.suffix not in SUFFIXES:
        raise InputError(f"--out must end in {' or '.join(SUFFIXES)}")
    if out.exists():
        raise InputError(f"{out} already exists and is never overwritten; choose another --out")
    run, config = _opened(folder)
    recordings = run.named_recordings(name)
    if index is not None and not 0 <= index < len(recordings):
        raise InputError(f"{recordings.folder.name} has the episodes 0 to {len(recordings) - 1}")
    if compare:
        has_both = is_pairs_set(recordings.folder.name)
        base = recordings if has_both else run.named_recordings("base")
        episodes = _pair(base, recordings, index)
    else:
        episodes = [recordings.read_as_judged(len(recordings) - 1 if index is None else index)]
    clips = []
    is_bgr = run.declared().get("color_order") == "bgr"
    for episode in episodes:
        if not episode.frames:
            raise InputError(episode.damage or "that episode has no frame")
        title = f"version {episode.version}" if episode.version else "base"
        pictures = _pictures(episode, config, camera, is_bgr)
        clips.append(Clip(f"{title}, episode {episode.index}", episode, pictures))
    frames = write_video(clips, config.timing.control_hz, speed, out)
    chosen = {"set": recordings.folder.name, "episode": episodes[-1].index}
    return {"file": str(out), **chosen, "frames": frames}


def _opened(folder: Path) -> tuple[RunFolder, Config]:
    run = RunFolder.open(folder)
    return run, RunOptions(runs=False).config(run.read_settings())


def _pair(base: Recordings, chosen: Recordings, index: int | None) -> list[Episode]:
    """From one start: by default the first on which the base failed, however the other did."""
    starts = {s.number: s for s in base.summaries() if s.is_trial and not s.version}
    wanted = [summary for summary in chosen.summaries() if index in (None, summary.index)]
    if chosen is base:  # either trial of a pair stands for it
        numbers = {summary.number for summary in wanted}
        wanted = [s for s in chosen.summaries() if s.version and s.is_trial and s.number in numbers]
    pairs = [(starts[summary.number], summary) for summary in wanted if summary.number in starts]
    damage = None
    for start, summary in sorted(pairs, key=lambda pair: pair[0].success):
        try:
            episodes = [base.read_as_judged(start.index), chosen.read_as_judged(summary.index)]
        except InputError as error:
            damage = str(error)
            continue
        if episodes[0].seed != episodes[1].seed:
            break
        damage = episodes[0].damage or episodes[1].damage
        if not damage:
            return episodes
    if damage:
        raise InputError(f"{damage}; --compare needs two whole episodes")
    raise InputError("--compare needs a trial of the base from the same start; use the final set")


def _pictures(episode: Episode, config: Config, camera: str | None, is_bgr: bool) -> Film:
    """A recorded camera's. Without one, a simulation is put through the same commands again."""
    views = episode.views()
    if camera is not None and camera not in views:
        raise InputError(
            f"--camera must be one of that episode's: {', '.join(views) or 'it has none'}"
        )
    for name, seen in views.items():
        if name == camera or (not camera and len(seen) > 1):  # one picture makes no film
            if np.asarray(seen[0][1]).dtype == np.uint8:  # so it needs no common scale
                return [(frame, Undecoded(picture, is_bgr)) for frame, picture in seen]
            film = all_viewable([np.asarray(picture) for _, picture in seen], is_bgr)
            return list(zip([frame for frame, _ in seen], film, strict=True))
    try:
        pictures, is_true = rendering.render(episode, config, len(episode.frames))
        if pictures and not is_true:
            warn(rendering.DIFFERS)
        if pictures:
            return pictures
    except SmoothRLError as error:
        warn(f"the film has no picture, since the simulation does not render: {error}")
    return [(frame, np.asarray(picture)) for frame, picture in next(iter(views.values()), [])]
