"""The version that `run`, `serve` and `export` take when they are named none."""

from smoothrl.core.text import warn
from smoothrl.run.verdict import verdict_of
from smoothrl.storage.run_folder import RunFolder


def deployed_version(run: RunFolder) -> int:
    """It says why, unless that version is proven better than the base."""
    verdict = verdict_of(run)
    has_choice = run.registry().latest or verdict.finding.pairs
    if has_choice and not verdict.is_proven:
        warn(f"{verdict.text} 'smoothrl compare' adds evidence, and --version overrides it.")
    return verdict.deployed
