"""The throw against examples/openpi's stock server, with and without smoothing and averaging."""

import argparse
import subprocess
import sys
from pathlib import Path

from learning import train

EXAMPLE = Path(__file__).parents[1] / "examples" / "openpi"
VARIANTS = {
    "smoothed | 8, then 4": [],
    "smoothed | 1": ["model.samples=1", "model.first_samples=1"],
    "as they come | 1": ["model.samples=1", "model.first_samples=1", "model.seam_frames=0"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", required=True)
    print("| Seams | Samples | Seed | Base | Final | Base's RMS jerk | Final RMS jerk |")
    print("|---" * 7 + "|")
    seeds = parser.parse_args().seeds
    for name, settings in VARIANTS.items():
        for seed in seeds:
            command = [sys.executable, EXAMPLE / "stock_server.py", "--port=0", f"--seed={seed}"]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
                try:
                    url = server.stdout.readline().split()[-1]
                    run = train(
                        str(EXAMPLE / "config.yaml"),
                        seed,
                        [f"model.path={url}", "train.algorithm=smoothrl", *settings],
                    )
                finally:
                    server.kill()
            base, final = run["base"], run["final"]
            print(
                f"| {name} | {seed} | {base['success']:.1%} | {final['success']:.1%} "
                f"| {base['rms_jerk']:.0f} | {final['rms_jerk']:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
