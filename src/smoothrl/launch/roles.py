"""Each role, from being handed its channels to reporting how it ended."""

import contextlib
import traceback
from collections.abc import Callable

from smoothrl.core import errors
from smoothrl.core.interfaces import Message
from smoothrl.core.timing import WallClock
from smoothrl.launch.parts import Parts
from smoothrl.robot.session import Job, Surroundings, run_robot
from smoothrl.serve.role import InferenceRole
from smoothrl.wire.stream import StreamChannel

_ERRORS = (errors.InputError, errors.SafetyStop, errors.ChannelClosed, KeyboardInterrupt)


def make_handler(
    role: str, job: Job, parts: Parts, emit: Callable[[Message], None]
) -> Callable[[Message], Message]:
    """The inference and learner roles both just answer the robot's messages."""
    if role == "inference":
        base, is_foreign = parts.open_base(job.config, lambda text: emit({"warning": text}))
        return InferenceRole(base, job.config, is_foreign).handle
    try:
        from smoothrl.learn.learner import Learner  # only this role may need torch
    except ModuleNotFoundError as error:
        raise errors.InputError(f"training needs {error.name}: pip install {error.name}") from None
    return Learner(job.config, job.run).handle


def play(role: str, job: Job, parts: Parts, channels: dict[str, StreamChannel]) -> None:
    """Run a role on the wall clock. The launcher stops the robot by hanging up."""
    launcher = channels["launcher"]
    try:
        if role == "robot":
            inference, learner = channels["inference"], channels.get("learner")
            around = Surroundings(WallClock(), inference, learner, launcher.send, launcher.closed)
            with parts.open_env(job.config) as env:
                run_robot(job, env, around)
            launcher.send({"done": True})
        else:
            handle, robot = make_handler(role, job, parts, launcher.send), channels["robot"]
            with contextlib.suppress(errors.ChannelClosed):
                while (message := robot.receive()) is not None:
                    robot.send(handle(message))
            launcher.closed.wait()
    except BaseException as error:
        launcher.send({"error": _error_message(role, error)})
    finally:
        for channel in channels.values():  # the launcher's first, so that it hears the cause
            channel.close()


def error_from(message: Message) -> BaseException:
    kind = next((k for k in _ERRORS if k.__name__ in message["kinds"]), errors.SmoothRLError)
    error = kind(message["text"])
    error.__cause__ = RuntimeError(f"in the {message['role']} role:\n{message['traceback']}")
    return error


def _error_message(role: str, error: BaseException) -> Message:
    ours = isinstance(error, errors.SmoothRLError)
    return {
        "role": role,
        "kinds": [kind.__name__ for kind in type(error).__mro__],
        "text": str(error) if ours else f"the {role} role failed: {errors.describe(error)}",
        "traceback": "".join(traceback.format_exception(error)),
    }
