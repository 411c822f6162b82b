"""Reading the files in deploy/, so that tests run what they say and not a copy of it."""

import json
import re

from ruamel.yaml import YAML

from helpers import ROOT

DEPLOY = ROOT / "deploy"
IMAGES = ("Dockerfile", "agent.Dockerfile")


def instructions(image, *keywords):
    lines = (DEPLOY / image).read_text().replace("\\\n", " ").splitlines()
    pairs = [line.split(" ", 1) for line in lines if line and line[0] != "#"]
    return [(keyword, rest) for keyword, rest in pairs if keyword in keywords]


def last(image, keyword):
    text = instructions(image, keyword)[-1][1]
    return json.loads(text) if text[0] == "[" else text


def in_context():
    """What .dockerignore lets through."""
    return re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text())


def compose():
    return YAML(typ="safe").load(DEPLOY / "compose.yaml")


def manifests():
    return {item["kind"]: item for item in YAML(typ="safe").load_all(DEPLOY / "kubernetes.yaml")}


def pod(kind):
    return manifests()[kind]["spec"]["template"]["spec"]
