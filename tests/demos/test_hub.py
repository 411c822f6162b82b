"""A dataset by its name, from the Hub's own client and a stand-in for the Hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub
import numpy as np
import pytest
from demos import recorders
from demos.recorders import EPISODES, refusal, robot
from huggingface_hub import constants

from smoothrl import demos

COMMIT = "1" * 40
NAME = "someone/cubes"


class Hub(BaseHTTPRequestHandler):
    """It has one dataset, whose files are in the folder `served`."""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        path = unquote(urlsplit(self.path).path)
        self.server.asked.append(path)
        status, headers, body = self.answer(path)
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        return body

    def answer(self, path):
        root = Path("served")
        files = {str(f.relative_to(root)): f.read_bytes() for f in root.rglob("*.*") if f.is_file()}
        if f"/{NAME}/" not in path:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        if "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": digest(data)}
                for name, data in files.items()
            ]
            return 200, {}, json.dumps(tree).encode()
        if path.startswith("/api/"):
            about = {"id": NAME, "sha": COMMIT, "siblings": [{"rfilename": each} for each in files]}
            return 200, {}, json.dumps(about).encode()
        name = path.partition("/resolve/")[2].partition("/")[2]
        if name not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}, b""
        return 200, {"ETag": f'"{digest(files[name])}"', "X-Repo-Commit": COMMIT}, files[name]

    def log_message(self, *_):
        pass


def digest(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """The paths that the stand-in has been asked for."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.asked = []
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("HF_LEROBOT_HOME", str(tmp_path / "lerobot"))
    yield server.asked
    server.shutdown()
    server.server_close()


def serve(**info):
    camera = "observation.images.top"

    def columns(episode):
        return recorders.usual_columns(episode) | {camera: episode.pictures}

    recorders.lerobot_v2(columns, [camera], path="served", **info)


def test_a_dataset_is_downloaded_once_and_a_broken_download_is_completed(asked):
    serve()
    assert not demos.are_here([NAME])
    assert not asked
    found = demos.read([NAME], robot(), True)
    np.testing.assert_array_equal(found[2].actions, EPISODES[2].actions)
    picture = next(found[2].observations([4]))["top"].astype(int)
    np.testing.assert_allclose(picture, EPISODES[2].pictures[4], atol=5)

    asked.clear()
    assert demos.are_here([NAME])
    assert len(demos.read([NAME, f"hf://datasets/{NAME}@{COMMIT}"], robot(), True)) == 6
    assert not asked

    next(Path("cache").rglob("episode_000001.mp4")).unlink()
    assert not demos.are_here([NAME])
    assert len(demos.read([NAME], robot(), True)) == 3


def test_what_lerobot_has_recorded_or_downloaded_is_read_where_it_lies(asked):
    recorders.lerobot_v2(recorders.usual_columns, path="lerobot/me/mine")
    serve()
    huggingface_hub.snapshot_download(
        NAME, repo_type="dataset", revision="v2.1", cache_dir="lerobot/hub"
    )
    asked.clear()
    assert len(demos.read(["me/mine", NAME], robot(), False)) == 6
    assert not asked


def test_a_name_that_leads_nowhere_is_refused_with_the_cause(asked, monkeypatch):
    assert "the Hub shows no such dataset" in refusal("someone/else")
    assert "not LeRobot's" in refusal(NAME)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "cannot be reached" in refusal("someone/else")


def test_a_dataset_past_the_limit_is_not_downloaded(asked):
    serve(total_frames=30_000_000)
    assert "the limit is" in refusal(NAME)
    assert not [path for path in asked if path.endswith((".mp4", ".parquet"))]


def test_a_mistyped_path_is_not_looked_for_on_the_hub(asked):
    Path("data").mkdir()
    for path in ("data/cubse", "elsewhere/cubes.hdf5", "./someone/cubes"):
        assert "no such file or folder" in refusal(path)
    assert not asked
