"""What LeRobot's robots and teleoperators have in common: their configs, and connecting."""

import importlib
import inspect
import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from smoothrl.core import imports
from smoothrl.core.errors import InputError

_LINGER_MS = 500  # for a last command to leave


def device_config(package: str, kind: str, settings: Mapping[str, Any], key: str) -> Any:
    """The config of one of LeRobot's `robots` or `teleoperators`."""
    known = device_types(package, kind, key)
    if settings.get("type") not in known:
        raise InputError(f"{key}.type must be one of {', '.join(sorted(known))}")
    import draccus

    parent = importlib.import_module(f"lerobot.{package}")
    return draccus.decode(getattr(parent, kind), dict(settings))


def device_types(package: str, kind: str, key: str) -> dict[str, Any]:
    """The config class of each type, with those of installed plug-ins."""
    imports.optional("lerobot", key, "lerobot (on Python 3.12 or newer)")
    from lerobot.utils.import_utils import register_third_party_plugins

    for name in ("cameras", package):  # a type is known once its module has been imported
        parent = importlib.import_module(f"lerobot.{name}")
        for module in pkgutil.iter_modules(parent.__path__, f"{parent.__name__}."):
            with suppress(ImportError):
                importlib.import_module(module.name)
    register_third_party_plugins()
    return dict(getattr(parent, kind).get_known_choices())


def connect(device: Any) -> None:
    """Calibrating would ask questions in the terminal, so an uncalibrated device is refused."""
    if not device.is_connected:
        if "calibrate" in inspect.signature(device.connect).parameters:
            device.connect(calibrate=False)
        else:
            device.connect()
    # A device with nothing to calibrate, such as LeKiwi's client or a keyboard, says None.
    is_calibrated = device.is_calibrated
    if is_calibrated is not None and not is_calibrated:
        disconnect(device)
        raise InputError(
            f"{device} is not calibrated; run lerobot-calibrate first, with the same id"
        )


def disconnect(device: Any) -> None:
    if not device.is_connected:
        return
    # LeKiwi's client would wait for ever to hand its last command to a host that has gone.
    socket = getattr(device, "zmq_cmd_socket", None)
    if socket is not None:
        socket.linger = _LINGER_MS
    device.disconnect()
