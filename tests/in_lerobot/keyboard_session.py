"""Presses keys on the X display, and prints what LeRobot's keyboards then make the robot do.

A process of its own, because pynput takes its display as it is imported.
"""

import json
import time

from in_lerobot.hardware import robot_info
from pynput.keyboard import Controller, Key

from helpers import wait_until
from smoothrl.adapters.leader_arm import Leader
from smoothrl.core.errors import SafetyStop

keyboard = Controller()


def after(leader, press=(), release=()):
    """What the leader commands once it has seen these keys, and was polled a few more times."""
    before = json.dumps(leader._latest[1:], default=str)
    for key in press:
        keyboard.press(key)
    for key in release:
        keyboard.release(key)
    wait_until(lambda: json.dumps(leader._latest[1:], default=str) != before, 30)
    for _ in range(5):
        now = time.monotonic()
        wait_until(lambda now=now: leader._latest[0] > now)
    action = leader.read(None, None)
    return None if action is None else action.tolist()


def started(kind, robot):
    leader = Leader(robot, {"type": kind, "calibration_dir": "calibration"})
    leader._device.listener.wait()
    time.sleep(0.5)  # pynput says that it is ready just before it starts to record
    return leader


arm = started("keyboard_ee", robot_info(4, is_delta=True))
seen = [
    after(arm, [Key.up]),
    after(arm, [Key.down], [Key.up]),
    after(arm, [Key.ctrl_l]),
    after(arm, release=[Key.ctrl_l]),
    after(arm, release=[Key.down]),
]
after(arm, [Key.left])
keyboard.tap(Key.esc)  # LeRobot then stops listening, and so never hears of the release
keyboard.release(Key.left)
try:
    wait_until(lambda: arm.read(None, None) is None, 20)
except SafetyStop:
    seen.append("stopped")
arm.close()

rover = started("keyboard_rover", robot := robot_info(2, is_delta=True))
robot.keys.append("i")
seen += [after(rover, ["w"]), after(rover, release=["w"])]
rover.close()
print(json.dumps(seen))
