"""`estop` and `status` are quick only while they import little. `speed commands` times them."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from helpers import TESTS

HEAVY = {"torch", "gymnasium", "mujoco", "starlette", "uvicorn", "jinja2", "av", "pyarrow"}
FOR_FOLDERS = {"numpy", "ruamel", "PIL", "mcap"}
PROGRAM = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from smoothrl.cli.main import main
main()
"""


def imported_by(*arguments):
    command = [sys.executable, "-c", PROGRAM, *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set(result.stderr.split())


@pytest.fixture
def asked():
    """The paths that the live run in `run` is asked for."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"state": "paused", "reason": null}')

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        note = {"url": f"http://127.0.0.1:{server.server_port}", "certificate": None}
        Path("run").mkdir()
        Path("run/run.json").write_text('{"id": "run"}')
        Path("run/control.json").write_text(json.dumps(note))
        yield paths
        server.shutdown()


@pytest.mark.parametrize("words", ["run --reason smoke", "--json --reason=smoke run"])
def test_estop_imports_nothing_heavy(asked, words):
    assert not imported_by("estop", *words.split()) & {*HEAVY, *FOR_FOLDERS, "pydantic"}
    assert asked == ["/estop?reason=smoke"]
    assert Path("run/estop.txt").read_text() == "smoke"


def test_the_short_cut_for_estop_leaves_other_options_alone(asked):
    imported_by("estop", "run", "--reset")
    imported_by("estop", "run", "--help")
    assert asked == ["/estop/reset"]
    assert not Path("run/estop.txt").exists()


def test_the_status_of_a_live_run_imports_nothing_heavy(asked):
    assert not imported_by("status", "run", "--json") & {*HEAVY, *FOR_FOLDERS}
    assert asked == ["/status"]


def test_the_status_of_an_ended_run_imports_only_what_reads_its_folder():
    assert not imported_by("status", TESTS / "samples" / "sees-3") & HEAVY
