"""The oldest version that pyproject.toml allows of each dependency. Run with `make test-oldest`."""

import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from helpers import ROOT, TESTS

pytestmark = pytest.mark.oldest

# Dependencies, and a quick test that uses them.
USED_BY = {
    "accelerate peft psutil safetensors torch": (
        "workflows/test_finetune.py::test_the_base_alone_does_better_and_can_be_rolled_back"
    ),
    "adbutils": "tasks/test_phone.py::test_taps_land_in_all_four_corners",
    "apprise": "monitoring/test_webhook.py::test_another_scheme_goes_through_apprise",
    "av pillow pyarrow": "export/test_exports.py",
    "bitsandbytes": "policies/test_precision.py::test_a_network_gives_nearly_the_same_chunk",
    "cyclonedds rosbags": "adapters/test_ros_messages.py",
    "foxglove-schemas-protobuf mcap-protobuf-support": (
        "storage/test_viewers.py::test_a_copy_of_a_recording_has_the_very_same_pictures"
    ),
    "greenlet": "fleet/test_simulations.py::test_their_requests_are_one_batch_here_and_at_a_server",
    "gymnasium mujoco": "tasks/test_throw.py::test_it_is_a_registered_gymnasium_environment",
    "h5py": "demos/test_demos.py",
    "huggingface-hub": "demos/test_hub.py",
    "jinja2": "monitoring/test_report.py::test_it_stands_alone_and_keeps_the_users_text_as_text",
    "mcap numpy orjson typing-extensions zstandard": "storage/test_recordings.py",
    "msgpack pyzmq": "policies/test_groot.py::test_each_release_gets_its_own_form_and_one_batch",
    "openai": "policies/test_endpoint.py::test_a_reasoning_model_gets_only_what_it_takes",
    "prometheus-client": (
        "monitoring/test_metrics.py::test_the_server_counts_its_requests_and_batches"
    ),
    "pydantic ruamel-yaml": "config/test_settings.py",
    "redis": (
        "fleet/test_full_redis.py::test_nothing_is_deleted_while_there_is_room_or_before_it_is_read"
    ),
    "rich typer": "cli/test_commands.py::test_the_demo_fills_a_run_folder_and_shows_its_progress",
    "starlette uvicorn uvloop": "serving/test_protocols.py::test_infer_batch_answers_each_in_order",
    "tensorboardx wandb": "monitoring/test_wandb.py",
    "transformers": "policies/test_local_chat.py",
    "websockets": "serving/test_protocols.py::test_token_and_tls",
    "zarr": "demos/test_layouts.py::test_every_layout_gives_the_same_transitions",
}
ELSEWHERE = {"lerobot", "ray"}  # whose oldest version is the one that their own tests install


def required():
    """By name: all that the package and its extras need, but for the tools of `dev`."""
    extras = set(metadata.metadata("smoothrl").get_all("Provides-Extra")) - {"dev"}
    return {
        canonicalize_name(needed.name): needed
        for needed in map(Requirement, metadata.requires("smoothrl"))
        if not needed.marker or any(needed.marker.evaluate({"extra": name}) for name in extras)
    }


def floor_of(needed):
    (floor,) = (clause.version for clause in needed.specifier if clause.operator == ">=")
    return Version(floor)


def test_each_dependency_is_at_its_floor():
    """A floor that cannot be installed with the others has not been tested."""
    floors = {name: floor_of(each) for name, each in required().items() if name not in ELSEWHERE}
    assert {name: Version(metadata.version(name)) for name in floors} == floors


def test_the_others_are_pinned_at_their_floors():
    pins = (ROOT / "constraints.txt").read_text() + (ROOT / "Makefile").read_text()
    assert f"ray=={floor_of(required()['ray'])}.0\n" in pins
    assert f"]=={floor_of(required()['lerobot'])}" in pins


def test_each_dependency_has_a_test():
    assert {name for names in USED_BY for name in names.split()} | ELSEWHERE == set(required())


@pytest.mark.parametrize("names", USED_BY)
def test_it_works_at_its_floor(names):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", TESTS / USED_BY[names]]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " passed" in result.stdout, result.stdout
