"""HTTP's Retry-After header, which gives either seconds or a date."""

import contextlib
import email.utils
import math
import time


def retry_after_sec(header: str | None) -> float | None:
    """None if there is no such header, or it cannot be read."""
    with contextlib.suppress(ValueError):
        seconds = float(header or "")
        return seconds if 0 <= seconds < math.inf else None
    with contextlib.suppress(ValueError, OverflowError):
        return max(0.0, email.utils.parsedate_to_datetime(header or "").timestamp() - time.time())
    return None
