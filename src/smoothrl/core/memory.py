"""The settings of the allocator and the garbage collector that hot loops depend on."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_KEPT_BLOCK_BYTES = 16 << 20  # above a camera's picture, and below glibc's limit of 32 MiB


def keep_heap() -> None:
    """Freeing one large block makes glibc keep blocks up to that size from then on.

    Otherwise it hands images and activations back to the system after each use, and faults every
    page of them in again.
    """
    np.empty(_KEPT_BLOCK_BYTES, np.uint8)


def release_heap() -> None:
    """glibc keeps freed memory that lies between blocks in use, until it is told otherwise."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def collection_held(is_wanted: bool) -> Iterator[None]:
    """No garbage collection inside. What is due happens just after."""
    if not (is_wanted and gc.isenabled()):
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
