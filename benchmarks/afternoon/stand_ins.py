"""The table in place of the servos' wire and the cameras' driver. All above them is LeRobot's."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import serial
from lerobot.cameras.opencv import OpenCVCamera
from lerobot.motors.feetech.tables import STS_SMS_SERIES_CONTROL_TABLE
from lerobot.motors.motors_bus import SerialMotorsBus

from benchmarks.afternoon.table import CAMERAS, HZ, JOINTS, SIDE, Table

_MIDDLE = 2047  # the tick that LeRobot's calibration gives to a joint's zero
_TICK_DEG = 360 / 4095
_RANGES_DEG = ((-110, 110), (-100, 100), (-97, 97), (-95, 95), (-179.9, 179.9), (-10, 100))
_IDS = range(1, len(JOINTS) + 1)
_REGISTERS = {name: address for name, (address, _) in STS_SMS_SERIES_CONTROL_TABLE.items()}


def ticks(degrees: Any) -> list[int]:
    return [round(_MIDDLE + each / _TICK_DEG) for each in degrees]


def write_calibration(path: Path) -> None:
    """The file that lerobot-calibrate would have left."""
    stored = {}
    for name, id_, range_deg in zip(JOINTS, _IDS, _RANGES_DEG, strict=True):
        low, high = ticks(range_deg)
        stored[name] = {
            "id": id_,
            "drive_mode": 0,
            "homing_offset": 0,
            "range_min": low,
            "range_max": high,
        }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(stored))


def plug_in(table: Table) -> None:
    """From now on, this process's servos and OpenCV cameras are the table's."""
    _plug_in_servos(_Servos(table))
    _plug_in_cameras(table)


class _Servos:
    """The registers of six STS3215s."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._registers: dict[tuple[int, int], int] = defaultdict(int)
        for id_, range_deg, now in zip(_IDS, _RANGES_DEG, ticks(table.angles), strict=True):
            low, high = ticks(range_deg)
            self._registers[id_, _REGISTERS["Min_Position_Limit"]] = low
            self._registers[id_, _REGISTERS["Max_Position_Limit"]] = high
            self._registers[id_, _REGISTERS["Goal_Position"]] = now

    def read(self, address: int, ids: list[int]) -> dict[int, int]:
        if address == _REGISTERS["Present_Position"]:
            present = dict(zip(_IDS, ticks(self._table.angles), strict=True))
            return {id_: present[id_] for id_ in ids}
        return {id_: self._registers[id_, address] for id_ in ids}

    def write(self, address: int, values: dict[int, int]) -> int:
        for id_, value in values.items():
            self._registers[id_, address] = value
        if address == _REGISTERS["Goal_Position"]:
            goals = np.array([self._registers[id_, address] for id_ in _IDS])
            self._table.command((goals - _MIDDLE) * _TICK_DEG)
        return 0  # the SDK's code for success


def _plug_in_servos(servos: _Servos) -> None:
    serial.Serial = MagicMock()
    bus = SerialMotorsBus
    bus.ping = lambda self, id_, **_: self.model_number_table["sts3215"]
    bus._read = lambda _, at, size, id_, **__: (servos.read(at, [id_])[id_], 0, 0)
    bus._write = lambda _, at, size, id_, value, **__: (servos.write(at, {id_: value}), 0)
    bus._sync_read = lambda _, at, size, ids, **__: (servos.read(at, ids), 0)
    bus._sync_write = lambda _, at, size, values, **__: servos.write(at, values)


def _plug_in_cameras(table: Table) -> None:
    connected: set[OpenCVCamera] = set()

    def read(camera: OpenCVCamera, *_: Any, **__: Any) -> np.ndarray:
        return table.picture(CAMERAS[int(camera.index_or_path)])

    profile = {"width": SIDE, "height": SIDE, "fps": HZ}
    found = [
        {"type": "OpenCV", "id": index, "default_stream_profile": profile}
        for index in range(len(CAMERAS))
    ]
    OpenCVCamera.find_cameras = staticmethod(lambda: found)
    OpenCVCamera.connect = lambda camera, warmup=True: connected.add(camera)
    OpenCVCamera.disconnect = lambda camera: connected.discard(camera)
    OpenCVCamera.is_connected = property(lambda camera: camera in connected)
    OpenCVCamera.read = read
    OpenCVCamera.async_read = read
    OpenCVCamera.read_latest = read
