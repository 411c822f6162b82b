"""Pairs of trials, one of the base and one of a version, from the same start."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from smoothrl.config.schema import Config
from smoothrl.core import seeds
from smoothrl.core.errors import InputError
from smoothrl.records.assignment import Assignment, blind_version, evaluation_set, pairs_set
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.storage.files import read_record, write_record
from smoothrl.storage.run_folder import RunFolder
from smoothrl.storage.schemas import EVIDENCE, PAIR

Summaries = Sequence[EpisodeSummary]
Read = Callable[[str], Summaries]  # gives a set of recordings by its name


@dataclass(frozen=True)
class Pair:
    """How the base and the head did from one start."""

    number: int  # that decided the start
    task: str
    base_success: bool
    head_success: bool
    base_return: float
    head_return: float


@dataclass(frozen=True)
class Evidence:
    """All the pairs that count for or against a version."""

    version: int
    is_blind: bool  # they ran on hardware, in random order
    pairs: list[Pair]


def ends_in_pairs(config: Config) -> bool:
    """A simulation repeats its starts at any time, so its base can be measured first."""
    return not config.environment.sim


def reader(run: RunFolder) -> Read:
    return lambda name: run.recordings(name).summaries()


def versions_with_blind_pairs(run: RunFolder) -> list[int]:
    versions = [blind_version(recordings.folder.name) for recordings in run.all_recordings()]
    return [version for version in versions if version]


def whole_pairs(rows: Summaries) -> list[EpisodeSummary]:
    """The trials of a set of pairs whose partner has run too."""
    trials = [row for row in rows if row.is_trial]
    of_base = {row.number for row in trials if not row.version}
    of_head = {row.number for row in trials if row.version}
    return [row for row in trials if row.number in of_base and row.number in of_head]


def open_trial(rows: Summaries, robot: str = "") -> EpisodeSummary | None:
    """A robot's last trial in a set of pairs, if it is the first of its pair."""
    trials = [row for row in rows if row.is_trial and row.robot == robot]
    if trials and trials[-1] not in whole_pairs(trials[-2:]):
        return trials[-1]
    return None


def telling_trials(rows: Summaries) -> set[int]:
    """By index, the episodes of each robot's open pair. One side of it gives the other away."""
    whole = {row.number for row in whole_pairs(rows)}
    latest = {row.robot: row.number for row in rows}
    return {
        row.index for row in rows if row.number == latest[row.robot] and row.number not in whole
    }


def how_to_set_the_scene(is_second: bool) -> str:
    if is_second:
        return "second trial: set the scene as it was for the first"
    return "first trial: set the scene in a new way"


def measured_trials(read: Read, version: int) -> tuple[Summaries, Summaries]:
    """The base's and the version's. Blind pairs on hardware take the place of all others."""
    if blind := whole_pairs(read(pairs_set(version, is_sim=False))):
        return _sides(blind)
    base, head = _sides(whole_pairs(read(pairs_set(version, is_sim=True))))
    return [*read("base"), *base], [*read(evaluation_set(version)), *head]


def evidence_for(run: RunFolder, read: Read, version: int) -> Evidence:
    """The folder's own pairs, after any that an export or a fine-tuning stored."""
    is_blind = bool(whole_pairs(read(pairs_set(version, is_sim=False))))
    base, head = measured_trials(read, version)
    own = matched(base, head)
    if not is_blind and _only_repeats(base) and _only_repeats(head):
        own = list({pair.task: pair for pair in own}.values())
    carried = _carried(run)
    if carried is None or carried.version != version:
        return Evidence(version, is_blind, own)
    if carried.is_blind == is_blind:
        return Evidence(version, is_blind, carried.pairs + own)
    return carried if carried.is_blind else Evidence(version, is_blind, own)


def write_evidence(run: RunFolder, evidence: Evidence) -> None:
    record = vars(evidence) | {"pairs": [vars(pair) for pair in evidence.pairs]}
    write_record(run.evidence_file, EVIDENCE, record, indent=2)


