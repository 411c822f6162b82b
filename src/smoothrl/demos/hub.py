"""A LeRobot dataset by its name on the Hugging Face Hub."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from smoothrl.core.errors import SmoothRLError
from smoothrl.demos import values
from smoothrl.demos.dataset import library, reading, refusal
from smoothrl.demos.formats.lerobot import LeRobotDataset

_PREFIX = "hf://datasets/"
_NAME = re.compile(rf"(?:{_PREFIX})?(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:@(?P<revision>\w[\w./-]*))?")
_FILES = (".npz", ".hdf5", ".h5", ".zarr", ".zip")
_INFO = "meta/info.json"
_REVISIONS = ("main", "v3.0", "v2.1", "v2.0")  # LeRobot downloads the tag of its own format


def could_name(given: str) -> bool:
    return bool(_NAME.fullmatch(given)) and not given.lower().endswith(_FILES)


def on_disk(given: str) -> Path | None:
    """Where LeRobot recorded it, or a whole copy in a cache. The Hub is not asked."""
    if not could_name(given):
        return None
    repo, revision = _parsed(given)
    home = lerobot_home()
    recorded = home / repo
    if not revision and (recorded / _INFO).is_file():
        return recorded
    hub = library("huggingface_hub", f"{given}, which is no file or folder, from the Hub")
    for each in [revision] if revision else _REVISIONS:
        for cache in (None, home / "hub"):
            info = hub.try_to_load_from_cache(repo, _INFO, cache, each, "dataset")
            if isinstance(info, str) and LeRobotDataset.is_whole(Path(info).parents[1]):
                return Path(info).parents[1]
    return None


def download(given: str) -> Path:
    """Into the Hub's own cache. Its header comes first, so one past the limit is not fetched."""
    repo, revision = _parsed(given)
    if not given.startswith(_PREFIX) and os.path.isdir(repo.partition("/")[0]):
        raise refusal(
            given,
            f"there is no such file or folder; for the Hub's dataset, write {_PREFIX}{given}",
        )
    hub = library("huggingface_hub", given)
    with _asking(given):
        info = Path(hub.hf_hub_download(repo, _INFO, repo_type="dataset", revision=revision))
    with reading(info):
        values.check_frames(int(json.loads(info.read_bytes())["total_frames"]), given)
    with _asking(given):
        folders = ["meta/*", "data/*", "videos/*"]
        return Path(
            hub.snapshot_download(
                repo, repo_type="dataset", revision=revision, allow_patterns=folders
            )
        )


def _parsed(given: str) -> tuple[str, str | None]:
    name = _NAME.fullmatch(given)
    assert name
    return name["repo"], name["revision"]


def lerobot_home() -> Path:
    """Where LeRobot records its datasets."""
    caches = os.environ.get("HF_HOME", "~/.cache/huggingface")
    return Path(os.environ.get("HF_LEROBOT_HOME", f"{caches}/lerobot")).expanduser().absolute()


@contextmanager
def _asking(given: str) -> Iterator[None]:
    errors = library("huggingface_hub.errors", given)
    lack = "there is no such file or folder"
    try:
        yield
    except SmoothRLError:
        raise
    except errors.RepositoryNotFoundError:
        raise refusal(
            given,
            f"{lack}, and the Hub shows no such dataset; correct the name, or if it is private or "
            "gated, run `hf auth login`",
        ) from None
    except errors.RevisionNotFoundError:
        raise refusal(given, "the Hub's dataset has no such revision; correct it") from None
    except errors.LocalEntryNotFoundError:
        raise refusal(
            given,
            f"{lack}, and the Hub cannot be reached; correct the path, or go online once",
        ) from None
    except errors.EntryNotFoundError:
        raise refusal(
            given,
            f"the Hub's dataset has no {_INFO}, so it is not LeRobot's; fetch its files with "
            "`hf download`, and give their folder",
        ) from None
    except Exception as error:  # of the network, the Hub or the disk
        cause = " ".join(str(error).split())[:200]
        raise refusal(
            given, f"its download failed ({cause}); run the command again, and it will resume"
        ) from error
