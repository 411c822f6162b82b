"""An exception in a role's process, on its way to being raised in the launcher's."""

import traceback

from smoothrl.core import errors
from smoothrl.records.signals import RoleFailed

# The kinds that the launcher tells apart.
_KINDS = (
    errors.InputError,
    errors.DiskFull,
    errors.SafetyStop,
    errors.ChannelClosed,
    errors.Quit,
    KeyboardInterrupt,
)


def failure_of(role: str, error: BaseException) -> RoleFailed:
    is_ours = isinstance(error, errors.SmoothRLError)
    text = str(error) if is_ours else f"the {role} role failed: {errors.describe(error)}"
    kinds = [kind.__name__ for kind in type(error).__mro__]
    return RoleFailed(role, kinds, text, "".join(traceback.format_exception(error)))


def error_from(failure: RoleFailed) -> BaseException:
    kind = next((k for k in _KINDS if k.__name__ in failure.kinds), errors.SmoothRLError)
    error = kind(failure.text)
    error.__cause__ = RuntimeError(f"in the {failure.role} role:\n{failure.traceback}")
    return error
