"""One version as a run folder with nothing else in it, so that every command takes it."""

import json
import shutil
from pathlib import Path

from smoothrl.config import secrets
from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.core.text import warn
from smoothrl.run.pairs import evidence_for, reader, write_evidence
from smoothrl.run.verdict import verdict_of
from smoothrl.storage.files import writing
from smoothrl.storage.run_folder import RunFolder

# What was about the machines that trained it, stays behind. So does any secret.
_LEFT_BEHIND = {
    "async": ("rollout_workers", "inference_workers"),
    "environment": ("num_envs",),
    "train": ("start_from", "demos", "init_from", "renormalise", "device"),
    "fleet": ("redis_url", "follow", "resources"),
    "monitors": ("webhook",),
    "control": ("host", "port", "tls_cert", "tls_key", "no_tls"),
    "logging": ("log_dir", "checkpoint_dir"),
}


def export_head(run: RunFolder, config: Config, version: int, out: Path, is_named: bool) -> Message:
    """Version 0 is the base alone. In the new folder, the base is what a rollback goes to."""
    registry = run.registry()
    head = registry.load(version)
    spec = head.spec if head else run.spec()
    if run.fine_tuning():
        raise InputError(f"{run.path} holds a fine-tuned base, which has no head; copy the folder")
    if spec is None:
        raise InputError(f"{run.path} has not started training yet; try again once it has")
    judged = version or registry.final  # for the base, the head that it was preferred to
    portable = _portable(config)
    if names := sorted(set(secrets.VARIABLE.findall(json.dumps(portable.to_message())))):
        warn(f"secrets are left out, so set {', '.join(names)} wherever the head is to run")
    with RunFolder.create(out, portable) as folder:
        folder.write_spec(spec)
        folder.take_views(run)
        own = folder.registry()
        if head:
            file, record = registry.file_of(version)
            copy = out / file.name
            with writing(copy):
                shutil.copyfile(file, copy)
            own.adopt(version, copy, record["sha256"], head.episodes)
            if is_named or registry.is_named:
                own.promote(version, "export", "it was named")
            else:
                own.follow(version, last_good=0, pinned=False)
        elif judged:
            own.measure(judged)
        if judged:
            write_evidence(folder, evidence_for(run, reader(run), judged))
        verdict = verdict_of(folder).to_message()
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    return {"folder": str(out), "version": version, "bytes": size, "verdict": verdict}


def _portable(config: Config) -> Config:
    stated = secrets.as_stored(config.to_message())
    for section, keys in _LEFT_BEHIND.items():
        stated[section] = {key: value for key, value in stated[section].items() if key not in keys}
    return Config.model_validate(stated)
