"""The real adb client against the stand-in."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import smoothrl
from network import reserved_port
from smoothrl.adapters.android import phone as phones
from smoothrl.adapters.android.env import AndroidEnv
from smoothrl.adapters.android.phone import Phone, typing_commands
from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.storage.run_folder import RunFolder
from smoothrl.tasks.phone.env import PhoneEnv
from smoothrl.tasks.phone.server import StandIn

pytest.importorskip("adbutils")

NO_PERMISSIONS = "no permissions (user in plugdev group; are your udev rules wrong?); see [URL]"


@pytest.fixture
def stand_in():
    yield (server := StandIn())
    server.close()


def connect(stand_in):
    return Phone(None, "127.0.0.1", stand_in.port)


@pytest.mark.parametrize(
    ("state", "held"),
    [
        ({"override": (180, 400)}, (180, 400)),
        ({"rotation": 1}, (640, 360)),
        ({"is_old": True, "override": (180, 400)}, (180, 400)),
        ({"rotation": 2, "has_two_displays": True}, (360, 640)),
        ({"size": (800, 500)}, (800, 500)),
        ({"size": (800, 500), "override": (400, 300), "rotation": 3}, (300, 400)),
    ],
)
def test_taps_land_in_all_four_corners(stand_in, state, held):
    vars(stand_in).update(state)
    phone, (right, bottom) = connect(stand_in), np.subtract(held, 1)
    assert phone.look()[0].size == held
    assert (phone.display.density, phone.display.rotation) == (160, stand_in.rotation)
    for corner in ((0, 0), (1, 0), (0, 1), (1, 1)):
        phone.tap(*corner)
    phone.swipe(1, 0, 0, 1)
    assert stand_in.touches == [
        (0, 0),
        (right, 0),
        (0, bottom),
        (right, bottom),
        (right, 0, 0, bottom),
    ]


@pytest.mark.parametrize(
    ("sent", "told"),
    [
        (b"Capturing failed.\n", "Capturing failed."),
        (b"\x89PNG\r\n\x1a\n\0\0", "what it sent is no whole PNG file; check its cable"),
        (bytes(range(256)), "what it sent is no whole PNG file; check its cable"),
    ],
    ids=["text", "cut short", "raw"],
)
def test_a_failed_screenshot_is_told_in_words(stand_in, sent, told, monkeypatch):
    monkeypatch.setattr(stand_in, "_screenshot", lambda: sent)
    with pytest.raises(SmoothRLError) as raised:
        connect(stand_in).look("cat /sdcard/progress")
    assert str(raised.value) == f"the phone stand-in gave no screenshot: {told}"


def test_a_phone_that_is_turned_is_noticed_at_the_next_look(stand_in):
    phone, stand_in.rotation = connect(stand_in), 1
    phone.look()
    phone.tap(1, 1)
    assert stand_in.touches == [(639, 359)]


@settings(max_examples=40)
@given(st.text("a %s'\"\\$`;&|<>()*~#!-", min_size=1))
@example("$(touch x); `touch x` 100%s")
def test_typed_text_stays_text_in_a_real_shell(text):
    script = f'input() {{ printf "%s\\n" "$#$1$2"; }}; {typing_commands(text)}'
    lines = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
    assert all(line.startswith("2text") for line in lines)
    assert "".join(line[5:].replace("%s", " ") for line in lines) == text


def test_it_is_woken_and_kept_awake_and_left_as_it_was(stand_in):
    phone, stand_in.is_awake, stand_in.stay_on = connect(stand_in), False, "2"
    phone.check()
    assert (stand_in.is_awake, stand_in.stay_on) == (True, "7")
    phone.close()
    assert stand_in.stay_on == "2"


@pytest.mark.parametrize(
    ("state", "text"),
    [
        ({"state": "unauthorized"}, "unauthorised; unlock it"),
        ({"state": "offline"}, "offline; plug it in"),
        ({"state": NO_PERMISSIONS}, "has no permissions; join the group plugdev"),
        ({"state": "some later state"}, "in the state some later state$"),
        ({"is_awake": False, "can_wake": False}, "is dark"),
        ({"delay_sec": 0.5}, "health check"),
    ],
)
def test_each_fault_is_named(stand_in, state, text, monkeypatch):
    monkeypatch.setattr(phones, "HEALTH_SEC", 1.2)
    phone = connect(stand_in)
    vars(stand_in).update(state)
    with pytest.raises(SmoothRLError, match=text):
        phone.check()


@pytest.mark.parametrize(
    ("stated", "text"),
    [
        ({"texts": ["é"]}, "ASCII"),
        ({"taps": [[100, 200]]}, "kwargs.taps"),
        ({"masked": [[0, 0, 1, 1]], "back": False}, "no action left"),
        ({"serial": "other"}, "adb lists stand-in"),
        ({"reward_command": "nothing"}, "must print one number"),
    ],
)
def test_bad_settings_are_refused(stated, text):
    with pytest.raises(InputError, match=text):
        PhoneEnv(**stated).reset()


def test_a_phone_without_a_serial_is_listed_whole(stand_in):
    stand_in.state = f"device\n(no serial number)\t{NO_PERMISSIONS}"
    with pytest.raises(InputError, match=r", \(no serial number\); connect one"):
        connect(stand_in)


def test_a_server_that_is_not_there_is_named():
    with pytest.raises(SmoothRLError, match="adb server at"):
        AndroidEnv(reward_command="true", port=reserved_port())


def test_a_masked_region_is_neither_seen_nor_touched():
    with PhoneEnv(
        masked=[[0, 0.3, 0.5, 0.5]], swipes=[[0.2, 0.9, 0.2, 0.1]], texts=["a'; b"]
    ) as env:
        seen, info = env.reset(seed=0)
        assert not seen["screen"][20:32, :32].any()
        assert np.flatnonzero(info["action_mask"] == 0).tolist() == [2, 8]
        with pytest.raises(SmoothRLError, match="masked"):
            env.step(2)
        env.step(9)
        assert (env.stand_in.app.typed, env.stand_in.touches) == ("a'; b", [])


def test_three_right_taps_succeed_and_a_wrong_one_takes_a_step_back():
    with PhoneEnv() as env:
        env.reset(seed=3)
        home, listed, last = (order.index(0) for order in env.stand_in.app._orders)
        results = [env.step(action) for action in ((home + 1) % 8, 8, home, 2 * listed, last)]
    assert [round(3 * result[1]) for result in results] == [0, 0, 1, 1, 1]
    assert [result[2] for result in results] == [False] * 4 + [True]


def test_a_phone_is_hardware_that_needs_no_limits_and_no_operator(stand_in):
    kwargs = {
        "port": stand_in.port,
        "reward_command": "cat /sdcard/progress",
        "steps": 3,
        "settle_sec": 0,
    }
    config = {
        "environment": {"name": "android", "kwargs": kwargs},
        "model": {"encoder": "pixels", "encoder_size": 4},
        "timing": {"control_hz": 20},
        "train": {"algorithm": "ppo", "episodes": 2, "rollout_steps": 3},
        "eval": {"episodes": 0},
        "control": {"port": 0},
    }
    assert smoothrl.improve(config=config, out="run", progress=False)["final"]["version"]
    run = RunFolder(Path("run"))
    assert run.spec().feature_size == 4 * 4 * 27
    assert (run.read_settings()["timing"]["clock"], stand_in.stay_on) == ("wall", "0")
