"""What a head expects of its choices before any episode, in each kind of run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from smoothrl.algorithms.residual.spec import ResidualSpec


@dataclass(frozen=True)
class Prior:
    """`expected` is what each option of each choice adds, in standard deviations of the score.

    One of those is at most 50 points of success.
    """

    expected: Mapping[str, Sequence[float]]
    # The least and the greatest share of episodes with full noise. Neither is 0 or 1, so that its
    # cost stays known.
    noise_shares: tuple[float, float] = (0.1, 0.75)
    needs_proof: tuple[str, ...] = ()  # the choices that are deployed only on clear evidence

    def expecting(self, **terms: Sequence[float]) -> "Prior":
        return replace(self, expected={**self.expected, **terms})


# A clone of demonstrations, and a head that reads all that the base does.
TAUGHT = Prior(
    {
        "imitation": (0.1, 0.05, 0.0),
        "actor": (0.05, 0.0),
        "base_noise": (0.1, 0.0),
        "exploration": (0.0, -0.4),
    }
)
# From pictures the clone does nearly all, and noise only costs it successes to learn from.
FROM_PICTURES = replace(
    TAUGHT.expecting(actor=(-0.15, 0.0)), noise_shares=(0.05, 0.15), needs_proof=("actor",)
)
# A clone that sees less than the base does is likely to overrule it with a worse guess.
_WORSE_CLONE = (-0.7, -0.35, 0.0)
FROM_A_TOKEN = TAUGHT.expecting(imitation=_WORSE_CLONE)
BLIND = replace(FROM_PICTURES.expecting(imitation=_WORSE_CLONE), needs_proof=("imitation", "actor"))
# With no clone, all is learned by trial, and noise is worth more. The actor's past also
# understates it, since it has learned since.
BY_TRIAL = replace(
    TAUGHT.expecting(actor=(0.3, 0.0), exploration=(0.0, -0.1)), noise_shares=(0.1, 0.9)
)
# Noise on a delta adds up, and so costs more.
BY_TRIAL_WITH_DELTAS = BY_TRIAL.expecting(exploration=(0.0, -0.3))
# From pictures an actor shows no gain for a hundred episodes, and needs them all, with their noise.
# A clone of a few of the base's own successes is worse than the base at first.
BY_TRIAL_FROM_PICTURES = BY_TRIAL.expecting(actor=(0.6, 0.0), imitation=(-0.2, 0.0, 0.0))


def prior_for(spec: ResidualSpec, has_encoder: bool) -> Prior:
    """A head that may see has no encoder while its pictures tell nothing."""
    if not (spec.is_taught and spec.may_clone):
        if has_encoder:
            return BY_TRIAL_FROM_PICTURES
        return BY_TRIAL_WITH_DELTAS if spec.space.is_delta[spec.dims].any() else BY_TRIAL
    if has_encoder:
        return FROM_PICTURES
    if spec.sees_what_base_does:
        return TAUGHT
    return FROM_A_TOKEN if spec.reads_base else BLIND
