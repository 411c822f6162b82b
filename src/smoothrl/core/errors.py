"""The errors that end a run, each with its exit status."""

import os
import sysconfig
import traceback

from smoothrl.core.redaction import redact

_NOT_THE_USERS = (
    os.path.dirname(os.path.dirname(__file__)),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)


class SmoothRLError(Exception):
    """A failure whose message says all that the user needs."""

    exit_status = 1

    def __str__(self) -> str:
        return redact(super().__str__())


class InputError(SmoothRLError):
    """The config, an argument, the robot or the base is not usable as given."""

    exit_status = 2


class NewerFormat(InputError):
    """A file is not damaged, but from a later release."""


class RequestError(InputError):
    """One request cannot be answered. `status` says why in HTTP's terms."""

    def __init__(self, message: str, status: int = 422) -> None:
        super().__init__(message)
        self.status = status


class Unavailable(SmoothRLError):
    """A server did not answer this time, and may the next."""


class SafetyStop(SmoothRLError):
    """The robot was brought to rest because it could not go on safely."""

    exit_status = 3


class Fault(SafetyStop):
    """The robot cannot go on just now. Where a person can resume the run, it only halts."""


class OtherModel(SafetyStop):
    """A server has come back with a model that the run has not checked."""


class DiskFull(SafetyStop):
    """Nothing more can be recorded."""


class FolderGone(SafetyStop):
    """A live run's folder has been moved or deleted."""


class Halt(BaseException):
    """Breaks off what the robot is doing, so that it can rest until it is told to go on.

    It passes through a driver's own `except Exception`, as Ctrl-C does.
    """


class Quit(BaseException):
    """Like Halt, but the operator has asked to end the run."""


class ChannelClosed(SmoothRLError):
    """The role at the other end of a channel has gone."""


def describe(error: BaseException) -> str:
    """Put an exception from the user's code on one line, with the place that raised it."""
    text = f"{type(error).__name__}: {redact(' '.join(str(error).split()))}"
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith("<")
    ]
    if len(frames) < 2 or isinstance(error, SyntaxError):
        return text  # it was raised at our own call, or names its place itself
    users = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
    last = (users or frames)[-1]
    return f"{text} (at {last.filename}:{last.lineno})"


def outcome_of(failure: BaseException | None) -> str:
    """How a run ended, in summary.json's words."""
    if failure is None:
        return "done"
    if isinstance(failure, KeyboardInterrupt):
        return "interrupted"
    if isinstance(failure, Quit | SafetyStop):
        return "stopped"
    return "failed"
