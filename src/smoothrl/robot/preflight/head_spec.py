"""What the head must be like, from the config, the robot and the base's first answer."""

from dataclasses import replace

import numpy as np

from smoothrl.algorithms.table import find_algorithm, head_type, unread_keys
from smoothrl.config.schema import Config
from smoothrl.control.safety_filter import DiscreteFilter, SafetyFilter
from smoothrl.core.errors import InputError
from smoothrl.core.protocols import Message
from smoothrl.perception.encoder import VISUAL_SIZE
from smoothrl.perception.head_inputs import HeadInputs
from smoothrl.perception.observation import Observation, shapes_of, views_of
from smoothrl.records.base_mapping import BaseMapping
from smoothrl.records.declarations import ages_read
from smoothrl.records.inference import BaseDescription
from smoothrl.records.spec import BaseTraits, HeadSpec, RobotTraits
from smoothrl.robot.clients import Call

# Over which a foreign base's seams fade for a head that learns by trial, so that its sampling noise
# averages out. A clone cancels that noise itself.
_SEAM_STRIDES = 3


def spec_of(
    probe: Call, config: Config, safety_filter: SafetyFilter, declared: Message, inputs: HeadInputs
) -> HeadSpec:
    spec = _for_the_base_alone(probe, config, safety_filter, declared, inputs)
    algorithm = find_algorithm(config.train.algorithm)
    is_discrete = isinstance(safety_filter, DiscreteFilter)
    if probe.about.declared.get("corrected") or (algorithm.corrects and is_discrete):
        return spec

    spec = replace(spec, algorithm=config.train.algorithm)
    if inputs.reduced:
        spec = replace(spec, visual_size=VISUAL_SIZE)
    if "train.residual" in unread_keys(algorithm):
        spec = replace(spec, residual="ramp")
    size = spec.state_size + spec.feature_size
    if algorithm.max_inputs and size > algorithm.max_inputs:
        raise InputError(
            f"the state and the base's features have {size:,} numbers, and {spec.algorithm} takes "
            f"{algorithm.max_inputs:,}; return large features as 'embeddings', or leave keys out "
            "with train.ignore"
        )
    if config.train.demos and algorithm.sees and spec.robot.has_pictures:
        spec = replace(spec, has_room_to_imitate=True)
    elif spec.blends_base:
        spec = replace(spec, seam_frames=_SEAM_STRIDES * spec.stride)
    if algorithm.uses_demos:
        spec = _with_forms_for_demos(spec, probe.observation, inputs)
        about = probe.about
        mapping = BaseMapping.of(config.model, probe.observation, about.declared, about.identity)
        spec = replace(spec, base=replace(spec.base, mapping=mapping))
    if algorithm.corrects:
        return spec
    return _for_a_head_that_chooses(spec, probe, safety_filter)


def takes_candidates(spec: HeadSpec) -> bool:
    """For a spec that was made here, from the config."""
    return head_type(spec.algorithm, spec).takes_candidates


def _for_the_base_alone(
    probe: Call, config: Config, safety_filter: SafetyFilter, declared: Message, inputs: HeadInputs
) -> HeadSpec:
    answer = probe.answer
    about = probe.about
    timing = config.timing.frames
    action_size = len(safety_filter.space.low)
    bound = config.train.stated_bound(action_size)
    if bound is None:  # until the base's samples have been seen
        bound = np.ones(action_size)
    sizes = {key: len(part) for key, part in inputs.state_parts(probe.observation).items()}
    has_pictures = bool(views_of(probe.observation))
    takes_noise = bool(about.declared.get("noise_shape"))
    return HeadSpec(
        state_size=sum(sizes.values()) + len(inputs.tasks),
        feature_size=len(answer["features"]),
        control_hz=timing.control_hz,
        budget=timing.budget,
        stride=timing.stride,
        residual=config.train.residual,
        residual_bound=tuple(bound.tolist()),
        accepts_committed=bool(about.declared.get("accepts_committed")),
        seam_frames=config.model.seam_frames or 0,
        blends_base=_has_rough_seams(about, config, safety_filter),
        embedding_shape=answer["embeddings"].shape,
        token_size=config.train.token_size if answer["embeddings"].size else 0,
        robot=RobotTraits(safety_filter.space, declared, inputs, sizes, has_pictures),
        base=BaseTraits(about.identity, ages_read(about.declared), takes_noise),
    )


def _has_rough_seams(about: BaseDescription, config: Config, safety_filter: SafetyFilter) -> bool:
    """And the user has not said how to smooth them."""
    if config.model.seam_frames is not None or isinstance(safety_filter, DiscreteFilter):
        return False
    is_raw = about.is_foreign and not about.declared.get("corrected")
    return is_raw and config.timing.frames.budget > 0


def _with_forms_for_demos(spec: HeadSpec, seen: Observation, inputs: HeadInputs) -> HeadSpec:
    """With the shapes and the scale that demonstrations are compared with."""
    state = replace(inputs, tasks={}).state(seen)
    flat = {key: value.ravel() for key, value in seen.items() if key in inputs.stacked}
    robot = replace(
        spec.robot,
        observation_shapes=shapes_of(seen | flat, inputs.ignores),
        largest_state=float(np.abs(state).max(initial=0)),
    )
    return replace(spec, robot=robot)


def _for_a_head_that_chooses(spec: HeadSpec, probe: Call, safety_filter: SafetyFilter) -> HeadSpec:
    """It corrects nothing. Any action of the base's is advice, which it reads as features."""
    choices = safety_filter.choices if isinstance(safety_filter, DiscreteFilter) else range(0)
    named = probe.about.declared.get("choices", 0)
    if named > 0 and choices != range(named):
        raise InputError(
            f"the base names {named} actions, so the robot's must be Discrete({named}); correct "
            "model.kwargs.actions, or use subgoals"
        )
    spec = replace(
        spec,
        residual_bound=(1.0,) * len(spec.residual_bound),
        seam_frames=0,
        blends_base=False,
        accepts_committed=False,
        corrects=False,
        choices=len(choices),
        first_choice=choices.start,
        is_advised=bool(probe.answer["actions"].size),
    )
    if spec.is_advised:
        spec = replace(spec, feature_size=spec.feature_size + spec.action_size)
    if not (spec.state_size or spec.feature_size or spec.token_size):
        raise InputError(
            "the head would see nothing: the observation has no numbers, and there are no "
            "features; name a model.path, or for images a model.encoder"
        )
    return spec
