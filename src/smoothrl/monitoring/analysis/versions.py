"""The registry, together with what the recordings say of each version."""

from collections import defaultdict

from smoothrl.core.protocols import Message
from smoothrl.monitoring.analysis.summary import summarise_trials
from smoothrl.records.assignment import EXPLORING
from smoothrl.records.episode_summary import EpisodeSummary
from smoothrl.storage.run_folder import RunFolder


def list_versions(run: RunFolder) -> Message:
    """`explored` is a version's own training episodes, and `evaluation` those without noise."""
    registry = run.registry()
    ran: dict[tuple[int, bool], list[EpisodeSummary]] = defaultdict(list)
    for recordings in run.all_recordings():
        for summary in recordings.summaries():
            if not summary.inherited:
                ran[summary.version, recordings.folder.name in EXPLORING].append(summary)

    def figures(version: int, in_training: bool) -> Message | None:
        result = summarise_trials(ran[version, in_training], version)
        kept = ("success", "trials", "judged", "ci95", "return")
        return {key: result[key] for key in kept} if result["trials"] else None

    records: dict[int, Message] = {0: {"version": 0, "fate": None}}
    history = []
    for event in registry.events():
        if event["action"] == "publish":
            del event["action"]
            was_kept = event.pop("to")
            records[event["version"]] = event | {"fate": None if was_kept else "rejected"}
        elif event["action"] not in ("good", "follow", "measure"):
            history.append(event)
            if event["action"] == "rollback":
                records.get(event["from"], {})["fate"] = "rolled back"
            elif event["action"] == "canary" and not event["passed"]:
                records.get(event["version"], {})["fate"] = "dropped"
    for version, record in records.items():
        record |= {"explored": figures(version, True), "evaluation": figures(version, False)}
    listing = {"versions": list(records.values()), "history": history}
    return registry.slots() | listing | {"damaged_lines": registry.damaged_lines}
