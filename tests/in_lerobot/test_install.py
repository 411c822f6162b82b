"""Our requirements beside LeRobot's, so that pip has no reason to change either."""

from importlib.metadata import distributions, requires

import pytest
import tomllib
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from helpers import ROOT

pytestmark = pytest.mark.lerobot


def test_every_range_of_ours_admits_what_lerobot_has_installed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = {k: v for k, v in project["optional-dependencies"].items() if k != "dev"}
    ours = [Requirement(r) for group in (project["dependencies"], *extras.values()) for r in group]
    theirs = {"lerobot", *(canonicalize_name(Requirement(r).name) for r in requires("lerobot"))}
    installed = {canonicalize_name(d.name): d.version for d in distributions()}
    shared = [r for r in ours if canonicalize_name(r.name) in theirs & installed.keys()]
    assert {"lerobot", "torch", "numpy"} <= {r.name for r in shared}
    assert [r for r in shared if installed[canonicalize_name(r.name)] not in r.specifier] == []
