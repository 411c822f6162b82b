"""`smoothrl serve`: listen at once, load the model meanwhile, and answer until stopped."""

import os
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from smoothrl.algorithms.table import find_algorithm
from smoothrl.config.schema import ActionsConfig, Config
from smoothrl.config.settings import Settings
from smoothrl.core.errors import InputError
from smoothrl.core.memory import keep_heap
from smoothrl.core.protocols import Message
from smoothrl.core.redaction import redact
from smoothrl.launch.base_settings import hold_to_settings
from smoothrl.launch.resolve import resolve
from smoothrl.policies.identity import identity
from smoothrl.policies.loading import load_base
from smoothrl.policies.pipeline import IF_STATELESS, Pipeline
from smoothrl.records import changes
from smoothrl.records.spec_record import spec_record
from smoothrl.serving.app import make_app
from smoothrl.serving.corrected import CorrectedPolicy, RegistryWatcher, check_servable
from smoothrl.serving.service import Service
from smoothrl.storage.registry import version_number
from smoothrl.storage.robot_notes import tuned_on
from smoothrl.storage.run_folder import RunFolder
from smoothrl.transport import access
from smoothrl.transport.codec import ENVELOPE, CodecError, encode
from smoothrl.transport.endpoint import Endpoint
from smoothrl.transport.http import make_server
from smoothrl.workflows.deployed import deployed_version


def serve(
    path: str,
    overrides: list[Settings],
    endpoint: Endpoint,
    service: Service,
    workers: int,
    accept_changes: bool = False,
    version: str | None = None,
) -> None:
    named = None if version is None else version_number(version)
    config, run = _configure(path, overrides, named, accept_changes)
    token = access.token()
    endpoint.check()
    server = make_server(
        make_app(service, token),
        endpoint,
        log_level="error",
        # A message of up to twice the limit is read, so that its client is told why it is refused.
        ws_max_size=2 * service.max_bytes,
        ws_ping_timeout=60,
        timeout_graceful_shutdown=2,
    )
    failures: list[BaseException] = []

    def load() -> None:
        try:
            _start(service, config, run, workers, accept_changes, named)
            _say("ready")
        except BaseException as error:
            failures.append(error)
            server.should_exit = True

    keep_heap()
    with endpoint.listen() as listener:
        _say(f"listening on {endpoint.url('ws', listener)}; loading {path}")
        threading.Thread(target=load, daemon=True).start()
        server.run([listener])
    if failures:
        raise failures[0]


def _configure(
    path: str, overrides: list[Settings], named: int | None, accept_changes: bool
) -> tuple[Config, RunFolder | None]:
    if other := {key for layer in overrides for key in layer} - {"model", "async", "python_path"}:
        raise InputError(f"serve has no use for {min(other)}.*; its settings are model.*")
    if os.path.exists(os.path.join(path, "run.json")):
        run = RunFolder.open(Path(path))
        trained = resolve([run.settings_of(named)], runs=False)
        config = resolve([run.settings_of(named), *overrides])
        run.registry().load(deployed_version(run) if named is None else named)
        if run.fine_tuning():  # which has a base, and no head
            return config, None
        check_servable(run)
        for text in hold_to_settings(trained.model, config.model, accept_changes):
            _say(f"warning: {text}")
        return config, run
    if named is not None:
        raise InputError(f"--version is for a run folder, and {path} is none; leave it out")
    # A model's own server adds no features unless asked. One in front of another is there for that.
    model = {"path": path, "encoder": "auto" if "://" in path else "none"}
    return resolve([{"environment": {"name": "none"}, "model": model}, *overrides]), None


def _start(
    service: Service,
    config: Config,
    run: RunFolder | None,
    workers: int,
    accept_changes: bool,
    named: int | None,
) -> None:
    bases = [load_base(config.model, config.async_, _say) for _ in range(workers)]
    pipelines = [Pipeline(base, config.model) for base in bases]
    if pipelines[0].keeps_state and workers > 1:
        raise InputError(
            "the base keeps state, and each worker would see only part of an episode; leave out "
            f"--workers, or {IF_STATELESS}"
        )
    if run:
        watcher = RegistryWatcher(run, find_algorithm(config.train.algorithm).head, _say, named)
        change = changes.in_base(run.base_of(watcher.spec), identity(bases[0], config.model))
        if change and not accept_changes:
            raise InputError(f"this run was trained with {change}; {changes.FIX}")
        max_drift = config.safety.max_drift
        models = [CorrectedPolicy(pipeline, watcher, max_drift) for pipeline in pipelines]
        timing = vars(config.timing.frames)
        declared = models[0].declared | {"trained_on": spec_record(watcher.spec)}
        service.start(models, {**declared, **timing, ENVELOPE: {"protocol": 1}})
        return
    metadata = _sendable(getattr(pipelines[0].base, "metadata", None) or {}) | pipelines[0].declared
    # What the base declares is not true of what a mapping in front of it takes and gives.
    hidden = []
    if config.model.inputs:
        hidden += ["inputs", "state_names", "state_low", "state_high"]
    if config.model.actions != ActionsConfig():
        hidden += ["action_names", "action_units"]
    metadata = {key: value for key, value in metadata.items() if key not in hidden}
    if spec := tuned_on(config.model):
        metadata["trained_on"] = spec_record(spec)
    envelope = {"protocol": 1, "base": identity(bases[0], config.model)}
    service.start(pipelines, {**metadata, ENVELOPE: envelope})


def _sendable(metadata: Mapping[str, Any]) -> Message:
    kept = {}
    for key, value in metadata.items():
        try:
            encode({key: value})
            kept[str(key)] = value
        except CodecError:
            _say(f"leaving '{key}' out of the metadata: it is a {type(value).__name__}")
    return kept


def _say(text: str) -> None:
    print(redact(text), file=sys.stderr, flush=True)
