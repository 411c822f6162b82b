"""One version as a run folder with nothing else in it, so that every command takes it."""

import shutil
from pathlib import Path

from smoothrl.config import secrets
from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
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


def export_head(run: RunFolder, config: Config, version: int | None, out: Path) -> Message:
    registry = run.registry()
    head = registry.load(registry.current if version is None else version)
    if head is None:
        raise InputError(
            f"that is the base alone, which has no head; 'smoothrl versions {run.path}' lists them"
        )
    stated = secrets.as_stored(config.to_message())
    for section, keys in _LEFT_BEHIND.items():
        stated[section] = {key: value for key, value in stated[section].items() if key not in keys}
    file, record = registry.file_of(head.version)
    with RunFolder.create(out, Config.model_validate(stated)) as folder:
        folder.write_spec(head.spec)
        folder.take_views(run)
        copy = out / file.name
        with writing(copy):
            shutil.copyfile(file, copy)
        own = folder.registry()
        own.adopt(head.version, copy, record["sha256"], head.episodes)
        own.follow(head.version, head.version, pinned=False)
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    return {"folder": str(out), "version": head.version, "bytes": size}
