"""The keys of a record that is stored or sent, stated apart from any class's field names."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, TypeAdapter, ValidationError
from typing_extensions import NotRequired, TypedDict

from smoothrl.core.protocols import Message

_ARRAY = AfterValidator(lambda v: np.array(v, np.float32) if isinstance(v, list) else v)
Vector = Annotated[Any, _ARRAY, "vector"]
Matrix = Annotated[Any, _ARRAY, "matrix"]


class Schema:
    """`keys` maps names, separated by spaces, to their type.

    `key?` may be absent. `key=name` is stored as `key`, and called `name` in the code. A reader
    ignores keys that it does not know, so `version` rises only if it would misread the record.
    """

    def __init__(self, name: str, version: int, keys: Mapping[str, Any]) -> None:
        self.name = name
        self.version = version
        self.types: dict[str, Any] = {}
        self._names: dict[str, str] = {}
        self._optional: set[str] = set()
        for words, kind in keys.items():
            for word in words.split():
                key, _, own = word.removesuffix("?").partition("=")
                self.types[key] = kind
                self._names[key] = own or key
                if word.endswith("?"):
                    self._optional.add(key)

    def of(self, item: Any) -> Message:
        """The record of an object's attributes."""
        return {key: getattr(item, name) for key, name in self._names.items()}

    def stated(self, item: Any) -> Message:
        """The same, without the keys whose value is None."""
        values = vars(item)
        return {key: values[name] for key, name in self._names.items() if values[name] is not None}

    def write(self, values: Mapping[str, Any]) -> Message:
        """The record of these values. One that the schema lacks is a KeyError."""
        keys = {name: key for key, name in self._names.items()}
        return {keys[name]: value for name, value in values.items()}

    def read(self, record: Any) -> Message:
        """A record's values, checked, under the code's names. Raises ValueError."""
        try:
            known = self._adapter.validate_python(record)
        except ValidationError as failure:
            error = failure.errors()[0]
            where = ".".join([self.name, *map(str, error["loc"])])
            raise ValueError(f"{where}: {error['msg']}") from None
        return {self._names[key]: value for key, value in known.items()}

    @cached_property
    def _adapter(self) -> TypeAdapter[Message]:
        types = {k: NotRequired[t] if k in self._optional else t for k, t in self.types.items()}
        return TypeAdapter(TypedDict("Record", types))  # type: ignore[operator]
