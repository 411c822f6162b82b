"""The `wandb` backend: a run in Weights & Biases, which a resumed run continues."""

import io
import re
import sys

from smoothrl.core.errors import InputError
from smoothrl.core.imports import optional
from smoothrl.records import events

_START_SEC = 30.0  # after which W&B counts as out of reach, and the run is refused
_UPLOAD_SEC = 8.0  # at the end; what is left then stays on the disk for `wandb sync`
_EXIT_CODES = {"done": 0, "interrupted": 255}  # W&B's own for Ctrl-C. Any other shows as failed.

_SETTINGS = {
    # The command line, the terminal and a git remote can each hold a secret.
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "x_save_requirements": False,
    "x_disable_stats": True,  # nothing more should poll the machine that drives a robot
    "silent": True,
    "symlink": False,
    "init_timeout": _START_SEC,
    "finish_timeout": _UPLOAD_SEC,
}


class WeightsAndBiases(events.Logger):
    """The project, the team and the mode are W&B's own settings, such as WANDB_PROJECT."""

    def __init__(self, run: events.RunInfo) -> None:
        wandb = optional("wandb", "the logger wandb", "wandb")
        # LeRobot holds wandb at releases that have no finish_timeout.
        settings = {k: v for k, v in _SETTINGS.items() if k in wandb.Settings.model_fields}
        self._exit_code = 1  # until the run says how it ended
        keyboard = sys.stdin
        sys.stdin = io.StringIO()  # or it would wait for a key to be typed
        try:
            self._run = wandb.init(
                id=re.sub(r"[^\w.-]", "-", run.id, flags=re.ASCII)[-64:],
                name=wandb.setup().settings.run_name or run.id,
                project=wandb.setup().settings.project or "smoothrl",
                config=run.config,
                dir=run.log_dir,
                resume="allow",
                reinit="create_new",  # the user's own script may have a run of its own
                settings=wandb.Settings(**settings),
            )
        except wandb.Error as error:
            raise InputError(
                f"logging.backends: W&B did not start ({str(error)[:300]}); run 'wandb login' or "
                "set WANDB_API_KEY, or set WANDB_MODE=offline to log without a connection"
            ) from None
        finally:
            sys.stdin = keyboard

    def log(self, event: events.Event) -> None:
        if isinstance(event, events.RunEnded):
            self._exit_code = _EXIT_CODES.get(event.outcome, 1)
        if not isinstance(event, events.Metrics):
            return
        if "episode/return" in event.scalars:
            self._run.log(dict(event.scalars), step=event.step, commit=True)
        else:  # the closing figures: W&B takes a step once, and a resumed run needs this one
            self._run.summary.update(event.scalars)

    def close(self) -> None:
        self._run.finish(self._exit_code)
