"""Numbers and images from the Parquet files of a LeRobot dataset."""

import io
import math
import os
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.demos.dataset import library, reading, refusal
from smoothrl.demos.records import Shape
from smoothrl.perception.images import Pixels

_MAGIC = b"PAR1"
_IMAGES_AT_ONCE = 16  # rows, so that a whole column of images is never in memory


def has_footer(file: Path) -> bool:
    """A writer adds the footer when it is closed, and nothing can be read without it."""
    with reading(file), file.open("rb") as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(0, size - len(_MAGIC)))
        return size > len(_MAGIC) and stream.read() == _MAGIC


def column_names(file: Path) -> list[str]:
    with _opened(file) as table:
        return list(table.schema_arrow.names)


def read_rows(file: Path, without: str, most: int) -> list[Message]:
    """`most` is the number of frames in the whole dataset."""
    with _opened(file) as table:
        _check_rows(table, most, file)
        names = [name for name in table.schema_arrow.names if not name.startswith(without)]
        return list(table.read(names, use_threads=False).to_pylist())


def read_columns(file: Path, shapes: Mapping[str, Shape], most: int) -> dict[str, NDArray[Any]]:
    """Each as (rows, *its shape). `most` is the number of frames in the whole dataset."""
    with _opened(file) as table:
        _check_rows(table, most, file)
        _require(table, list(shapes), file)
        _check_widths(table.metadata, shapes, file)
        columns = table.read(list(shapes), use_threads=False)
        return {name: _array(columns[name], name, shape, file) for name, shape in shapes.items()}


def read_images(file: Path, name: str, first_row: int, frames: Sequence[int]) -> Iterator[Pixels]:
    rows = [first_row + frame for frame in frames]
    with _opened(file) as table:
        _require(table, [name], file)
        end = 0
        for group in range(table.num_row_groups):
            start = end
            end = start + table.metadata.row_group(group).num_rows
            batches = table.iter_batches(_IMAGES_AT_ONCE, [group], [name], use_threads=False)
            batch_start = start
            batch_end = start
            for row in rows[bisect_left(rows, start) : bisect_left(rows, end)]:
                while row >= batch_end:
                    batch = next(batches).column(0)
                    batch_start = batch_end
                    batch_end += len(batch)
                yield _decoded(batch[row - batch_start].as_py())


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    parquet = library("pyarrow.parquet", file)
    # With a buffer, pyarrow reads a column of images a page at a time, and not all at once.
    with reading(file), parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as table:
        yield table


def _check_rows(table: Any, most: int, file: Path) -> None:
    if table.metadata.num_rows > most:
        raise refusal(
            file,
            f"it has {table.metadata.num_rows} rows and the dataset counts {most} frames in "
            "all; copy or write the dataset again",
        )


def _check_widths(metadata: Any, shapes: Mapping[str, Shape], file: Path) -> None:
    """From the footer, since a column of any width may compress to nothing."""
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            name = column.path_in_schema.partition(".list.")[0]
            if name in shapes and column.num_values > group.num_rows * math.prod(shapes[name]):
                found = f"{math.ceil(column.num_values / group.num_rows)} values"
                raise _of_another_shape(file, name, found, shapes[name])


def _of_another_shape(file: Path, name: str, found: str, shape: Shape) -> InputError:
    return refusal(
        file,
        f"'{name}' has {found} in a frame and meta/info.json gives it the shape {shape}; "
        "correct the shape there, or write the dataset again",
    )


def _require(table: Any, names: Sequence[str], file: Path) -> None:
    if missing := [name for name in names if name not in table.schema_arrow.names]:
        raise refusal(file, f"it has no column '{missing[0]}'; write the dataset again")


def _array(column: Any, name: str, shape: Shape, file: Path) -> NDArray[Any]:
    values = _plain(column.combine_chunks())
    is_even = True
    while hasattr(values, "value_lengths"):  # each level of nested lists
        if values.null_count or len(values.value_lengths().unique()) > 1:
            is_even = False
        values = _plain(values.flatten())
    if not is_even or len(values) != len(column) * math.prod(shape):
        found = f"{len(values) // len(column)} values" if is_even else "a varying number of values"
        raise _of_another_shape(file, name, found, shape)
    return np.reshape(values.to_numpy(zero_copy_only=False), (len(column), *shape))


def _plain(values: Any) -> Any:
    """Without any extension type, in which Hugging Face wraps its arrays."""
    return getattr(values, "storage", values)


def _decoded(cell: Any) -> Pixels:
    if not isinstance(cell, dict):
        return np.array(cell)
    with Image.open(io.BytesIO(cell["bytes"]), formats=["PNG", "JPEG", "TIFF"]) as image:
        return np.array(image.convert("RGB") if image.mode == "P" else image)