def _carried(run: RunFolder) -> Evidence | None:
    try:
        record = read_record(run.evidence_file, EVIDENCE)
        pairs = [Pair(**PAIR.read(pair)) for pair in record["pairs"]]
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise InputError(
            f"{run.evidence_file} is not readable ({error}); restore it, or delete it"
        ) from None
    return Evidence(record["version"], record["is_blind"], pairs)


def _only_repeats(rows: Summaries) -> bool:
    """A simulation that ignores its seed has one episode for each task, however often it runs."""
    trials = [row for row in rows if row.has_outcome]
    distinct = {(trial.task, trial.course, trial.success) for trial in trials}
    tasks = {trial.task for trial in trials}
    return len(distinct) == len(tasks) and all(trial.course for trial in trials)


def _sides(rows: Summaries) -> tuple[Summaries, Summaries]:
    return [row for row in rows if not row.version], [row for row in rows if row.version]


def matched(base: Summaries, head: Summaries) -> list[Pair]:
    partners = {trial.number: trial for trial in base if trial.has_outcome}
    pairs = []
    for trial in head:
        if trial.has_outcome and trial.number in partners:
            partner = partners.pop(trial.number)
            pair = Pair(
                number=trial.number,
                task=trial.task,
                base_success=partner.success,
                head_success=trial.success,
                base_return=partner.env_return,
                head_return=trial.env_return,
            )
            pairs.append(pair)
    return pairs


class Pairing:
    """Says which trial comes next. A pair that an earlier sitting left open is not taken up."""

    def __init__(
        self, run: RunFolder, version: int, is_sim: bool, first: int | None = None
    ) -> None:
        """`first` is the number of this sitting's first pair, if it has begun already."""
        self._run_id = run.id
        self.version = version
        self.recordings = run.recordings(pairs_set(version, is_sim))
        self.first = self._unused_number(run) if first is None else first

    def done(self) -> int:
        """The whole pairs of this version, from any sitting."""
        return len(whole_pairs(self.recordings.summaries())) // 2

    def is_open(self) -> bool:
        """Whether the next trial is the second of its pair."""
        return len(self._trials()) % 2 == 1

    def next_trial(self) -> Assignment:
        """A trial that was discarded or cut short comes again."""
        pair, place = divmod(len(self._trials()), 2)
        return self._trial(self.first + pair, place)

    def _trial(self, number: int, place: int) -> Assignment:
        # By the run's own id, so that an operator cannot learn the order from another run.
        order = seeds.generator(self.version, self._run_id, number).permutation([0, self.version])
        return Assignment(self.recordings.folder.name, number, int(order[place]))

    def _trials(self) -> list[EpisodeSummary]:
        rows = self.recordings.summaries()
        return [row for row in rows if row.is_trial and row.number >= self.first]

    def _unused_number(self, run: RunFolder) -> int:
        """A start that has been tried would count twice."""
        read = reader(run)
        rows = [*self.recordings.summaries(), *read("base"), *read(evaluation_set(self.version))]
        numbers = [row.number for row in rows]
        numbers += [pair.number for pair in evidence_for(run, read, self.version).pairs]
        return max(numbers, default=-1) + 1


class SharedPairing(Pairing):
    """A fleet's. Both trials of a pair run on one robot, since its scene is no other's."""

    def __init__(self, run: RunFolder, version: int, is_sim: bool) -> None:
        super().__init__(run, version, is_sim)
        self._numbers: dict[str, int] = {}  # of each robot's latest pair
        self._unused = self.first

    def is_open(self) -> bool:
        """No robot is waited for, since the others may have settled the question."""
        return False

    def is_second(self, trial: Assignment) -> bool:
        return any(row.number == trial.number for row in self._trials())

    def trial_for(self, robot: str, working: Collection[str], most: int) -> Assignment | None:
        """For a robot that holds no trial. None if the pairs of the `working` ones make `most`."""
        done = Counter(trial.number for trial in self._trials())
        unfinished = {name for name, number in self._numbers.items() if done[number] < 2}
        if robot not in unfinished:
            if self.done() + len(unfinished.intersection(working)) >= most:
                return None
            self._numbers[robot] = self._unused
            self._unused += 1
        number = self._numbers[robot]
        return self._trial(number, done[number])
