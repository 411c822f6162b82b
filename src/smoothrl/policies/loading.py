"""From `model.path` to a base policy."""

import importlib.util
import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from smoothrl.config.schema import AsyncConfig, ModelConfig
from smoothrl.config.tasks import TASKS
from smoothrl.core import imports
from smoothrl.core.errors import InputError, describe
from smoothrl.policies.language.base import LanguageBase
from smoothrl.policies.pipeline import NoBase
from smoothrl.policies.precision import at_precision
from smoothrl.policies.servers.failover import GrootFailover, RemoteFailover
from smoothrl.policies.servers.groot import GrootBase
from smoothrl.policies.servers.openpi import RemoteBase
from smoothrl.policies.trainable import load_weights

LOCAL_BACKENDS = ("lerobot", "folder", "callable")

Say = Callable[[str], None]

_BASES = {name: task.base for name, task in TASKS.items() if task.base}
# Each protocol's client, alone and with a standby.
_SERVERS = {"openpi": (RemoteBase, RemoteFailover), "groot": (GrootBase, GrootFailover)}
# The file that tells each kind of folder. An earlier one goes first.
_MARKS = {
    "run.json": "run",
    "policy.py": "folder",
    "config.json": "lerobot",
    "pretrained_model/config.json": "lerobot",
}


def backend_of(model: ModelConfig) -> str:
    if model.inference_backend != "auto":
        return model.inference_backend
    if not model.path:
        return "none"
    if model.path.startswith("http") and model.path.rstrip("/").endswith("/v1"):
        return "openai"
    if "://" in model.path:
        return "groot" if model.path.lower().startswith("tcp://") else "openpi"
    if model.path in _BASES:
        return "callable"
    folder = Path(model.path)
    with suppress(OSError):
        for mark, backend in _MARKS.items():
            if (folder / mark).is_file():
                return backend
        if folder.is_dir():
            raise InputError(
                f"model.path: {folder} has neither a policy.py nor a LeRobot config.json, and is "
                "no run folder"
            )
    if ":" in model.path:
        return "callable"
    raise InputError(
        f"model.path: '{model.path}' is no folder, module:callable, server (ws://HOST:PORT, or "
        f"GR00T's tcp://HOST:PORT) or built-in base ({', '.join(_BASES)}). For a LeRobot "
        "checkpoint on the hub, add model.inference_backend=lerobot, and for a language model, "
        "transformers"
    )


def is_server(model: ModelConfig) -> bool:
    """Whether a policy server has the base. The path need not exist on this machine."""
    is_address = "://" in model.path or model.inference_backend in _SERVERS
    return is_address and backend_of(model) in _SERVERS


def load_base(model: ModelConfig, timeouts: AsyncConfig, say: Say) -> Any:
    backend = backend_of(model)
    if model.weights and backend not in LOCAL_BACKENDS:
        raise InputError(f"model.weights is for a PyTorch base in this process, not for {backend}")
    if backend == "none":
        return NoBase()
    if backend in ("openai", "transformers"):
        kwargs = {"model": model, "say": say, **model.kwargs}
        return imports.call(LanguageBase, kwargs, "model.kwargs", "the language model")
    if backend in _SERVERS:
        if model.precision != "fp32":
            raise InputError("a server's precision is its own; set it there, and use fp32 here")
        alone, with_standby = _SERVERS[backend]
        client = with_standby if model.standby else alone
        return client(model, timeouts, say)
    if backend == "run":
        raise InputError(
            f"model.path: {model.path} is a run folder, whose chunks are corrected already; "
            "continue it with train --resume, or use eval, run or serve"
        )
    if backend == "lerobot":
        from smoothrl.policies.lerobot.base import LeRobotBase

        return make_base(LeRobotBase, model, path=model.path)
    if backend == "folder":
        return make_base(_loader_in(Path(model.path)), model, folder=Path(model.path))
    target = _BASES.get(model.path, model.path)
    return make_base(imports.find(target, "model.path"), model)


def make_base(factory: Callable[..., Any], model: ModelConfig, **given: Any) -> Any:
    """A factory that has a `device` or a `precision` argument is told, and sees to it itself."""
    takes: Any = ()
    with suppress(ValueError, TypeError):
        takes = inspect.signature(factory).parameters
    options = {}
    if "device" in takes and model.device != "auto":
        options["device"] = model.device
    if "precision" in takes and model.precision != "fp32":
        options["precision"] = model.precision
    if model.device not in ("auto", "cpu") and "device" not in takes:
        raise InputError(
            f"model.device is {model.device}, but {model.path} takes no 'device' argument; "
            "add one, or leave the device out"
        )
    base = imports.call(factory, {**given, **options, **model.kwargs}, "model.path", model.path)
    load_weights(base, model.weights)
    return base if "precision" in takes else at_precision(base, model.precision)


def _loader_in(folder: Path) -> Callable[..., Any]:
    """A model folder's policy.py defines load(folder), and may import its neighbours."""
    file = folder / "policy.py"
    spec = importlib.util.spec_from_file_location("smoothrl_model_folder", file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    imports.search_first([str(folder.resolve())])
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"model.path: importing {file} failed: {describe(error)}") from error
    if not callable(getattr(module, "load", None)):
        raise InputError(f"model.path: {file} must define load(folder), which returns the base")
    loader: Callable[..., Any] = module.load
    return loader
