"""What programs can depend on, as text. Run as a script, it prints that for the installed code."""

import inspect
import json

import typer

import smoothrl
from smoothrl.cli.main import app
from smoothrl.config.schema import Config
from smoothrl.config.settings import section_of


def calls():
    for name in smoothrl.__all__:
        yield name
        if inspect.isfunction(found := getattr(smoothrl, name)):
            for i, p in enumerate(inspect.signature(found).parameters.values()):
                place = "keyword" if p.kind == p.KEYWORD_ONLY else i
                yield f"{name}({place}: {p.name}={p.default})"


def flags(command=None, path="smoothrl"):
    command = command or typer.main.get_command(app)
    yield from (f"{path} {flag}" for p in command.params for flag in p.opts)
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{path} {name}")


def keys(section=Config, prefix=""):
    for name, field in section.model_fields.items():
        inner, key = section_of(section, field.alias or name), prefix + (field.alias or name)
        yield from keys(inner, f"{key}.") if inner else [key]


def interface():
    return {"calls": list(calls()), "flags": list(flags()), "keys": list(keys())}


if __name__ == "__main__":
    print(json.dumps(interface(), indent=1))
