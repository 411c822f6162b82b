import gc
import os
import shutil
import socket
import subprocess
import sys

import pytest
from hypothesis import settings

from network import reserved_port

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(autouse=True)
def _with_quick_collections():
    """Or each full collection would walk through every library that any test has imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _with_sockets_that_wait():
    """rospy gives every socket of its process a time limit."""
    yield
    socket.setdefaulttimeout(None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure under CI=true: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    port = reserved_port()
    options = ["--port", str(port), "--bind", "127.0.0.1", "--save", ""]
    server = subprocess.Popen(
        ["redis-server", *options], cwd=tmp_path_factory.mktemp("redis"), stdout=subprocess.PIPE
    )
    assert any(b"Ready to accept" in line for line in server.stdout)
    yield f"redis://127.0.0.1:{port}"
    server.kill()
    server.wait()
