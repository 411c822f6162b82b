"""A real run on the wall clock, seen from outside."""

import contextlib
import fcntl
import json
import termios
import urllib.error
import urllib.request
from pathlib import Path

from helpers import children_of, fake_settings, is_alive, start, wait_until
from smoothrl.config.settings import merge
from smoothrl.storage.run_folder import RunFolder

HARDWARE = {
    "environment": {"sim": False, "action_mode": "position"},
    # The fakes do not say where they stand, so a step may span the bounds.
    "safety": {"low": -1e5, "high": 1e5, "max_step": 2e5, "watchdog_sec": 5},
    "train": {"residual_bound": 0.05},
}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def calls():
    """What the fake robot has been sent."""
    path = Path("journal")
    return [line.split()[0] for line in path.read_text().splitlines()] if path.exists() else []


def in_terminal(terminal):
    return {
        "stdin": terminal,
        "start_new_session": True,
        "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    }


class Live:
    def __init__(self, *layers, command="train --out run", **options):
        config = fake_settings(
            timing={"clock": "wall", "control_hz": 50},
            environment={"kwargs": {"journal": "journal", "frames": 10}},
            train={"episodes": 10**6},
            eval={"episodes": 0},
        )
        for layer in layers:
            config = merge(config, layer)
        Path("config.yaml").write_text(json.dumps(config))
        self.run = RunFolder(Path("run"))
        self.process = start(*command.split(), "--config", "config.yaml", **options)

    def __enter__(self):
        try:
            wait_until(lambda: self.run.control_file.exists() or self.process.poll() is not None)
            assert self.process.poll() is None, self.process.communicate()
        except BaseException:
            self.process.kill()
            raise
        self.url = json.loads(self.run.control_file.read_text())["url"]
        return self

    def __exit__(self, *_):
        roles = self.roles
        self.process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(is_alive, roles.values())), 10)

    @property
    def roles(self):
        return children_of(self.process.pid)

    def http(self, path, body=None, method="POST", **headers):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            response = _DIRECT.open(request, timeout=30)
        except urllib.error.HTTPError as error:
            response = error
        with contextlib.closing(response):
            return response.status, json.load(response)

    def post(self, path, body=None):
        status, answer = self.http(path, body)
        assert status == 200, answer
        return answer

    def status(self):
        return self.http("/status", method="GET")[1]

    def wait_for(self, state):
        wait_until(lambda: self.status()["state"] == state, 45)
        return self.status()

    def run_episode(self):
        """Until it is recorded or awaits a verdict. A slow start-up asks for the scene again."""
        recorded = len(self.run.training)

        def is_over():
            state = self.status()["state"]
            if state == "judging" or len(self.run.training) > recorded:
                return True
            if state == "waiting":
                self.http("/ready")
            return False

        wait_until(is_over, 45)

    def start_until(self, has_begun):
        """Say that the scene is reset, and again if a slow start-up asks again."""

        def is_under_way():
            is_waiting = self.status()["state"] == "waiting"  # first, or it may be for the next
            if has_begun():
                return True
            if is_waiting:
                self.http("/ready")
            return False

        wait_until(is_under_way, 45)

    def wait_for_steps(self, more=5):
        target = calls().count("step") + more
        wait_until(lambda: calls().count("step") >= target, 45)

    def wait_at_rest(self):
        wait_until(lambda: calls()[-1:] == ["safe_stop"], 20)
        return len(calls())

    def end(self):
        _, err = self.process.communicate(timeout=45)
        return self.process.returncode, err
