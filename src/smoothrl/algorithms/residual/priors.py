"""What a head expects of its choices before any episode, in each kind of run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from smoothrl.algorithms.residual.spec import ResidualSpec
from smoothrl.perception.encoder import cameras_of
from smoothrl.records.spec import Weights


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
    # Until there is a clone, a doubtful actor keeps its noise, without which it could not recover.
    is_patient: bool = False

    def expecting(self, **terms: Sequence[float]) -> "Prior":
        return replace(self, expected={**self.expected, **terms})


NEUTRAL = Prior(
    {"imitation": (0, 0, 0), "actor": (0, 0), "base_noise": (0, 0), "exploration": (0, 0)}
)
# A clone of demonstrations, and a head that reads all that the base does.
TAUGHT = Prior(
    {
        "imitation": (0.1, 0.05, 0.0),
        "actor": (0.05, 0.0),
        "base_noise": (0.1, 0.0),
        "exploration": (0.0, -0.4),
    }
)
# Without its scatter a base does better, unless critics have learned to pick its best samples.
_STEADIER = (0.5, 0.0)
# From pictures the clone does nearly all, and noise only costs it successes to learn from.
FROM_PICTURES = replace(
    TAUGHT.expecting(actor=(-0.15, 0.0), base_noise=_STEADIER),
    noise_shares=(0.05, 0.15),
    needs_proof=("actor",),
)
# A clone that sees less than the base does is likely to overrule it with a worse guess.
_WORSE_CLONE = (-0.7, -0.35, 0.0)
FROM_A_TOKEN = TAUGHT.expecting(imitation=_WORSE_CLONE)
BLIND = replace(FROM_PICTURES.expecting(imitation=_WORSE_CLONE), needs_proof=("imitation", "actor"))
# With no demonstrations, all is learned by trial, and noise is worth more. The actor's past also
# understates it, since it has learned since. Only a whole pull cancels a base's scatter.
BY_TRIAL = replace(
    TAUGHT.expecting(imitation=(0.3, 0.05, 0.0), actor=(0.3, 0.0), base_noise=_STEADIER),
    noise_shares=(0.1, 0.9),
)
# From states only the actor can find the gain, and an episode without it teaches the critics less.
BY_TRIAL_FROM_STATES = replace(BY_TRIAL.expecting(actor=(0.9, 0.0)), is_patient=True)
# From pictures the clone of a base's successes does about as well as their mean.
BY_TRIAL_FROM_PICTURES = BY_TRIAL.expecting(imitation=(0.1, 0.1, 0.0))
# What full noise costs a run by trial, by whether its robot has pictures and takes deltas. Noise on
# a delta adds up, and a base that reads pictures is slow to take it back.
_NOISE_COSTS = {(False, False): 0.1, (False, True): 0.3, (True, False): 0.35, (True, True): 0.7}


def prior_for(spec: ResidualSpec, weights: Weights) -> Prior:
    """A head that may see has no encoder while its pictures tell nothing."""
    has_encoder = bool(cameras_of(weights))
    if not (spec.is_taught and spec.may_clone):
        prior = BY_TRIAL_FROM_PICTURES if has_encoder else BY_TRIAL
        if not spec.robot.has_pictures:
            prior = BY_TRIAL_FROM_STATES
        has_deltas = bool(spec.space.is_delta[spec.dims].any())
        cost = _NOISE_COSTS[spec.robot.has_pictures, has_deltas]
        return prior.expecting(exploration=(0.0, -cost))
    if has_encoder:
        return FROM_PICTURES
    if spec.sees_what_base_does:
        return TAUGHT
    return FROM_A_TOKEN if spec.reads_base else BLIND
