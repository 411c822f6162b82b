"""Which of this computer's cameras is which of the dataset's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from smoothrl.adapters import lerobot_discovery as discovery
from smoothrl.config.settings import read_arguments
from smoothrl.core.errors import InputError
from smoothrl.perception.viewpoints import glimpse, recognised
from smoothrl.workflows.init.devices import Device
from smoothrl.workflows.init.sources import Recorded

_USUAL_FPS = 30  # which every webcam offers, where few offer a slower dataset's own rate


def read_flags(flags: Sequence[str], recorded: Recorded) -> dict[str, dict[str, Any]]:
    """Each --camera NAME=DEVICE, as the part of its settings that names the device."""
    given: dict[str, dict[str, Any]] = {}
    for flag in flags:
        name, _, text = flag.partition("=")
        if name not in recorded.cameras or not text:
            raise InputError(
                f"--camera is '{flag}', and must be NAME=DEVICE, with a camera of the dataset: "
                f"{', '.join(recorded.cameras) or 'it has none'}"
            )
        device = read_arguments([f"device={text}"])["device"]
        device = device if isinstance(device, dict) else _webcam(device)
        if name in given or device in given.values():
            raise InputError(f"--camera {flag} repeats a name or a device; give each once")
        given[name] = device
    return given


def choose_cameras(robot: Device, recorded: Recorded, given: Mapping[str, dict[str, Any]]) -> None:
    """The robot gets each camera of the dataset that it does not have by itself."""
    if "cameras" not in robot.fields:
        return
    key = f"{robot.key}.cameras"
    choices = robot.choices
    fps = max(_USUAL_FPS, round(recorded.rate))

    def choose(name: str, device: dict[str, Any], source: str) -> None:
        height, width = recorded.cameras[name]
        size = {"width": width, "height": height, "fps": fps}
        settings = {"type": "opencv"} | device | {k: size[k] for k in size if k not in device}
        choices.set(key, settings, f"{source}, with the dataset's name and size", name)

    for name, device in given.items():
        choose(name, device, "--camera")
    for name in (choices.get(key) or {}).keys() & recorded.cameras.keys() - given.keys():
        choose(name, {}, "as you stated")
    own = robot.unconnected().observation_features
    wanted = [name for name in recorded.cameras if name not in own]
    if not wanted:
        return
    taken = [camera.get("index_or_path") for camera in (choices.get(key) or {}).values()]
    free = [device for device in discovery.camera_devices() if not _is_among(device, taken)]
    for name, (found, source) in _found(recorded, wanted, free).items():
        choose(name, _webcam(found), source)


def _found(
    recorded: Recorded, wanted: list[str], devices: list[int | str]
) -> dict[str, tuple[int | str, str]]:
    """By camera, its device and how that was told."""
    found: dict[str, tuple[int | str, str]] = {}
    fitting = {}
    for name in wanted:
        shown = {
            device: discovery.picture_from(device, *recorded.cameras[name]) for device in devices
        }
        now = {
            str(device): glimpse(seen, False) for device, seen in shown.items() if seen is not None
        }
        fitting[name] = [device for device in devices if str(device) in now]
        earlier = np.array([glimpse(picture, False) for picture in recorded.starts(name)])
        like = recognised(earlier, now)
        for device in devices:
            if str(device) == like:
                found[name] = (device, "the device that shows the dataset's view")

    taken = [device for device, _ in found.values()]
    found = {name: each for name, each in found.items() if taken.count(each[0]) == 1}
    unknown = [name for name in wanted if name not in found]
    left = [device for name in unknown for device in fitting[name] if device not in taken]
    if len(unknown) == len(left) == 1:
        found[unknown[0]] = (left[0], "the only device left")
    elif unknown:
        height, width = recorded.cameras[unknown[0]]
        offered = ", ".join(map(str, fitting[unknown[0]])) or "no camera"
        raise InputError(
            f"cannot tell which device is the dataset's camera '{unknown[0]}', and {offered} can "
            f"give its {width} x {height} pixels; add "
            f"{' '.join(f'--camera {name}=DEVICE' for name in unknown)}. "
            "'lerobot-find-cameras opencv' saves a picture from each"
        )
    return found


def _webcam(device: Any) -> dict[str, Any]:
    return {"index_or_path": device}


def _is_among(device: int | str, taken: Sequence[Any]) -> bool:
    """On Linux, the camera 2 is /dev/video2."""
    return any(device in (other, f"/dev/video{other}") for other in taken)
