"""How long a training on hardware will keep its operator."""

import math

from smoothrl.config.schema import Config, EnvironmentConfig
from smoothrl.records.check_report import Finding, TimeEstimate, Verdict

_RESET_SEC = 20  # for a verdict, the arm's way home and putting the scene back
_LEAST_PAIRS = 5  # of trials; even a head that wins them all is not shown to be better by fewer


def estimate(config: Config, frames: int) -> tuple[TimeEstimate, Finding]:
    """`frames` is the length of an episode that runs to its end."""
    episode_sec = frames / config.timing.control_hz
    has_operator = config.control.operator
    turn_sec = episode_sec + (_RESET_SEC if has_operator else 0)
    train = config.train
    training = train.total_episodes(0) or math.ceil((train.total_timesteps or 0) / frames)
    trials = 2 * config.eval.episodes
    planned = training + trials
    episodes = min(planned, int(60 * train.minutes / turn_sec)) if train.minutes else planned
    minutes = episodes * turn_sec / 60

    whose = "operator's" if has_operator else "robot's"
    text = f"up to {math.ceil(minutes)} minutes of the {whose} time: "
    text += f"{episodes} episodes of {episode_sec:.3g} s"
    if has_operator:
        text += f", with {_RESET_SEC} s for each reset"
    if episodes < planned:
        text += f", which is what train.minutes={train.minutes:g} leaves of {planned}"
    else:
        text += f", of which {trials} are trials"

    verdict: Verdict = "ok"
    least = min(planned, train.warmup_episodes + 1 + min(trials, 2 * _LEAST_PAIRS))
    if episodes < least:
        verdict = "problem"
        text += (
            f"; the warm-up, one more episode and the fewest trials take {least}, so set "
            f"train.minutes to {math.ceil(least * turn_sec / 60)} at the very least"
        )
    elif config.environment.max_frames == EnvironmentConfig.model_fields["max_frames"].default:
        verdict = "unknown"
        text += "; environment.max_frames says how long yours are"
    time = TimeEstimate(episodes=episodes, minutes=round(minutes, 1))
    return time, Finding(topic="time", verdict=verdict, text=text)
