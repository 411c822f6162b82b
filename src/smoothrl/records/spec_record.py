"""A HeadSpec as it is stored and sent. docs/formats.md describes it."""

from dataclasses import asdict

from smoothrl.core.protocols import Message
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.records.actions import ActionSpace
from smoothrl.records.base_mapping import BaseMapping
from smoothrl.records.schema import Schema
from smoothrl.records.spec import BaseTraits, HeadSpec, RobotTraits

# Version 2 adds `algorithm`, and version 3 `visual_size`.
SPEC = Schema(
    "spec",
    3,
    {
        "state_size feature_size budget stride seam_frames? token_size? visual_size?": int,
        "choices? first_choice?": int,
        "control_hz": float,
        "residual algorithm?": str,
        "residual_bound": tuple[float, ...],
        "embedding_shape?": tuple[int, ...],
        "accepts_committed is_advised?": bool,
        "robot": dict,
    },
)
# What `robot` holds beside the action space.
_FINDINGS = Schema(
    "spec.robot",
    SPEC.version,
    {
        "declared inputs? base?": dict,
        "observation? mapping?": dict | None,
        "state_keys?": list[tuple[str, int]],  # pairs, since their order matters
        "history_ages?": tuple[int, ...],
        "largest_state?": float,
        "candidates?": int | None,
        "has_pictures? takes_noise? is_deterministic? may_be_averaged?": bool,
        "has_unused_samples?": bool,
        "is_bound_measured? has_room_to_imitate? is_taught? blends_base?": bool,
    },
)

_MAPPING = Schema(
    "spec.robot.mapping",
    SPEC.version,
    {
        "inputs actions first_state": dict,
        "state_names action_names action_keys": list[str],
        "demo_units?": str,
    },
)

_FORMAT_1_ALGORITHM = "smoothrl"  # which that format does not name
_OF_A_CHOOSING_HEAD = ("choices", "first_choice", "is_advised")


def spec_record(spec: HeadSpec) -> Message:
    robot = spec.robot
    base = spec.base
    record = SPEC.of(spec)
    record["robot"] = robot.space.record() | {
        "declared": robot.declared,
        "inputs": robot.inputs.record(),
        "state_keys": [list(pair) for pair in robot.state_sizes.items()],
        "observation": robot.observation_shapes,
        "largest_state": robot.largest_state,
        "has_pictures": robot.has_pictures,
        "base": base.identity,
        "history_ages": list(base.history_ages),
        "takes_noise": base.takes_noise,
        "is_deterministic": base.is_deterministic,
        "may_be_averaged": base.may_be_averaged,
        "has_unused_samples": base.has_unused_samples,
        "candidates": base.candidates,
        "is_bound_measured": spec.is_bound_measured,
        "has_room_to_imitate": spec.has_room_to_imitate,
        "is_taught": spec.is_taught,
        "blends_base": spec.blends_base,
    }
    if base.mapping:
        record["robot"]["mapping"] = asdict(base.mapping)
    if spec.corrects:  # which a reader tells by their absence
        for key in _OF_A_CHOOSING_HEAD:
            del record[key]
    return record


def read_spec(record: Message) -> HeadSpec:
    """Of any version. Raises ValueError."""
    values = SPEC.read(record)
    values.setdefault("algorithm", _FORMAT_1_ALGORITHM)
    stored = values.pop("robot")
    found = _FINDINGS.read(stored)
    try:
        space = ActionSpace.read(stored)
    except (KeyError, TypeError) as error:
        raise ValueError(f"spec.robot has no action space ({error})") from None
    robot = RobotTraits(
        space=space,
        declared=found["declared"],
        inputs=HeadInputs.read(found.get("inputs", {})),
        state_sizes=dict(found.get("state_keys", ())),
        observation_shapes=found.get("observation"),
        largest_state=found.get("largest_state", 0.0),
        has_pictures=found.get("has_pictures", False),
    )
    base = BaseTraits(
        identity=found.get("base", {}),
        history_ages=found.get("history_ages", ()),
        takes_noise=found.get("takes_noise", False),
        is_deterministic=found.get("is_deterministic", False),
        may_be_averaged=found.get("may_be_averaged", False),
        has_unused_samples=found.get("has_unused_samples", False),
        candidates=found.get("candidates"),
        mapping=BaseMapping(**_MAPPING.read(found["mapping"])) if found.get("mapping") else None,
    )
    return HeadSpec(
        **values,
        robot=robot,
        base=base,
        corrects="choices" not in values,
        is_bound_measured=found.get("is_bound_measured", False),
        has_room_to_imitate=found.get("has_room_to_imitate", False),
        is_taught=found.get("is_taught", False),
        blends_base=found.get("blends_base", False),
    )
