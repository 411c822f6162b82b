"""Whether a run's head beat its base, and so which version is deployed.

The verdict is worked out from the recordings each time. So a run of an earlier release has one, and
a score that arrives late is counted.
"""

from dataclasses import dataclass, replace
from statistics import fmean

from smoothrl.control.paired import Outcome, decide
from smoothrl.control.regression import DEFAULT_DROP, TRUSTED_AFTER, is_plainly_worse
from smoothrl.core.protocols import Message
from smoothrl.run.pairs import (
    Pair,
    Pairing,
    Read,
    Summaries,
    evidence_for,
    reader,
    versions_with_blind_pairs,
)
from smoothrl.storage.registry import Registry
from smoothrl.storage.run_folder import RunFolder

_FAILURES_TO_DOUBT = 10  # in a row, which a head that succeeds one time in three hardly has
_OPENINGS = {
    "better": "Better than the base",
    "worse": "Worse than the base",
    "undecided": "Undecided",
}


@dataclass(frozen=True)
class Finding:
    """What the pairs say of one version."""

    version: int
    verdict: Outcome
    pairs: int
    is_behind: bool  # or level: there is no reason to prefer it to the base
    text: str


@dataclass(frozen=True)
class Verdict:
    """A finding, and the version that `run`, `serve` and `export` take because of it."""

    finding: Finding
    deployed: int
    text: str
    is_earlier_winner: bool = False  # what is deployed won in an earlier sitting

    @property
    def is_proven(self) -> bool:
        """Whether what is deployed has been shown to beat the base."""
        is_better = self.finding.verdict == "better" and self.deployed == self.finding.version
        return is_better or self.is_earlier_winner

    def to_message(self) -> Message:
        """As summary.json and the status have it."""
        found = self.finding
        names = {"verdict": found.verdict, "version": found.version, "pairs": found.pairs}
        return names | {"text": self.text}


def verdict_of(run: RunFolder, read: Read | None = None) -> Verdict:
    """`read` is for a caller that has the episodes' summaries already."""
    registry = run.registry()
    finding = finding_on(run, registry.final, read)
    if run.fine_tuning():  # a fine-tuned base becomes current only by winning
        return _deploying(finding, registry.current)
    if registry.is_named:
        return _deploying(finding, registry.current, ", because it was named")
    if winner := _earlier_winner(run, registry, finding, read):
        verdict = _deploying(finding, winner, ", which was shown to be better earlier")
        return replace(verdict, is_earlier_winner=True)
    return _deploying(finding, 0 if finding.is_behind else registry.current)


def _deploying(finding: Finding, version: int, why: str = "") -> Verdict:
    name = f"Version {version}" if version else "The base"
    return Verdict(finding, version, f"{finding.text} {name} is deployed{why}.")


def _earlier_winner(
    run: RunFolder, registry: Registry, finding: Finding, read: Read | None = None
) -> int | None:
    """A head that has won on hardware stays deployed until a later one wins."""
    if finding.verdict == "better":
        return None
    for version in sorted(versions_with_blind_pairs(run), reverse=True):
        is_standing = version != finding.version and version not in registry.abandoned
        if is_standing and finding_on(run, version, read).verdict == "better":
            return version
    return None


def finding_on(run: RunFolder, version: int, read: Read | None = None) -> Finding:
    read = read or reader(run)
    if not version:
        return _without_a_head(read("train"))
    by_success = run.read_settings().get("train", {}).get("reward", "success") == "success"
    if pairs := evidence_for(run, read, version).pairs:
        return judge(version, pairs, by_success)
    return _unmeasured(version, read, by_success)


def judge(version: int, pairs: list[Pair], by_success: bool) -> Finding:
    """A gain over all pairs does not make up for a clear loss of successes, or in one task."""
    if not by_success:
        successes = _compared(version, pairs, by_success=True)
        if successes.verdict == "worse":
            return successes
    for task in sorted({pair.task for pair in pairs} - {""}):
        own = [pair for pair in pairs if pair.task == task]
        in_task = _compared(version, own, by_success, f" of the task {task}")
        if in_task.verdict == "worse":
            return replace(in_task, pairs=len(pairs))
    return _compared(version, pairs, by_success)


