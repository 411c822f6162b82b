"""Save an untrained policy for the pretend arm, as lerobot-train would save a trained one.

python examples/lerobot/make_checkpoint.py FOLDER [act|diffusion|smolvla]
"""

import sys

import torch
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors

OPTIONS = {
    "act": {"pretrained_backbone_weights": None},
    "diffusion": {
        "pretrained_backbone_weights": None,
        "down_dims": (64, 128),
        "num_inference_steps": 3,
    },
    "smolvla": {
        "num_vlm_layers": 2,
        "num_steps": 3,
    },
}


def save(folder: str, kind: str = "act") -> None:
    torch.manual_seed(0)
    config = make_policy_config(
        kind,
        device="cpu",
        input_features={
            "observation.state": PolicyFeature(FeatureType.STATE, (3,)),
            "observation.images.front": PolicyFeature(FeatureType.VISUAL, (3, 96, 96)),
        },
        output_features={"action": PolicyFeature(FeatureType.ACTION, (3,))},
        **OPTIONS[kind],
    )
    joints = {"mean": [1.0, 9, 3], "std": [8.0, 6, 4], "min": [-30.0] * 3, "max": [40.0] * 3}
    pixels = {"mean": [[[0.4]]] * 3, "std": [[[0.2]]] * 3}
    statistics = {
        key: {name: torch.tensor(value) for name, value in values.items()}
        for key, values in {
            "observation.state": joints,
            "action": joints,
            "observation.images.front": pixels,
        }.items()
    }
    processors = make_pre_post_processors(config, dataset_stats=statistics)
    for part in (get_policy_class(kind)(config), *processors):
        part.save_pretrained(folder)


if __name__ == "__main__":
    save(*sys.argv[1:])
