"""The robot's own pictures as features or embeddings, as `model.encoder` says."""

import numpy as np

from smoothrl.config.schema import ModelConfig
from smoothrl.core.errors import InputError, RequestError, describe
from smoothrl.core.protocols import Array
from smoothrl.perception import images
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.perception.observation import images_of
from smoothrl.policies.encoder import DEFAULT_ENCODER, FrozenEncoder
from smoothrl.policies.query import Query


class PictureEncoder:
    """Shows the head the scene where the base does not. `auto` loads a network only if needed."""

    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._network: FrozenEncoder | None = None
        self._latest_query: Query | None = None
        self._latest_embeddings: Array = np.zeros(0, np.float32)
        if config.encoder not in ("auto", "none", "pixels"):
            self._network = self._load()

    def pixels(self, query: Query) -> list[Array]:
        """Each camera's shrunken picture, as a vector."""
        size = self._config.encoder_size
        return [images.colours(picture, size).ravel() for picture in _pictures(query)]

    def embeds_for(self, query: Query) -> bool:
        """`auto` leaves the pictures to a head that has an encoder of its own."""
        if self._config.encoder == "auto":
            return not head_inputs(query).sees
        return self._config.encoder != "none"

    def embeddings(self, query: Query) -> Array:
        """(cameras, N, D), or empty without a camera. Several samples of a query share them."""
        if query is not self._latest_query:
            self._latest_embeddings = self._embed(query)
            self._latest_query = query
        return self._latest_embeddings

    def _embed(self, query: Query) -> Array:
        cameras = images_of(query.observation)
        pictures = _pictures(query) if cameras else []
        if not pictures:
            return np.zeros(0, np.float32)
        if self._network is None:
            self._network = self._load()
        try:
            return self._network.embed(pictures)
        except Exception as error:
            raise RequestError(
                f"model.encoder cannot read {', '.join(cameras)}: "
                f"{describe(error)}; or do without it, with model.encoder=none"
            ) from error

    def _load(self) -> FrozenEncoder:
        config = self._config
        name = DEFAULT_ENCODER if config.encoder == "auto" else config.encoder
        try:
            return FrozenEncoder(name, config.encoder_size, config.device)
        except InputError as error:
            raise InputError(
                f"{error}; or keep images from the head with model.encoder=none"
            ) from error


def head_inputs(query: Query) -> HeadInputs:
    """What the robot's head reads. A client such as openpi's does not say, and gets defaults."""
    return HeadInputs.read(query.robot.get("inputs", {}))


def _pictures(query: Query) -> list[images.Pixels]:
    pictures = head_inputs(query).pictures(query.observation)
    if query.robot.get("color_order") == "bgr":
        return [images.swap_red_and_blue(picture) for picture in pictures]
    return pictures
