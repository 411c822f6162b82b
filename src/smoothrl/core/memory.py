"""One allocator setting that hot loops depend on."""

import numpy as np


def keep_heap() -> None:
    """Freeing one large block makes glibc keep blocks up to that size from then on.

    Otherwise it hands images and activations back to the system after each use, and faults every
    page of them in again.
    """
    np.empty(16 << 20, np.uint8)
