import threading
import time
from pathlib import Path
from types import SimpleNamespace

from helpers import fake_settings
from smoothrl.launch.ray.cluster import _RayRole
from smoothrl.launch.resolve import resolve
from smoothrl.run.job import Training
from smoothrl.storage.run_folder import RunFolder


def test_no_call_to_ray_outlasts_the_end_of_a_role():
    """Real Ray exits the process if a call meets its shutdown, which it seldom does by chance."""
    is_calling, is_killed, returned = threading.Event(), threading.Event(), []

    def send(data):
        if not data:
            is_calling.set()
            is_killed.wait(10)
            time.sleep(0.2)
            returned.append(True)

    calls = {"start": lambda *_: "a node", "send": send, "receive": lambda: 0}
    actor = SimpleNamespace(**{name: SimpleNamespace(remote=call) for name, call in calls.items()})
    ray = SimpleNamespace(
        get=lambda value: value, wait=lambda refs, timeout: (refs,), kill=lambda _: is_killed.set()
    )
    job = Training(config=resolve([fake_settings()]), run=RunFolder(Path("run")))
    role = _RayRole("worker", job, ray, actor, {}, False, lambda _: None)
    assert is_calling.wait(10)
    role.end()
    assert returned
