"""How well a critic foresaw the outcomes of episodes that it had not learned from."""

from collections.abc import Sequence

import numpy as np

from smoothrl.core.protocols import Array, Message


def ranking(predictions: Sequence[Array], outcomes: Sequence[float]) -> Message:
    """Each prediction has a value for every transition of its episode.

    A value is discounted, and is that of the new head, so only its order can be checked. `midway`
    is at the same transition in every episode, or an episode's length would give its outcome away.
    """
    middle = int(np.median([len(values) for values in predictions] or [0])) // 2
    going = [i for i, values in enumerate(predictions) if len(values) > middle]
    return {
        "episodes": len(outcomes),
        "at_start": concordance([values[0] for values in predictions], outcomes),
        "midway": concordance(
            [predictions[i][middle] for i in going], [outcomes[i] for i in going]
        ),
    }


def concordance(values: Sequence[float], outcomes: Sequence[float]) -> float | None:
    """Of the pairs whose outcomes differ, the share whose values are in the same order.

    A tie counts as half. For successes and failures this is the area under the ROC curve.
    """
    predicted_order = np.sign(np.subtract.outer(values, values))
    real_order = np.sign(np.subtract.outer(outcomes, outcomes))
    if not real_order.any():
        return None
    agreement = (predicted_order * real_order)[real_order != 0].mean()  # from -1 to 1
    return float(agreement + 1) / 2
