"""These tests import LeRobot, so `make test-lerobot` runs them with that environment's pytest."""

from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("lerobot") else ["*.py"]


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    from in_lerobot.checkpoints import Checkpoints

    with pytest.MonkeyPatch.context() as patch:
        yield Checkpoints(tmp_path_factory.mktemp("checkpoints"), patch)


@pytest.fixture
def hardware(monkeypatch):
    from in_lerobot.hardware import Hardware

    return Hardware(monkeypatch)
