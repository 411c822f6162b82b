"""Showing a reward model's endpoint the robot's own pictures, before the first episode."""

import contextlib
import gc
from collections.abc import Mapping

from smoothrl.config.schema import RewardModelConfig
from smoothrl.core.errors import InputError, Unavailable
from smoothrl.perception.images import Pixels, viewable
from smoothrl.policies.language.endpoint import EndpointChat, Refused


def probe_endpoint(pictures: Mapping[str, Pixels], model: RewardModelConfig, is_wall: bool) -> None:
    """Servers limit the number and the size of pictures, and only the robot knows its own."""
    path = model.path or ""
    if "://" not in path:
        return
    shown = {name: viewable(p) for name, p in pictures.items() if model.camera in (None, name)}
    chat = EndpointChat(path, model.name, model.timeout_sec, "reward_model")
    with contextlib.suppress(Unavailable):  # the reward role has checked all else
        try:
            chat.ask("Is there a picture? Answer yes or no.", list(shown.values()))
        except Refused as error:
            fix = "name one in reward_model.camera, or raise" if len(shown) > 1 else "raise"
            raise InputError(
                f"reward_model.path does not take this robot's pictures, {', '.join(shown)}: "
                f"{error}; {fix} the server's limit"
            ) from None
    if is_wall:
        gc.freeze()  # or a collection in mid-episode walks through the client's many classes
