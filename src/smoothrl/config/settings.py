"""From a user's YAML and KEY=VALUE arguments to a Config, or to one clear message."""

import difflib
import io
import json
import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from smoothrl.config.removed import refuse_removed, upgraded
from smoothrl.config.schema import Config
from smoothrl.core.errors import InputError
from smoothrl.core.redaction import MASK

Settings = dict[str, Any]

# Far above any real config, and low enough that a wrong file or a YAML bomb is refused at once.
MAX_BYTES = 65_536
MAX_DEPTH = 16
MAX_VALUES = 20_000

_UNDECODABLE = "\N{REPLACEMENT CHARACTER}"


def read_file(path: Path) -> Settings:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than a config may be ({MAX_BYTES // 1024} KiB)")
    # A byte of another encoding does no harm in a comment; `plain` refuses it in a value.
    text = data.decode(json.detect_encoding(data), errors="replace")
    settings = _parse(_with_plain_spaces(text), str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold sections, such as 'environment:' and 'model:'")
    return upgraded(settings)


def _with_plain_spaces(text: str) -> str:
    """Mend the white space that editors and web pages leave, and that YAML refuses."""
    text = re.sub(r"(?m)^[ \xa0]+|:\xa0", lambda pasted: pasted[0].replace("\xa0", " "), text)
    is_indented_with_spaces = re.search(r"(?m)^ +[^\s#]", text)
    if not is_indented_with_spaces:
        text = re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text)
    return re.sub(r"(?m)[ \t]+(?=\r?$)", "", text)


def read_arguments(arguments: Iterable[str]) -> Settings:
    """["train.lr=1e-4"] to {"train": {"lr": 0.0001}}."""
    settings: Settings = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        names = key.split(".")
        if not equals or not all(names) or len(names) > MAX_DEPTH:
            shown = re.sub(r"(kwargs\.[\w.-]+\W).+", rf"\1{MASK}", argument)  # it may be a secret
            raise InputError(f"'{shown}' is not KEY=VALUE, such as train.episodes=100")
        value = _argument_value(key, text)
        section = settings
        for name in names[:-1]:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                break
        if not isinstance(section, dict) or names[-1] in section:
            raise InputError(f"{key} is given twice; keep one")
        section[names[-1]] = value
    return settings


def _argument_value(key: str, text: str) -> Any:
    """It is read as YAML, but for a prompt or a task's name, which may be any text."""
    value: Any = text
    if key == "environment.task" and text == "null":
        value = None
    elif key not in ("environment.prompt", "environment.task"):
        value = _parse(text, key)
    is_empty = not text.strip() or (value is None and text.strip().lower() not in ("null", "~"))
    if is_empty:
        raise InputError(f"{key} is given no value; give one, or write {key}=null to unset it")
    return value


def dumped(settings: Settings) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    yaml.dump(settings, text)
    return text.getvalue()


def merge(below: Settings, above: Settings) -> Settings:
    """Lay `above` over `below`, section by section. An empty section changes nothing."""
    merged = dict(below)
    for key, value in above.items():
        if value is None and section_of(Config, key):
            continue
        # A latency distribution is one value: half of one and half of another is neither.
        nested = isinstance(value, dict) and key != "latency_ms"
        under = merged.get(key)
        merged[key] = merge(under, value) if nested and isinstance(under, dict) else value
    return merged


def plain(settings: Any, source: str) -> Any:
    """Copy into what YAML can hold, within the limits of nesting and size."""
    values = 0

    def copy(value: Any, keys: tuple[str, ...], depth: int) -> Any:
        nonlocal values
        values += 1
        if depth > MAX_DEPTH or values > MAX_VALUES:
            raise InputError(f"{source} exceeds {MAX_DEPTH} levels or {MAX_VALUES} values")
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, Mapping):
            return {str(k): copy(v, (*keys, str(k)), depth + 1) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [copy(item, keys, depth + 1) for item in value]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        where = f"{source}: {'.'.join(keys) or 'the value'}"
        if isinstance(value, str) and _UNDECODABLE in value:
            raise InputError(f"{where} is not valid UTF-8; save the file as UTF-8")
        if value is None or isinstance(value, str | int | float):
            return value
        raise InputError(f"{where} is a {type(value).__name__}; give text, a number or a list")

    return copy(settings, (), 0)


def validate(settings: Settings) -> Config:
    refuse_removed(settings)
    try:
        return Config.model_validate(settings)
    except ValidationError as failure:
        # A mistyped key often causes the other errors, so it is the one to name.
        errors = sorted(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raise InputError(_explain(errors[0], settings)) from None


@lru_cache(8)  # a command reads a run's config several times, and each would take 20 ms
def _loaded(text: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH + 1
    return yaml.load(text)


def _parse(text: str, source: str) -> Any:
    try:
        return plain(_loaded(text), source)  # which copies it
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(str(error.problem).split())
        if isinstance(error, DuplicateKeyError):
            problem = f"{problem.partition(' with value')[0]}; keep one"
        elif "'\\t'" in problem:
            problem = "a tab among spaces; use spaces only"
        elif "max_depth" in problem:
            problem = f"more than {MAX_DEPTH} levels of nesting"
        raise InputError(f"{source}{line}: {problem}") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{source} is not YAML: {str(error).splitlines()[0]}") from None


def _explain(error: Any, settings: Settings) -> str:
    names = [part for part in error["loc"] if isinstance(part, str)]
    key = ".".join(names)
    if error["type"] == "extra_forbidden":
        if names[:-1] == ["train"] and ":" in str(settings["train"].get("algorithm")):
            own = f"if it is an argument of your learner, write train.kwargs.{names[1]}"
            return f"unknown key {key}; {own}, and otherwise {_nearest(names)}"
        return f"unknown key {key}; {_nearest(names)}"
    if error["type"] == "missing":
        key = {"environment": "environment.name", "model": "model.path"}.get(key, key)
        return f"{key} is missing; add it to the config"
    problem = error["msg"].removeprefix("Value error, ")
    if error["type"] == "value_error" and problem != "must be a number":
        return str(problem)
    if error["type"] == "model_type":
        problem = "must be a section of keys and values"
    elif error["type"] == "string_pattern_mismatch":
        problem = "must be cpu, cuda or cuda:N"
    if key == "timing.latency_ms.mean" and not isinstance(settings["timing"]["latency_ms"], dict):
        key = "timing.latency_ms"
    problem = re.sub(r"^\w+ should", "must", problem).partition(", unable to")[0]
    return f"{key} {problem}, not {json.dumps(error['input'], ensure_ascii=False)[:80]}"


def _nearest(names: list[str]) -> str:
    """Suggest a key in the same section, or the same key in another."""
    *path, typed = names
    section: Any = Config
    for name in path:
        section = section_of(section, name) or section  # a task's name is no key of the schema
    siblings = list(_fields(section))
    everywhere: dict[str, str] = {}
    for name in _fields(Config):
        if other := section_of(Config, name):
            everywhere |= {f"{name}.{key}": key for key in _fields(other)}
    spelled = {"learning_rate": "lr"}.get(typed, typed.lower())
    elsewhere = [full for full, key in everywhere.items() if spelled in (key, full)]
    close = [".".join([*path, key]) for key in difflib.get_close_matches(spelled, siblings, 1)]
    if elsewhere == [typed]:
        return f"in a file, write '{typed.split('.')[1]}:' indented under its section"
    guesses = elsewhere if elsewhere and spelled not in siblings else close
    if guesses:
        return f"did you mean {' or '.join(guesses)}?"
    return f"the keys there are {', '.join(siblings)}"


def _fields(section: type[BaseModel]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in section.model_fields.items()}


def section_of(parent: type[BaseModel], name: str) -> type[BaseModel] | None:
    annotation = _fields(parent).get(name)
    for kind in (annotation, *get_args(annotation)):
        if isinstance(kind, type) and hasattr(kind, "model_fields"):
            return kind
    return None