def is_comparison_over(
    run: RunFolder, pairing: Pairing, until_pairs: int, stops_when_clear: bool = True
) -> bool:
    """Never in the middle of a pair."""
    if pairing.is_open():
        return False
    if pairing.done() >= until_pairs:
        return True
    if not (stops_when_clear and pairing.done()):
        return False
    return finding_on(run, pairing.version).verdict != "undecided"


def settle(registry: Registry, run: RunFolder) -> None:
    """Once the trials are over: the winner becomes the one to go back to, or else the base."""
    registry.refresh()
    finding = finding_on(run, registry.final)
    if not finding.pairs:
        return
    is_better = finding.verdict == "better"
    if not run.fine_tuning():
        is_export = run.evidence_file.exists()  # which has only the base to go back to
        winner = finding.version if is_better else _earlier_winner(run, registry, finding)
        registry.mark_good(winner if winner and not is_export else 0)
    elif is_better and not registry.pinned:
        registry.promote(finding.version, "compare", finding.text)
    elif finding.is_behind and registry.current and not registry.pinned:
        registry.promote(0, "compare", finding.text)


def _compared(version: int, pairs: list[Pair], by_success: bool, where: str = "") -> Finding:
    if by_success:
        base = [float(pair.base_success) for pair in pairs]
        head = [float(pair.head_success) for pair in pairs]
        figures = f"{fmean(head):.1%} success against the base's {fmean(base):.1%}"
    else:
        base = [pair.base_return for pair in pairs]
        head = [pair.head_return for pair in pairs]
        figures = f"a return of {fmean(head):.4g} against the base's {fmean(base):.4g}"
    verdict = decide([ours - theirs for ours, theirs in zip(head, base, strict=True)])
    is_ahead = fmean(head) > fmean(base)
    if verdict != "undecided" and is_ahead != (verdict == "better"):
        verdict = "undecided"  # many small differences in return, and a few large ones against
    count = "1 pair" if len(pairs) == 1 else f"{len(pairs)} pairs"
    text = f"{_OPENINGS[verdict]}: version {version} had {figures}, in {count}{where}."
    return Finding(version, verdict, len(pairs), not is_ahead, text)


def _unmeasured(version: int, read: Read, by_success: bool) -> Finding:
    """It was wanted without trials, so it is taken, unless training itself speaks against it."""
    training = [row for row in read("train") if not row.inherited]
    base = _scores([*read("base"), *(row for row in training if not row.version)], by_success)
    heads = _scores([row for row in training if row.version], by_success)
    lately = heads[-TRUSTED_AFTER:]
    doubt = ""
    if is_plainly_worse(lately, base, DEFAULT_DROP):
        doubt = ", and training ended well below the base"
    elif not base:  # on hardware, a clone of the demonstrations runs from the first episode
        if is_plainly_worse(lately, heads[:-TRUSTED_AFTER][:TRUSTED_AFTER], DEFAULT_DROP):
            doubt = ", and training ended well below where it began"
        elif by_success and len(lately) >= _FAILURES_TO_DOUBT and not any(lately):
            doubt = f", and none of the last {len(lately)} training episodes succeeded"
    text = f"Undecided: version {version} is unmeasured{doubt}."
    return Finding(version, "undecided", 0, bool(doubt), text)


def _without_a_head(training: Summaries) -> Finding:
    text = "Undecided: no head was released."
    if any(row.version and not row.inherited for row in training):
        text = "Undecided: the run ended on the base, and 'smoothrl versions' says why."
    return Finding(0, "undecided", 0, True, text)


def _scores(rows: Summaries, by_success: bool) -> list[float]:
    trials = [row for row in rows if row.has_outcome and not row.is_experiment]
    return [float(row.success) if by_success else row.env_return for row in trials]
