import os
import sys
from pathlib import Path

import pytest

from helpers import SUPPORT, cli, fake_settings
from smoothrl.launch.processes import realtime
from smoothrl.launch.resolve import resolve

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these settings are Linux's")


def test_each_setting_reaches_the_robots_loop_or_is_said_to_be_refused():
    result = cli(
        *("run", "--episodes", 1, "environment.name=fakes:Introspective", "environment.sim=true"),
        *("model.path=fakes:Labeller", f"python_path={SUPPORT}"),
        *("environment.kwargs.journal=journal", "control.port=0", "realtime.priority=10"),
        *(
            f"realtime.cpus={max(os.sched_getaffinity(0))}",
            "realtime.threads=3",
            "realtime.hold_gc=true",
        ),
    )
    assert result.returncode == 0, result.stderr
    policy = os.SCHED_OTHER if "refuses realtime.priority" in result.stderr else os.SCHED_FIFO
    calls = [line.split()[0] for line in Path("journal").read_text().splitlines()]
    assert calls.count(f"step,{policy},1,3,False") == 20
    assert calls[-1].endswith("True")


def test_what_the_system_refuses_is_a_warning(monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "sched_setscheduler", refuse)
    monkeypatch.setattr(sys, "setswitchinterval", lambda _: None)
    warnings, before = [], os.sched_getaffinity(0)
    config = resolve([fake_settings(realtime={"priority": 10, "cpus": 4000})])
    realtime.settle("robot", config, warnings.append)
    assert [warning.split()[3] for warning in warnings] == ["realtime.cpus", "realtime.priority"]
    assert os.sched_getaffinity(0) == before
