"""Which of a robot's cameras its head sees, and whether they show anything yet."""

from collections.abc import Callable
from dataclasses import replace

from smoothrl.algorithms.table import find_algorithm
from smoothrl.config.schema import Config
from smoothrl.control.monitors import FrameMonitors
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Clock
from smoothrl.core.timing import SECOND_NS
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.perception.images import is_picture
from smoothrl.perception.observation import Observation, images_of
from smoothrl.perception.reduced_pictures import cameras_in, is_blank, reduced, shows_nothing
from smoothrl.robot.driver.driver import Driver

MOST_CAMERAS = 8  # each has a network of its own, which costs about a millisecond a frame
WARM_UP_SEC = 5  # that a camera gets for its first picture; a webcam takes one or two
_LOOK_NS = SECOND_NS // 30  # between looks meanwhile, which is a usual camera's period


def await_pictures(
    driver: Driver, monitors: FrameMonitors, clock: Clock, obey: Callable[[], None]
) -> str | None:
    """Wait at rest until every monitored camera shows something. If one never does, says so."""
    if driver.is_blind or not monitors.watches_cameras:
        return None
    until_ns = clock.now_ns() + WARM_UP_SEC * SECOND_NS
    while dark := _dark_cameras(driver.peek(), monitors):
        if clock.now_ns() >= until_ns:
            return (
                f"the picture of {_quoted(dark)} is still blank after {WARM_UP_SEC:g} s; uncover "
                "or reconnect the camera, or if it is meant to be blank, list the others in "
                "monitors.sensors"
            )
        clock.sleep_until(clock.now_ns() + _LOOK_NS)
        obey()
        if not driver.look_again():
            return (
                f"the picture of {_quoted(dark)} is blank after the robot's reset(); have that "
                "wait for a picture, or give the robot a get_observation() to wait with"
            )
    return None


def _dark_cameras(seen: Observation, monitors: FrameMonitors) -> list[str]:
    watched = monitors.keys_watched(seen)
    pictures = {k: v for k, v in images_of(seen).items() if k in watched and is_picture(v)}
    return [camera for camera, view in cameras_in(pictures).items() if shows_nothing(view)]


def may_see(config: Config) -> bool:
    """A stated `model.encoder` reads the pictures in the head's place."""
    return config.model.encoder == "auto" and find_algorithm(config.train.algorithm).sees


def with_cameras(inputs: HeadInputs, seen: Observation, is_blind: bool) -> HeadInputs:
    """For a new head. The zeros that stand in for a blind robot say nothing of its cameras."""
    sizes = inputs.reduced_sizes(seen)
    blank = [] if is_blind else _blank_cameras(inputs, seen)
    kept = [camera for camera in sizes if camera not in blank][:MOST_CAMERAS]
    return replace(inputs, sees=True, reduced={camera: sizes[camera] for camera in kept})


def check_cameras(trained: HeadInputs, seen: Observation) -> None:
    """A camera may change its resolution, as long as it is reduced to the same size."""
    here = trained.reduced_sizes(seen)
    for camera, size in trained.reduced.items():
        if camera not in here:
            raise InputError(
                f"the head was trained with the camera '{camera}', and here the robot has "
                f"{', '.join(here) or 'none'} that it may read; connect that camera under that "
                "name, and keep it out of train.ignore"
            )
        if here[camera] != list(size):
            raise InputError(
                f"the head was trained with the camera '{camera}' reduced to {size[0]} x "
                f"{size[1]}, and here that is {here[camera][0]} x {here[camera][1]}; set the "
                "camera to the resolution that it had"
            )


def unseen_cameras(inputs: HeadInputs, seen: Observation) -> list[str]:
    """A message for each reason why a head that sees does without a camera."""
    if not inputs.sees:
        return []
    unseen = [camera for camera in inputs.reduced_sizes(seen) if camera not in inputs.reduced]
    blank = [camera for camera in _blank_cameras(inputs, seen) if camera in unseen]
    instead = f"sees only {_quoted(list(inputs.reduced))}" if inputs.reduced else "sees no picture"
    texts = []
    if blank:
        texts.append(
            f"the picture of {_quoted(blank)} is blank, so in this run the head {instead}; if it "
            "should show something, mend the camera and start a new run"
        )
    rest = [camera for camera in unseen if camera not in blank]
    if rest and len(inputs.reduced) == MOST_CAMERAS:
        texts.append(
            f"the head sees at most {MOST_CAMERAS} cameras, so it does without {_quoted(rest)}; "
            "choose others with train.ignore"
        )
    return texts


def _blank_cameras(inputs: HeadInputs, seen: Observation) -> list[str]:
    views = cameras_in(seen)
    sizes = inputs.reduced_sizes(seen)
    return [camera for camera, size in sizes.items() if is_blank(reduced(views[camera], size))]


def _quoted(cameras: list[str]) -> str:
    return ", ".join(f"'{camera}'" for camera in cameras)
