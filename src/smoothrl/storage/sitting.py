"""A sitting is one afternoon of a training run. Its record lets a restart keep to the same plan."""

from dataclasses import dataclass

from smoothrl.core.errors import InputError
from smoothrl.storage.files import read_record, write_record
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import SITTING


@dataclass
class Sitting:
    """What the latest sitting has used of the plan."""

    episodes_before: int = 0  # the training episodes that the run had when it began
    spent_trials: int = 0  # of a comparison after which training went on
    seconds: float = 0.0  # of the operator's time
    turn_sec: float = 0.0  # that an episode takes with its reset, lately
    updated_unix_sec: float = 0.0
    is_over: bool = False


def read_sitting(run: RunFolder) -> Sitting:
    try:
        return Sitting(**read_record(run.sitting_file, SITTING))
    except FileNotFoundError:
        return Sitting()
    except (OSError, ValueError) as error:
        raise InputError(
            f"{run.sitting_file} is not readable ({error}); delete it, and the minutes start anew"
        ) from None


def write_sitting(run: RunFolder, sitting: Sitting) -> None:
    write_record(run.sitting_file, SITTING, vars(sitting), indent=2)
