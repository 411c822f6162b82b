"""The strength of each part of the algorithm. A subclass takes a part out by changing one."""

from dataclasses import dataclass

from smoothrl.control.seams import BLEND_STRIDES


@dataclass(frozen=True)
class Tuning:
    """The head and the learner each have one, as a class attribute."""

    trust: float = 2.0  # the critics' weight in the actor's loss, where they all agree and are old
    distrust: float = 12.0  # of new critics with pictures or a token, which agree by chance
    needed_successes: int = 20  # of each task, before critics of states have their whole weight
    prediction_weight: float = 1.0  # of the critics' loss for foreseeing the state's change
    whitens: bool = True  # the state is decorrelated in front of the networks
    miss: float = 0.45  # in bounds: the spread of the base's misses that the actor learns to undo
    displacement: float = 0.3  # of the motion in half a chunk: the spread of the clone's examples
    coherence: float = 1.0  # in logits: against a candidate, for an average miss of the committed
    blend: float = (
        BLEND_STRIDES  # of a stride, in which a jump between two chunks' targets fades to 1/e
    )
